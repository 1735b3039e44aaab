#include "onnx/operators.h"

#include <map>

namespace hotforge::onnx {
namespace {

const std::map<std::string_view, const Operator*>& table() {
  static const auto all = [] {
    std::map<std::string_view, const Operator*> rows;
    for (const Operators family : {attention_operators(),
                                   control_operators(),
                                   elementwise_operators(),
                                   indexing_operators(),
                                   movement_operators(),
                                   product_operators(),
                                   quantisation_operators(),
                                   random_operators(),
                                   recurrent_operators(),
                                   reduction_operators(),
                                   sampling_operators(),
                                   signal_operators(),
                                   window_operators(),
                                   detection_operators(),
                                   microsoft_attention_operators(),
                                   microsoft_fused_operators(),
                                   microsoft_quantised_operators(),
                                   ml_feature_operators(),
                                   ml_model_operators(),
                                   sequence_operators()}) {
      for (const Operator& row : family) rows[row.name] = &row;
    }
    return rows;
  }();
  return all;
}

}  // namespace

bool Operator::takes(std::string_view attribute) const {
  // By the specification, a name with two leading underscores is a tool's own note.
  return attribute.starts_with("__") ||
         fmt::format(" {} ", attributes).find(fmt::format(" {} ", attribute)) != std::string::npos;
}

const Operator* find_operator(std::string_view name) {
  const auto found = table().find(name);
  return found != table().end() ? found->second : nullptr;
}

std::vector<std::string_view> operator_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, row] : table()) names.push_back(name);
  return names;
}

}  // namespace hotforge::onnx
