#include <unordered_set>

#include "onnx/file_copy.h"
#include "onnx/model.h"
#include "onnx/operators.h"
#include "onnx/packing.h"
#include "passes/extract.h"
#include "runtime/executable.h"
#include "support/thread_pool.h"

namespace hotforge::onnx {
namespace {

/// The axis that the node sums that input over, if it can take it packed.
std::optional<int64_t> packed_axis(const Node& node, size_t input) {
  if (input != 1 || node.built_in == nullptr) return std::nullopt;
  const std::string_view op = node.built_in->name;
  if (op == "MatMul" || op == "com.microsoft.Attention") return 0;
  if (op != "Gemm") return std::nullopt;
  const Attribute* transposed = node.find("transB");
  return transposed != nullptr && transposed->integers != Dims{0} ? 1 : 0;
}

Tensor packed(const Tensor& matrix, int64_t depth_axis, Isa isa) {
  ir::Builder b({});
  const Value result = add_pack(b, passes::add_constant(b, matrix.type, matrix.data), depth_axis, isa);
  const ir::Type type = b.type(result);
  return {.type = type,
          .data = runtime::constant_evaluator(isa)(b.finish({result}))[0],
          .packed_columns = matrix.type.dims[1 - depth_axis]};
}

}  // namespace

void Tensor::replace_with(Tensor other) {
  Tensor original = std::exchange(*this, std::move(other));
  if (original.file) data = original.file->exchange(std::move(original.data), std::move(data));
}

void pack_weights(Model& model, Isa isa, int threads) {
  std::set<std::shared_ptr<FileCopy>> files;
  for (const auto& [name, tensor] : model.graph.initializers) files.insert(tensor.file);
  narrow_weights(model, threads);
  std::unordered_map<std::string_view, int64_t> multiplied;
  std::unordered_set<std::string_view> read_otherwise;
  for (const Node& node : model.graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<int64_t> axis = packed_axis(node, i);
      if (!axis || multiplied.try_emplace(node.inputs[i], *axis).first->second != *axis)
        read_otherwise.insert(node.inputs[i]);
    }
    read_otherwise.insert(node.captures.begin(), node.captures.end());
  }
  for (const Port& output : model.graph.outputs) read_otherwise.insert(output.name);
  std::vector<std::pair<Tensor*, int64_t>> matrices;
  for (auto& [name, tensor] : model.graph.initializers) {
    if (multiplied.contains(name) && !read_otherwise.contains(name) && is_worth_packing(tensor.type, multiplied[name]))
      matrices.emplace_back(&tensor, multiplied[name]);
  }
  parallel_for(threads, length(matrices), [&](int64_t index) {
    const auto [matrix, axis] = matrices[index];
    matrix->replace_with(packed(*matrix, axis, isa));
  });
  for (const std::shared_ptr<FileCopy>& file : files) {
    if (file) file->finish_exchanging();
  }
}

}  // namespace hotforge::onnx
