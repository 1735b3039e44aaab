#include <map>
#include <queue>
#include <unordered_map>

#include "onnx/model.h"
#include "onnx/operators.h"

namespace hotforge::onnx {
namespace {

using Names = std::set<std::string>;

constexpr int64_t kNewestMlOpset = 5;

/// Before IR version 4 every graph lists its constants among its inputs, but no op passes them to a subgraph.
void drop_constant_inputs(Graph& subgraph) {
  Names constants;
  for (const auto& [name, tensor] : subgraph.initializers) constants.insert(name);
  std::erase_if(subgraph.inputs, [&](const Port& input) { return constants.contains(input.name); });
}

class Linker {
 public:
  explicit Linker(Model& model) : model_(model) {
    for (Function& function : model.functions)
      functions_[{function.domain, function.name, function.overload}] = &function;
  }

  /// For a graph that has no outer one.
  void link_closed(Graph& graph, int64_t opset) {
    const Names free = link_graph(graph, opset);
    if (!free.empty() && undefined_.empty()) undefined_ = *free.begin();
  }

  const std::string& undefined() const { return undefined_; }

 private:
  void link_function(Function& function) {
    const auto [size, first] = sizes_.try_emplace(&function);
    require(first || size->second.has_value(), "the function {} calls itself", function.name);
    if (!first) return count_nodes(*size->second);
    const int64_t before = nodes_;
    link_closed(function.body, function.opset > 0 ? function.opset : model_.opset);
    size->second = nodes_ - before;
  }

  void count_nodes(int64_t more) {
    if ((nodes_ += more) > kMaxExpandedNodes)
      unsupported("{} has more than {} nodes, with its functions expanded", model_.name, kMaxExpandedNodes);
  }

  /// Some ops take an attribute only with the value that turns its feature off.
  static bool is_taken(const Operator& op, const Attribute& attribute) {
    if (op.takes(attribute.name)) return true;
    if (attribute.integers.size() == 1) return op.takes(fmt::format("{}={}", attribute.name, attribute.integers[0]));
    return attribute.texts.size() == 1 && op.takes(fmt::format("{}={}", attribute.name, attribute.texts[0]));
  }

  void check_uses(const Node& node) {
    for (const Attribute& attribute : node.attributes) {
      if (!is_taken(*node.built_in, attribute)) {
        model_.unsupported.insert(fmt::format("the attribute {} of {}", attribute.name, node.op));
      } else if (attribute.name == "to" && attribute.reference.empty() && attribute.integers.size() == 1 &&
                 attribute.integers[0] != kStringType && !dtype_numbered(attribute.integers[0])) {
        model_.unsupported.insert(fmt::format("{} to {}", node.op, describe_type(attribute.integers[0])));
      }
    }
    for (int64_t i = node.built_in->most_inputs; i < length(node.inputs); ++i) {
      if (!node.inputs[i].empty()) model_.unsupported.insert(fmt::format("input {} of {}", i, node.op));
    }
    for (int64_t i = node.built_in->most_outputs; i < length(node.outputs); ++i) {
      if (!node.outputs[i].empty()) model_.unsupported.insert(fmt::format("output {} of {}", i, node.op));
    }
  }

  void check_version(const Node& node) {
    require(node.opset > 0 || !node.domain.empty(), "{} uses {}, but imports no standard opset", model_.name, node.op);
    const int64_t version = node.domain.empty() ? node.opset : model_.versions[node.domain];
    const int64_t newest = node.domain.empty() ? kNewestOpset : node.domain == "ai.onnx.ml" ? kNewestMlOpset : 1;
    if (version > newest) {
      model_.unsupported.insert(fmt::format("opset {}{}{} (the newest known is {})", version,
                                            node.domain.empty() ? "" : " of ", node.domain, newest));
    }
  }

  void link_node(Node& node, int64_t opset) {
    count_nodes(1);
    node.opset = opset;
    const std::string name = node.domain.empty() ? node.op : fmt::format("{}.{}", node.domain, node.op);
    const Operator* built_in = node.op.find('.') == std::string::npos ? find_operator(name) : nullptr;
    if (const auto found = functions_.find({node.domain, node.op, node.overload}); found != functions_.end()) {
      node.function = found->second;
      link_function(*found->second);
    } else if (built_in != nullptr) {
      node.built_in = built_in;
      check_version(node);
      check_uses(node);
      try {
        if (built_in->prepare != nullptr && model_.unsupported.empty()) built_in->prepare(node);
      } catch (const Error& error) {
        throw error.at({}, describe(node));
      }
    } else {
      model_.unsupported.insert(name);
    }
    Names captures;
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      drop_constant_inputs(*attribute.graph);
      captures.merge(link_graph(*attribute.graph, opset));
    }
    node.captures.assign(captures.begin(), captures.end());
  }

  /// Returns the names that the graph reads and does not define.
  Names link_graph(Graph& graph, int64_t opset) {
    require(++depth_ <= kMaxNesting, "{} nests functions and graphs more than {} deep", model_.name, kMaxNesting);
    for (Node& node : graph.nodes) link_node(node, opset);
    --depth_;
    constexpr int64_t kGiven = -1;
    std::unordered_map<std::string_view, int64_t> producers;
    for (const Port& input : graph.inputs)
      require(producers.emplace(input.name, kGiven).second, "two inputs are named '{}'", input.name);
    for (const auto& [name, tensor] : graph.initializers) producers[name] = kGiven;
    const int64_t count = length(graph.nodes);
    for (int64_t i = 0; i < count; ++i) {
      for (const std::string& name : graph.nodes[i].outputs)
        require(name.empty() || producers.emplace(name, i).second, "'{}' is defined twice", name);
    }
    Names free;
    std::vector<Dims> producers_of(count);
    for (int64_t i = 0; i < count; ++i) {
      for (const auto* names : {&graph.nodes[i].inputs, &graph.nodes[i].captures}) {
        for (const std::string& name : *names) {
          const auto found = producers.find(name);
          if (found == producers.end() && !name.empty()) free.insert(name);
          if (found != producers.end() && found->second != kGiven) producers_of[i].push_back(found->second);
        }
      }
    }
    for (const Port& output : graph.outputs) {
      if (!producers.contains(output.name)) free.insert(output.name);
    }
    sort(graph.nodes, producers_of);
    return free;
  }

  /// Files should list their nodes in order, but graph editors often leave them otherwise.
  static void sort(std::vector<Node>& nodes, const std::vector<Dims>& producers_of) {
    std::vector<Dims> users(nodes.size());
    std::vector<size_t> waiting;
    std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> ready;
    for (int64_t i = 0; i < length(nodes); ++i) {
      for (const int64_t producer : producers_of[i]) users[producer].push_back(i);
      if (waiting.emplace_back(producers_of[i].size()) == 0) ready.push(i);
    }
    std::vector<Node> sorted;
    sorted.reserve(nodes.size());
    while (!ready.empty()) {
      const int64_t next = ready.top();
      ready.pop();
      sorted.push_back(std::move(nodes[next]));
      for (const int64_t user : users[next]) {
        if (--waiting[user] == 0) ready.push(user);
      }
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (waiting[i] > 0) fail("the graph has a cycle, at or before the {}", describe(nodes[i]));
    }
    nodes = std::move(sorted);
  }

  Model& model_;
  std::map<std::array<std::string_view, 3>, Function*> functions_;
  std::map<const Function*, std::optional<int64_t>> sizes_;  ///< Empty while that function is being linked.
  int64_t nodes_ = 0;
  std::string undefined_;
  int depth_ = 0;
};

}  // namespace

void link(Model& model) {
  Linker linker(model);
  linker.link_closed(model.graph, model.opset);
  link_strings_and_maps(model);
  if (!model.unsupported.empty())
    unsupported("{} uses what hotforge does not support: {}", model.name, fmt::join(model.unsupported, ", "));
  require(linker.undefined().empty(), "{} reads '{}', which nothing defines", model.name, linker.undefined());
  const std::unordered_map<std::string_view, Tensor> defaults(model.graph.initializers.begin(),
                                                              model.graph.initializers.end());
  for (Port input : model.graph.inputs) {
    const auto found = defaults.find(input.name);
    if (found != defaults.end()) input.dtype = found->second.type.dtype;
    require(input.dtype.has_value(), "the input '{}' of {} has no type", input.name, model.name);
    (found != defaults.end() ? model.optional_inputs : model.required_inputs).push_back(std::move(input));
  }
}

const Attribute* Node::find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
  return found != attributes.end() ? &*found : nullptr;
}

std::string describe(const Node& node) {
  if (!node.name.empty() || node.outputs.empty()) return fmt::format("{} node '{}'", node.op, node.name);
  return fmt::format("{} node that gives '{}'", node.op, node.outputs[0]);
}

}  // namespace hotforge::onnx
