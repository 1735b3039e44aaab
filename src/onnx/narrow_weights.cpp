// Many models are trained in bf16 or f16 and exported in f32. A decoder spends its time waiting for its weights, so
// those that lose nothing by it go back to 16 bits, and widen in registers.

#include <unordered_set>

#include "ir/numerics.h"
#include "onnx/file_copy.h"
#include "onnx/model.h"
#include "support/simd.h"
#include "support/thread_pool.h"

namespace hotforge::onnx {
namespace {

/// A smaller matrix would gain a few microseconds.
constexpr int64_t kLeastElements = 1 << 16;
constexpr int kLanes = 16;
using Words = Vector<uint32_t, kLanes>;
using Halves = Vector<uint16_t, kLanes>;

/// Stops at the first vector that would change.
bool narrow(const uint32_t* from, uint16_t* to, int64_t count, ir::DType dtype) {
  bool is_exact = true;
  with_isa(best_isa(), [&]<int>() HOTFORGE_ALWAYS_INLINE {
    for (int64_t i = 0; i < count && is_exact; i += kLanes) {
      const Words words = load_vector<kLanes>(from + i);
      Words back = words & 0xffff0000;
      Halves halves = __builtin_convertvector(words >> 16, Halves);
      if (dtype == ir::DType::F16) {
        const auto rounded = __builtin_convertvector((Vector<float, kLanes>)words, Vector<_Float16, kLanes>);
        back = (Words) __builtin_convertvector(rounded, Vector<float, kLanes>);
        halves = (Halves)rounded;
      }
      is_exact = __builtin_reduce_or(words ^ back) == 0;
      store_vector(to + i, halves);
    }
  });
  return is_exact;
}

void narrow_if_exact(Tensor& matrix) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  for (const ir::DType dtype : {ir::DType::BF16, ir::DType::F16}) {
    const ir::Type type = matrix.type.with(dtype);
    Allocation memory(type.bytes());
    if (!narrow(reinterpret_cast<const uint32_t*>(matrix.data->data()), memory.as<uint16_t>(), type.elements(), dtype))
      continue;
    return matrix.replace_with(
        {.type = type, .data = ir::Literal::adopt(std::move(memory), type.bytes()), .stands_for_f32 = true});
  }
}

}  // namespace

void narrow_weights(Model& model, int threads) {
  std::unordered_set<std::string_view> read_otherwise;
  for (const Node& node : model.graph.nodes) {
    const bool multiplies = node.op == "MatMul" || node.op == "Gemm";
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (multiplies ? i != 1 : node.op != "Gather" && node.op != "Transpose") read_otherwise.insert(node.inputs[i]);
    }
  }
  std::vector<Tensor*> matrices;
  int64_t bytes = 0;
  for (auto& [name, tensor] : model.graph.initializers) {
    const ir::Type& type = tensor.type;
    if (type.dtype != ir::DType::F32 || type.rank() != 2 || type.elements() < kLeastElements ||
        type.elements() % kLanes != 0 || read_otherwise.contains(name))
      continue;
    matrices.push_back(&tensor);
    bytes += type.bytes();
  }
  // Weights that stay in the cache would only lose the time that widening takes.
  if (bytes <= numerics::products::kCachedBytes) return;
  parallel_for(threads, length(matrices), [&](int64_t index) { narrow_if_exact(*matrices[index]); });
}

}  // namespace hotforge::onnx
