#include "onnx/tensor_reader.h"

#include <charconv>
#include <cstring>

#include "exec/frame.h"
#include "onnx/wire.h"

namespace hotforge::onnx {
namespace {

namespace fs = std::filesystem;
using ir::DType;

/// A smaller tensor is copied: that aligns it to cache lines, and does not keep the whole file in memory for it.
constexpr int64_t kLeastBytesInPlace = 32 << 10;

/// In a file, several elements of a type below a byte share one.
int elements_per_byte(DType dtype) { return dtype == DType::Bool ? 1 : std::max(1, 8 / ir::info(dtype).bits); }

int64_t stored_bytes(const ir::Type& type) { return ceil_div(type.bytes(), elements_per_byte(type.dtype)); }

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

int64_t parse_size(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error == std::errc() && end == text.data() + text.size() && number >= 0, "'{}' is not an offset or a length",
          text);
  return number;
}

Tensor lying_in(const std::shared_ptr<FileCopy>& file, const ir::Type& type, const char* data) {
  return {.type = type, .data = file->lend({data, static_cast<size_t>(type.bytes())}), .file = file};
}

}  // namespace

std::shared_ptr<FileCopy> TensorReader::open(std::string_view location) {
  require(!model_path_.empty(), "its data is in the file '{}', so the model must be loaded from its path", location);
  const fs::path relative = fs::path(location).lexically_normal();
  require(!relative.empty() && relative.is_relative() && *relative.begin() != "..",
          "its data is in '{}', which is outside the model's folder", location);
  std::shared_ptr<FileCopy>& file = files_[relative];
  if (file) return file;
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_path_, error).parent_path(), error);
  // Model hubs keep a folder of links to files that lie together elsewhere.
  const fs::path real_folder = fs::canonical(model_path_, error).parent_path();
  require(!folder.empty() && !real_folder.empty(), "cannot find the model's folder");
  const fs::path real = fs::canonical(folder / relative, error);
  require(!error, "cannot open {}: {}", (folder / relative).string(), error.message());
  require(is_inside(real, folder) || is_inside(real, real_folder),
          "its data is in '{}', which is a link to outside the model's folder", location);
  file = std::make_shared<FileCopy>(real, threads_);
  model_.weight_files.push_back(real);
  reject_lfs_pointer(file->bytes(), location);
  return file;
}

void TensorReader::finish() {
  if (model_file_) model_file_->finish_reading();
  for (const auto& [path, file] : files_) file->finish_reading();
}

Tensor TensorReader::external(const ir::Type& type, const Entries& entries) {
  require(entries.contains("location"), "its external data has no location");
  const std::shared_ptr<FileCopy> file = open(entries.at("location"));
  const int64_t offset = entries.contains("offset") ? parse_size(entries.at("offset")) : 0;
  const int64_t size = stored_bytes(type);
  const int64_t declared = entries.contains("length") ? parse_size(entries.at("length")) : 0;
  require(declared == 0 || declared == size, "{} needs {} bytes, but its external data has {}", type, size, declared);
  require(size <= length(file->bytes()) - offset, "'{}' is truncated: it has {} bytes, and {} are needed at offset {}",
          entries.at("location"), file->bytes().size(), size, offset);
  const std::string_view stored = file->bytes().substr(offset, size);
  const bool usable = ir::info(type.dtype).bits >= 8 && size > 0 && offset % ir::byte_size(type.dtype) == 0;
  return usable ? lying_in(file, type, stored.data()) : Tensor{type, copy(type, stored)};
}

Tensor TensorReader::embedded(const ir::Type& type, std::string_view raw, std::string_view message) {
  // Aligning it overwrites the fields before it, which have been read.
  const int64_t alignment = ir::byte_size(ir::real_type(type.dtype));
  const bool in_place = model_file_ && ir::info(type.dtype).bits >= 8 && length(raw) == type.bytes() &&
                        length(raw) >= kLeastBytesInPlace && raw.data() - message.data() >= alignment - 1;
  return in_place ? lying_in(model_file_, type, model_file_->align(raw, alignment)) : Tensor{type, copy(type, raw)};
}

std::shared_ptr<const ir::Literal> TensorReader::copy(const ir::Type& type, std::string_view stored) const {
  require(length(stored) == stored_bytes(type), "{} needs {} bytes of data, but has {}", type, stored_bytes(type),
          stored.size());
  Allocation memory(type.bytes());
  const int bits = ir::info(type.dtype).bits;
  if (bits >= 8) exec::copy_bytes(memory.data(), stored.data(), type.bytes(), threads_);
  const int64_t narrow_count = bits < 8 ? type.elements() : 0;
  for (int64_t i = 0; i < narrow_count; ++i) {
    memory.as<uint8_t>()[i] = bits == 1
                                  ? static_cast<int>(stored[i] != 0)
                                  : static_cast<uint8_t>(stored[i * bits / 8]) >> (i * bits % 8) & ((1 << bits) - 1);
  }
  return ir::Literal::adopt(std::move(memory), type.bytes());
}

std::pair<std::string, Tensor> TensorReader::read(std::string_view bytes) {
  std::string name;
  Tensor tensor;
  int64_t type_number = 0;
  std::optional<std::string_view> raw;
  std::string listed;
  Dims integers;
  Entries entries;
  bool is_external = false;
  for (Fields field(bytes); field.next();) {
    if (field.is(1)) field.integers(tensor.type.dims);
    if (field.is(2)) type_number = field.integer();
    if (field.is(4) || field.is(10)) listed += field.fixed();
    if (field.is(5) || field.is(7) || field.is(11)) field.integers(integers);
    if (field.is(6)) integers.push_back(model_.strings.code(field.bytes()));
    if (field.is(8)) name = field.bytes();
    if (field.is(9)) raw = field.bytes();
    if (field.is(14)) is_external = field.integer() == 1;
    if (!field.is(13)) continue;
    std::array<std::string_view, 2> entry;
    for (Fields part(field.bytes()); part.next();) {
      if (part.is(1) || part.is(2)) entry[part.is(1) ? 0 : 1] = part.bytes();
    }
    entries[entry[0]] = entry[1];
  }
  const bool is_text = type_number == kStringType;
  const std::optional<DType> dtype = is_text ? DType::I64 : dtype_numbered(type_number);
  if (!dtype) {
    model_.unsupported.insert(fmt::format("constants of type {}", describe_type(type_number)));
    return {name, {}};
  }
  tensor.type.dtype = *dtype;
  try {
    ir::check_limits(tensor.type);
    const int64_t size = std::min<int64_t>(ir::byte_size(*dtype), sizeof(int64_t));
    for (int64_t& integer : integers) {
      if (dtype == DType::Bool) integer = static_cast<int>(integer != 0);
      listed.append(reinterpret_cast<const char*>(&integer), size);
    }
    require(!is_text || (!is_external && !raw), "strings cannot be stored as raw data");
    tensor = is_external ? external(tensor.type, entries)
             : raw       ? embedded(tensor.type, *raw, bytes)
                         : Tensor{tensor.type, copy(tensor.type, listed), is_text};
  } catch (const Error& error) {
    throw error.at({}, fmt::format("tensor '{}'", name));
  }
  return {std::move(name), std::move(tensor)};
}

std::pair<std::string, Tensor> TensorReader::read_sparse(std::string_view bytes) {
  std::string name;
  Tensor values;
  Tensor indices;
  ir::Type type;
  for (Fields field(bytes); field.next();) {
    if (field.is(1)) std::tie(name, values) = read(field.bytes());
    if (field.is(2)) indices = read(field.bytes()).second;
    if (field.is(3)) field.integers(type.dims);
  }
  if (values.is_text) model_.unsupported.insert("sparse strings");
  if (!model_.unsupported.empty()) return {name, {}};
  type.dtype = values.type.dtype;
  ir::check_limits(type);
  // An index is a flat position, or a coordinate for each axis.
  const Dims sizes = indices.type.rank() == 1 ? Dims{type.elements()} : type.dims;
  require(values.data && indices.data && indices.type.dtype == DType::I64 &&
              indices.type.elements() == values.type.elements() * length(sizes),
          "sparse tensor '{}': its indices do not match its values", name);
  Allocation memory(type.bytes());
  std::memset(memory.data(), 0, type.bytes());
  const int64_t size = ir::byte_size(type.dtype);
  for (int64_t i = 0; i < values.type.elements(); ++i) {
    uint64_t position = 0;
    for (int64_t axis = 0; axis < length(sizes); ++axis) {
      const uint64_t index = indices.data->bits(DType::I64, i * length(sizes) + axis);
      require(index < static_cast<uint64_t>(sizes[axis]), "sparse tensor '{}': an index is outside {}", name, type);
      position = position * sizes[axis] + index;
    }
    std::memcpy(memory.data() + position * size, values.data->data() + i * size, size);
  }
  return {name, {type, ir::Literal::adopt(std::move(memory), type.bytes())}};
}

}  // namespace hotforge::onnx
