// Strings are computed with as int64 codes. That is right for ops that move, compare or look up their elements, so a
// model that does anything else to one is refused.

#include <unordered_set>

#include "onnx/model.h"
#include "onnx/operators.h"

namespace hotforge::onnx {
namespace {

bool is_among(std::string_view word, std::string_view words) {
  return fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

/// These move the elements of their first input, and take numbers after it.
constexpr std::string_view kMovers =
    "ArrayFeatureExtractor Compress Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split Squeeze "
    "Tile Transpose Unsqueeze";
constexpr std::string_view kStringAttributes =
    "cats_strings classlabels_strings default_string keys_strings value_string value_strings values_strings";

bool holds_strings(const Attribute& attribute) {
  return attribute.tensor.is_text || (!attribute.texts.empty() && is_among(attribute.name, kStringAttributes));
}

bool casts_to_strings(const Attribute& attribute) {
  return attribute.name == "to" && attribute.integers == Dims{kStringType};
}

class StringLinker {
 public:
  explicit StringLinker(Model& model) : model_(model) {}

  void link() {
    Graph& graph = model_.graph;
    for (const Port& input : graph.inputs) {
      if (input.is_text) texts_.insert(input.name);
      if (input.form == Port::Form::Maps || (input.is_text && input.form != Port::Form::Tensor)) refuse(input);
    }
    for (const auto& [name, tensor] : graph.initializers) {
      if (tensor.is_text) texts_.insert(name);
    }
    for (Node& node : graph.nodes) link(node);
    for (Port& output : graph.outputs) link(output);
    for (const Function& function : model_.functions) {
      forbid_in(function.body);
      for (const Attribute& attribute : function.defaults) forbid_in(attribute, function.name);
    }
  }

 private:
  void refuse(const Port& port) {
    model_.unsupported.insert(fmt::format("'{}' of type {}", port.name, describe_type(port)));
  }

  void forbid_in(const Attribute& attribute, std::string_view op) {
    if (holds_strings(attribute) || casts_to_strings(attribute))
      model_.unsupported.insert(fmt::format("{} of strings in a subgraph or function", op));
    if (attribute.graph) forbid_in(*attribute.graph);
  }

  void forbid_in(const Graph& graph) {
    for (const auto& [name, tensor] : graph.initializers) {
      if (tensor.is_text) model_.unsupported.insert("strings in a subgraph");
    }
    for (const Node& node : graph.nodes) {
      if (node.op == "ZipMap") model_.unsupported.insert("ZipMap in a subgraph or function");
      for (const Attribute& attribute : node.attributes) forbid_in(attribute, node.op);
    }
  }

  /// Whether the first output holds strings, or nothing if the node cannot take its inputs.
  std::optional<bool> gives_text(const Node& node) const {
    const auto is_text = [&](const std::string& name) { return !name.empty() && texts_.contains(name); };
    const auto has = [&](std::string_view name) {
      return node.find(name) != nullptr && holds_strings(*node.find(name));
    };
    const int64_t count = std::ranges::count_if(node.inputs, is_text);
    const bool first = !node.inputs.empty() && is_text(node.inputs[0]);
    const auto provided = [](bool fits, bool text) { return fits ? std::optional(text) : std::nullopt; };
    const std::string_view op = node.function == nullptr ? std::string_view(node.op) : "";
    if (std::ranges::any_of(node.captures, is_text)) return std::nullopt;
    if (op == "Cast") return provided(first == std::ranges::any_of(node.attributes, casts_to_strings), first);
    if (op == "Constant") return std::ranges::any_of(node.attributes, holds_strings);
    if (op == "CategoryMapper") return !first;
    if (op == "LabelEncoder")
      return provided(first == (has("keys_strings") || has("keys_tensor")),
                      has("values_strings") || has("values_tensor"));
    if (op == "OneHotEncoder") return provided(first == has("cats_strings"), false);
    if (op.ends_with("Classifier")) return provided(count == 0, has("classlabels_strings"));
    if (op == "ZipMap") return provided(count == 0, false);
    if (std::ranges::any_of(node.attributes, holds_strings) ||
        (node.function != nullptr && std::ranges::any_of(node.attributes, casts_to_strings)))
      return std::nullopt;
    if (count == 0 || op == "Shape" || op == "Size") return false;
    if (op == "Concat" || op == "Equal") return provided(count == length(node.inputs), op == "Concat");
    if (op == "Where") return provided(count == 2 && !first, true);
    return provided(first && count == 1 && !op.empty() && is_among(op, kMovers), true);
  }

  void link(Node& node) {
    if (node.built_in == nullptr && node.function == nullptr) return;
    const std::optional<bool> text = gives_text(node);
    if (!text) {
      const bool to_text = node.op == "Cast" && std::ranges::any_of(node.attributes, casts_to_strings);
      model_.unsupported.insert(to_text ? "Cast to tensor(string)" : fmt::format("{} of strings", node.op));
    }
    for (size_t i = 0; i < node.outputs.size() && text.value_or(false); ++i) {
      if (i == 0 || node.op == "Split") texts_.insert(node.outputs[i]);
    }
    if (node.op == "LabelEncoder" || node.op == "CategoryMapper") mark_result(node, text.value_or(false));
    for (Attribute& attribute : node.attributes) {
      if (attribute.graph) forbid_in(*attribute.graph);
      if (!holds_strings(attribute)) continue;
      attribute.integers.clear();
      for (const std::string& each : attribute.texts) attribute.integers.push_back(model_.strings.code(each));
    }
    link_maps(node);
  }

  /// The expansion sees only codes, and the default that it needs depends on what they stand for.
  static void mark_result(Node& node, bool is_text) {
    std::erase_if(node.attributes, [](const Attribute& attribute) { return attribute.name == kGivesStrings; });
    if (!is_text) return;
    node.attributes.push_back({.name = std::string(kGivesStrings)});
    if (node.find("default_string") == nullptr)
      node.attributes.push_back({.name = "default_string", .texts = {"_Unused"}});
  }

  void link_maps(const Node& node) {
    const bool is_built_in = node.built_in != nullptr && node.outputs.size() == 1;
    if (is_built_in && node.op == "ZipMap") maps_[node.outputs[0]] = &node;
    for (const auto* names : {&node.inputs, &node.captures}) {
      for (const std::string& name : *names) {
        const auto found = maps_.find(name);
        if (found == maps_.end()) continue;
        const Node* source = found->second;
        if (is_built_in && node.op == "Identity") {
          maps_[node.outputs[0]] = source;
        } else {
          model_.unsupported.insert(fmt::format("{} of maps", node.op));
        }
      }
    }
  }

  void link(Port& output) {
    const auto found = maps_.find(output.name);
    if (found != maps_.end()) {
      const Attribute* strings = found->second->find("classlabels_strings");
      output.form = Port::Form::Maps;
      output.is_text = strings != nullptr && holds_strings(*strings);
      const Attribute* keys = output.is_text ? strings : found->second->find("classlabels_int64s");
      if (keys != nullptr) output.keys = keys->integers;
    } else if (output.form == Port::Form::Maps || (output.is_text && !texts_.contains(output.name))) {
      if (model_.unsupported.empty()) refuse(output);
    } else {
      output.is_text = texts_.contains(output.name);
    }
  }

  Model& model_;
  std::unordered_set<std::string_view> texts_;
  std::unordered_map<std::string_view, const Node*> maps_;  ///< With the ZipMap that each comes from.
};

}  // namespace

int64_t Strings::code(std::string_view text) {
  const auto [entry, is_new] = codes.try_emplace(std::string(text), length(texts));
  if (is_new) texts.emplace_back(text);
  return entry->second;
}

void link_strings_and_maps(Model& model) { StringLinker(model).link(); }

}  // namespace hotforge::onnx
