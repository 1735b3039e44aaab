#include <unordered_set>

#include "onnx/compiled_stage.h"
#include "onnx/file_copy.h"
#include "onnx/model.h"
#include "onnx/operators.h"
#include "passes/extract.h"
#include "support/thread_pool.h"

namespace hotforge::onnx {
namespace {

/// Whether the node hands that input to `matmul` as it is.
bool takes_packed(const Node& node, size_t input) {
  return input == 1 && node.built_in != nullptr &&
         (node.built_in->name == "MatMul" || node.built_in->name == "com.microsoft.Attention");
}

Tensor packed(const Tensor& matrix, Isa isa) {
  const int64_t columns = matrix.type.dims[1];
  ir::Builder b({});
  const Value result = add_pack(b, passes::add_constant(b, matrix.type, matrix.data), 0, isa);
  const ir::Type type = b.type(result);
  return {.type = type, .data = runtime::constant_evaluator(isa)(b.finish({result}))[0], .packed_columns = columns};
}

}  // namespace

void pack_weights(Model& model, Isa isa, int threads) {
  std::unordered_set<std::string_view> multiplied;
  std::unordered_set<std::string_view> read_otherwise;
  for (const Node& node : model.graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i)
      (takes_packed(node, i) ? multiplied : read_otherwise).insert(node.inputs[i]);
    read_otherwise.insert(node.captures.begin(), node.captures.end());
  }
  for (const Port& output : model.graph.outputs) read_otherwise.insert(output.name);
  std::vector<Tensor*> matrices;
  for (auto& [name, tensor] : model.graph.initializers) {
    if (multiplied.contains(name) && !read_otherwise.contains(name) && is_worth_packing(tensor.type, 0))
      matrices.push_back(&tensor);
  }
  parallel_for(threads, length(matrices), [&](int64_t index) {
    const Tensor original = std::exchange(*matrices[index], packed(*matrices[index], isa));
    if (original.file)
      original.file->discard(
          {reinterpret_cast<const char*>(original.data->data()), static_cast<size_t>(original.data->size())});
  });
}

}  // namespace hotforge::onnx
