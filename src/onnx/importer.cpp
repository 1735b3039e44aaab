#include "onnx/importer.h"

#include "onnx/context.h"
#include "onnx/scope.h"
#include "passes/extract.h"

namespace hotforge::onnx {
namespace {

/// A region is not specialised for the contents of a larger array, which would change with every run.
constexpr int64_t kLargestKnownCapture = 64;

/// Marks a scope as being expanded, until that ends in whichever way.
class Entered {
 public:
  explicit Entered(const Scope& scope) : frame_(scope.frame) {
    require(frame_.import.depth < kMaxNesting, "functions and graphs nest more than {} deep", kMaxNesting);
    ++frame_.import.depth;
    frame_.scopes.push_back(&scope);
  }
  ~Entered() {
    --frame_.import.depth;
    frame_.scopes.pop_back();
  }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;

 private:
  Frame& frame_;
};

/// The type that the op's f32 results go back to, if it gets its narrow floats in f32.
std::optional<DType> widened_from(Precision precision, const Arrays& inputs) {
  const auto first = std::ranges::find_if(inputs, [](Array x) { return x && x.dtype() != DType::Bool; });
  const bool unrounded = std::ranges::any_of(inputs, [](Array x) { return x.unrounded != ir::kNoValue; });
  const bool widens = precision == Precision::Wide || (precision == Precision::Carried && unrounded);
  return widens && first != inputs.end() ? std::optional(first->dtype()) : std::nullopt;
}

}  // namespace

Frame::Origin Frame::origin(Value value) {
  for (auto next = static_cast<Value>(origins_.size()); next <= value; ++next) {
    Origin origin = Origin::Constant;
    if (builder[next].op == Op::Parameter)
      origin = !is_region() ? Origin::Input : captured_.contains(next) ? outer_->origin(captured_[next]) : Origin::Trip;
    for (const Value operand : builder[next].operands) origin = std::max(origin, origins_[operand]);
    origins_.push_back(origin);
  }
  return origins_[value];
}

LiteralPointer Frame::known(Value value) {
  if (builder[value].op == Op::Constant) return builder[value].attributes->literal;
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  if (origin(value) == Origin::Trip) throw NeedsInlining();
  if (origin(value) == Origin::Input && !is_region())
    return known_[value] = import.oracle(builder.graph(), value, [&] { return live(); });
  const auto outer_value = [&](Value parameter) {
    if (origin(parameter) == Origin::Input && builder.type(parameter).elements() > kLargestKnownCapture)
      throw NeedsInlining();
    return outer_->known(captured_.at(parameter));
  };
  return known_[value] = import.evaluator(passes::close_over(builder.graph(), {value}, outer_value))[0];
}

Values Frame::live() {
  Values values = kept;
  append(values, checks);
  for (const Scope* scope : scopes) scope->list_live(values);
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  const auto is_idle = [&](Value value) { return value == ir::kNoValue || origin(value) == Origin::Constant; };
  values.erase(std::remove_if(values.begin(), values.end(), is_idle), values.end());
  return values;
}

std::optional<Array> Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->values_.find(name); found != scope->values_.end()) return found->second;
  }
  return std::nullopt;
}

Array Scope::lookup(std::string_view name) const {
  const std::optional<Array> array = name.empty() ? Array{&frame.builder} : find(name);
  require(array.has_value(), "nothing defines '{}'", name);
  return *array;
}

const Attribute* Scope::resolve(const Attribute& attribute) const {
  if (attribute.reference.empty()) return &attribute;
  require(attributes_ != nullptr, "the attribute {} refers to a caller, outside any function", attribute.name);
  const auto found = attributes_->find(attribute.reference);
  return found != attributes_->end() ? found->second : nullptr;
}

void Scope::list_live(Values& live) const {
  const auto add = [&](const std::string& name) { live.push_back(find(name).value_or(Array{}).exact().value); };
  for (size_t i = position_; i < graph_->nodes.size(); ++i) {
    std::ranges::for_each(graph_->nodes[i].inputs, add);
    std::ranges::for_each(graph_->nodes[i].captures, add);
  }
  for (const Port& output : graph_->outputs) add(output.name);
}

Arrays Scope::call_function(const Node& node, const Arrays& inputs) const {
  Attributes attributes;
  for (const Attribute& attribute : node.function->defaults) attributes[attribute.name] = &attribute;
  for (const Attribute& attribute : node.attributes) {
    if (const Attribute* given = resolve(attribute)) attributes[attribute.name] = given;
  }
  const Graph& body = node.function->body;
  Arrays arguments = inputs;
  arguments.resize(std::max(inputs.size(), body.inputs.size()));
  return Scope(frame, nullptr, &attributes).expand(body, arguments);
}

Arrays Scope::expand_operator(const Node& node, Arrays inputs) {
  const std::optional<DType> given = widened_from(node.built_in->precision, inputs);
  for (Array& input : inputs) input = given && input ? input.widened() : input;
  Context context(*this, node, std::move(inputs));
  const Expansion& expansion = node.built_in->expansion;
  Arrays outputs = expansion.one != nullptr ? Arrays{expansion.one(context)} : expansion.all(context);
  for (Array& output : outputs) output = given && output ? output.narrowed(*given) : output;
  return outputs;
}

void Scope::expand(const Node& node) {
  if (++frame.import.expanded_nodes > kMaxExpandedNodes)
    unsupported("the model has more than {} nodes, with its functions and loops expanded", kMaxExpandedNodes);
  Arrays inputs;
  for (const std::string& name : node.inputs) inputs.push_back(lookup(name));
  frame.builder.location = node.location;
  const size_t kept = frame.kept.size();
  const Arrays outputs = node.function != nullptr ? call_function(node, inputs) : expand_operator(node, inputs);
  frame.kept.resize(kept);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    require(i < outputs.size() && outputs[i], "there is no output {}", i);
    bind(node.outputs[i], outputs[i]);
  }
}

Arrays Scope::expand(const Graph& graph, const Arrays& arguments) {
  require(arguments.size() <= graph.inputs.size(), "{} values are passed to a graph that takes {}", arguments.size(),
          graph.inputs.size());
  graph_ = &graph;
  const Entered entered(*this);
  for (size_t i = 0; i < arguments.size(); ++i) bind(graph.inputs[i].name, arguments[i]);
  for (const auto& [name, tensor] : graph.initializers) {
    if (!values_.contains(name))
      bind(name, {&frame.builder, passes::add_constant(frame.builder, tensor.type, tensor.data)});
  }
  for (position_ = 0; position_ < graph.nodes.size(); ++position_) {
    try {
      expand(graph.nodes[position_]);
    } catch (const Error& error) {
      throw error.at({}, describe(graph.nodes[position_]));
    }
  }
  Arrays outputs;
  for (const Port& output : graph.outputs) outputs.push_back(lookup(output.name));
  return outputs;
}

Imported import_model(const Model& model, std::span<const std::string_view> names, std::vector<ir::Type> types,
                      const passes::Evaluator& evaluator, Oracle oracle) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  types.push_back({DType::U32, {2}});
  ir::Builder builder(types);
  Import import{evaluator, oracle};
  Frame frame(import, builder);
  Scope scope(frame, nullptr, nullptr);
  for (size_t i = 0; i < names.size(); ++i) scope.bind(names[i], {&builder, static_cast<Value>(i)});
  Values results = values_of(scope.expand(model.graph, {}));
  require(!contains(results, ir::kNoValue), "an output of the model has no name");
  append(results, frame.checks);
  return {builder.finish(std::move(results)), std::move(frame.problems)};
}

}  // namespace hotforge::onnx
