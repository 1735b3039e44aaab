#include <cstring>

#include "api/access.h"
#include "import/files.h"
#include "import/npy.h"

namespace hotforge {

using api::to_ir;

static_assert(static_cast<int>(DType::C128) + 1 == ir::kDTypeCount &&
              static_cast<int>(DType::F32) == static_cast<int>(ir::DType::F32));

ir::Type api::to_ir(const TensorType& type) {
  require(static_cast<int>(type.dtype) < ir::kDTypeCount, "{} is not a DType", static_cast<int>(type.dtype));
  ir::Type converted{to_ir(type.dtype), to_dims(type.shape)};
  ir::check_limits(converted);
  return converted;
}

std::vector<TensorType> api::from_ir(const std::vector<ir::Type>& types) {
  std::vector<TensorType> converted;
  for (const ir::Type& type : types) converted.push_back(from_ir(type));
  return converted;
}

Tensor api::Access::tensor(TensorType type, Allocation memory) {
  Tensor tensor;
  tensor.type_ = std::move(type);
  tensor.data_ = memory.data();
  tensor.owner_ = std::make_shared<Allocation>(std::move(memory));
  return tensor;
}

int64_t TensorType::elements() const { return to_ir(*this).elements(); }
int64_t TensorType::bytes() const { return to_ir(*this).bytes(); }
std::string TensorType::to_string() const { return ir::to_string(to_ir(*this)); }

Tensor Tensor::sized(TensorType type, int64_t count) {
  require(count == type.elements(), "{} has {} elements, and {} values were given", type.to_string(), type.elements(),
          count);
  Allocation memory(type.bytes());
  return api::Access::tensor(std::move(type), std::move(memory));
}

Tensor Tensor::zeros(TensorType type) {
  const int64_t elements = type.elements();
  Tensor tensor = sized(std::move(type), elements);
  if (elements > 0) std::memset(tensor.data_, 0, tensor.type_.bytes());
  return tensor;
}

Tensor Tensor::copy(TensorType type, const void* data) {
  const int64_t elements = type.elements();
  require(data != nullptr || elements == 0, "the data of {} is null", type.to_string());
  Tensor tensor = sized(std::move(type), elements);
  if (elements > 0) std::memcpy(tensor.data_, data, tensor.type_.bytes());
  return tensor;
}

Tensor Tensor::borrow(TensorType type, const void* data) {
  const ir::Type checked = to_ir(type);
  require(data != nullptr || checked.elements() == 0, "the data of {} is null", checked);
  require(reinterpret_cast<uintptr_t>(data) % ir::byte_size(ir::real_type(checked.dtype)) == 0,
          "the data of {} is not aligned to its elements", checked);
  Tensor tensor;
  tensor.type_ = std::move(type);
  tensor.data_ = const_cast<void*>(data);
  return tensor;
}

Tensor Tensor::load(const std::string& path, std::optional<DType> raw) {
  import::NpyArray array =
      import::read_npy(import::read_file(path), path, raw ? std::optional(to_ir(*raw)) : std::nullopt);
  return api::Access::tensor(api::from_ir(array.type), std::move(array.memory));
}

void Tensor::save(const std::string& path) const { import::write_npy(path, to_ir(type_), data_); }

size_t Tensor::count_as(DType dtype) const {
  require(dtype == type_.dtype, "cannot read {} as {}", type_.to_string(), to_ir(dtype));
  return type_.elements();
}

}  // namespace hotforge
