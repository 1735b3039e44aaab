#include "onnx/model.h"
#include "passes/replaceable.h"

namespace hotforge::onnx {
namespace {

/// Less would free no page.
constexpr int64_t kLeastBytes = 32 << 10;

}  // namespace

void let_weights_be_replaced(Model& model) {
  // A table that one op multiplies by and another looks up, as a tied embedding is, would have to come back at once.
  std::unordered_map<std::string_view, std::set<std::string_view>> readers;
  for (const Node& node : model.graph.nodes) {
    for (const std::string& name : node.inputs) readers[name].insert(node.op);
  }
  const auto offer = [&](std::string_view name, Tensor& tensor) {
    if (tensor.data && tensor.packed_columns == 0 && tensor.type.bytes() >= kLeastBytes && readers[name].size() <= 1)
      tensor.data = passes::make_replaceable(std::move(tensor.data));
  };
  for (auto& [name, tensor] : model.graph.initializers) offer(name, tensor);
  for (Node& node : model.graph.nodes) {
    if (node.op == "Constant" && node.attributes.size() == 1 && node.outputs.size() == 1)
      offer(node.outputs[0], node.attributes[0].tensor);
  }
}

}  // namespace hotforge::onnx
