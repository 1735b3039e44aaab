#include "onnx/importer.h"

#include <unordered_set>

#include "onnx/context.h"
#include "onnx/scope.h"
#include "onnx/segments.h"
#include "passes/extract.h"
#include "passes/precompute.h"

namespace hotforge::onnx {
namespace {

/// A region is not specialised for the contents of a larger array, which would change with every run.
constexpr int64_t kLargestKnownCapture = 64;

/// They take 40 bytes each. A list that grows by one item on each trip reaches this after about 4,000.
constexpr int64_t kMaxListedItems = 1 << 23;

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
  const bool widens =
      precision == Precision::Wide || precision == Precision::Product || (precision == Precision::Carried && unrounded);
  return widens && first != inputs.end() ? std::optional(first->dtype()) : std::nullopt;
}

LiteralPointer filled(const ir::Type& type, int64_t number) {
  std::string bytes;
  for (int64_t i = 0; i < type.elements(); ++i)
    bytes.append(reinterpret_cast<const char*>(&number), ir::byte_size(type.dtype));
  return std::make_shared<const ir::Literal>(bytes.data(), length(bytes));
}

Array array_for(ir::Builder& builder, const Input& input, Value parameter) {
  const Handover* handover = input.handover;
  if (handover == nullptr) return {&builder, parameter};
  Array array{&builder, handover->known ? passes::add_constant(builder, input.type, handover->known) : parameter};
  if (handover->narrow) array = array.narrowed(*handover->narrow);
  array.is_cast = handover->is_cast;
  return array;
}

void bind_segment_constants(Scope& scope, const Subject& subject) {
  ir::Builder& builder = scope.frame.builder;
  for (int64_t i = 0; i < length(subject.segment->constants); ++i) {
    const auto& [name, tensor, differs] = subject.segment->constants[i];
    scope.bind_constant(name, *tensor,
                        differs && subject.has_stand_ins ? passes::add_stand_in(builder, tensor->type, i)
                                                         : passes::add_constant(builder, tensor->type, tensor->data));
  }
}

}  // namespace

std::vector<const Node*> nodes_for(std::vector<const Node*> nodes, const std::vector<std::string_view>& outputs) {
  std::unordered_set<std::string_view> needed(outputs.begin(), outputs.end());
  const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::ranges::any_of((*node)->outputs, is_needed)) {
      needed.insert((*node)->inputs.begin(), (*node)->inputs.end());
      needed.insert((*node)->captures.begin(), (*node)->captures.end());
    } else {
      *node = nullptr;
    }
  }
  std::erase(nodes, nullptr);
  return nodes;
}

void list_values(const Array& array, Values& values) {
  if (array) values.push_back(array.exact().value);
  if (array.items == nullptr) return;
  for (const Array& item : *array.items) values.push_back(item.exact().value);
}

Frame::Origin Frame::origin(Value value) {
  for (auto next = static_cast<Value>(origins_.size()); next <= value; ++next) {
    Origin origin = Origin::Constant;
    if (builder[next].op == Op::Parameter)
      origin = !is_region() ? Origin::Input : captured_.contains(next) ? outer_->origin(captured_[next]) : Origin::Trip;
    if (passes::stand_in_number(builder.graph(), next) >= 0) origin = Origin::StandIn;
    for (const Value operand : builder[next].operands) origin = std::max(origin, origins_[operand]);
    origins_.push_back(origin);
  }
  return origins_[value];
}

LiteralPointer Frame::known(Value value) {
  if (builder[value].op == Op::Constant) return builder[value].attributes->literal;
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  if (origin(value) == Origin::Trip) throw NeedsInlining();
  if (origin(value) == Origin::StandIn) throw NeedsWeights();
  if (LiteralPointer list = shapes_.evaluate(builder.graph(), value)) return known_[value] = list;
  if (origin(value) == Origin::Input && !is_region())
    return known_[value] = import.oracle.answer(builder.graph(), value, [&] { return live(); });
  const auto outer_value = [&](Value parameter) {
    if (origin(parameter) == Origin::Input && builder.type(parameter).elements() > kLargestKnownCapture)
      throw NeedsInlining();
    return outer_->known(captured_.at(parameter));
  };
  return known_[value] = import.evaluator(passes::close_over(builder.graph(), {value}, outer_value))[0];
}

std::optional<int64_t> Frame::guess(Value value) {
  if (!is_region() || !import.oracle.runs_loops() || origin(value) == Origin::Constant) return std::nullopt;
  const passes::Extract part = passes::extract(builder.graph(), {value}, [](Value) { return false; });
  const auto can_try = [&](Value source) {
    const ir::Type& type = builder.type(source);
    return origin(source) == Origin::Constant ||
           (ir::is_integer(type.dtype) && type.elements() <= kLargestKnownCapture);
  };
  // A loop might not end on made-up values.
  if (!std::ranges::all_of(part.sources, can_try) ||
      ir::any_node(part.graph, [](const ir::Node& node) { return node.has_regions(); }))
    return std::nullopt;
  const auto trying = [&](int64_t number) {
    const auto literal_of = [&](Value source) {
      return origin(source) == Origin::Constant ? known(source) : filled(builder.type(source), number);
    };
    const LiteralPointer result = import.evaluator(passes::close_over(builder.graph(), {value}, literal_of))[0];
    return ir::integer_value(builder.dtype(value), result->bits(builder.dtype(value)));
  };
  const int64_t size = trying(0);
  if (size <= 0 || size != trying(1)) return std::nullopt;
  ++import.guesses;
  return size;
}

Arrays Frame::repeat(const std::shared_ptr<const SessionLoop>& loop) {
  // No stage holds this node. It reads the seed, so that its results never count as constant.
  const Value position = builder.graph().size();
  ir::Attributes attributes{
      .lists = {{0}},
      .results = import.oracle.repeat(builder.graph(), loop, position + 1, [&] { return live(); }),
      .target = std::make_shared<const ir::CallTarget>(ir::CallTarget{fmt::format("loop{}", position)})};
  const Values results =
      builder.results(builder.add(Op::CustomCall, {builder.graph().parameter_count - 1}, std::move(attributes), {}));
  if (results[0] != position + 1) bug("the results of a loop are not numbered as promised");
  return arrays_of(builder, results);
}

Array Frame::make_sequence(Arrays items) {
  if ((import.listed_items += length(items)) > kMaxListedItems)
    unsupported("the model's sequences, with each version that a loop makes, hold more than {} items", kMaxListedItems);
  return {.builder = &builder, .items = &import.sequences.emplace_back(std::move(items))};
}

Values Frame::live() {
  Values values = kept;
  append(values, checks);
  for (const Scope* scope : scopes) scope->list_live(values);
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  const auto is_idle = [&](Value value) { return value == ir::kNoValue || origin(value) < Origin::Input; };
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
  const auto add = [&](std::string_view name) { list_values(find(name).value_or(Array{}), live); };
  for (size_t i = position_; i < nodes_.size(); ++i) {
    std::ranges::for_each(nodes_[i]->inputs, add);
    std::ranges::for_each(nodes_[i]->captures, add);
  }
  std::ranges::for_each(outputs_, add);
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
  for (size_t i = 0; i < inputs.size() && node.built_in->precision != Precision::AnyValue; ++i)
    require(inputs[i].items == nullptr, "input {} should be a tensor, and is a sequence", i);
  const std::optional<DType> given = widened_from(node.built_in->precision, inputs);
  const bool rounds = node.built_in->precision == Precision::Product && given == DType::BF16;
  for (Array& input : inputs) input = given && input ? (rounds ? input.wrap(input.value) : input).widened() : input;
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
    require(i < outputs.size() && outputs[i].builder != nullptr, "there is no output {}", i);
    bind(node.outputs[i], outputs[i]);
  }
}

Arrays Scope::expand(const Graph& graph, const Arrays& arguments) {
  return expand(graph, arguments, sequence(0, length(graph.outputs)));
}

Arrays Scope::expand(const Graph& graph, const Arrays& arguments, const Dims& wanted) {
  require(arguments.size() <= graph.inputs.size(), "{} values are passed to a graph that takes {}", arguments.size(),
          graph.inputs.size());
  for (size_t i = 0; i < arguments.size(); ++i) bind(graph.inputs[i].name, arguments[i]);
  for (const auto& [name, tensor] : graph.initializers) {
    if (!values_.contains(name))
      bind_constant(name, tensor, passes::add_constant(frame.builder, tensor.type, tensor.data));
  }
  std::vector<const Node*> nodes;
  nodes.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) nodes.push_back(&node);
  std::vector<std::string_view> outputs;
  for (const int64_t index : wanted) outputs.emplace_back(graph.outputs[index].name);
  if (wanted != sequence(0, length(graph.outputs))) nodes = nodes_for(std::move(nodes), outputs);
  return expand(std::move(nodes), std::move(outputs));
}

void Scope::bind_constant(std::string_view name, const Tensor& tensor, Value value) {
  if (tensor.stands_for_f32) value = frame.builder.convert(value, DType::F32);
  bind(name, {.builder = &frame.builder, .value = value, .packed_columns = tensor.packed_columns});
}

Arrays Scope::expand(std::vector<const Node*> nodes, std::vector<std::string_view> outputs) {
  nodes_ = std::move(nodes);
  outputs_ = std::move(outputs);
  const Entered entered(*this);
  for (position_ = 0; position_ < nodes_.size(); ++position_) {
    try {
      expand(*nodes_[position_]);
    } catch (const Error& error) {
      throw error.at({}, describe(*nodes_[position_]));
    }
  }
  Arrays arrays;
  for (const std::string_view name : outputs_) {
    require(!name.empty(), "an output has no name");
    arrays.push_back(lookup(name));
  }
  return arrays;
}

Digest digest(const Subject& subject) {
  Hasher hasher;
  hasher.add(reinterpret_cast<uintptr_t>(subject.graph));
  for (const auto& [name, attribute] : subject.attributes.value_or(CallerAttributes{})) {
    hasher.add_text(name);
    hasher.add(reinterpret_cast<uintptr_t>(attribute));
  }
  for (const auto& [name, graph] : subject.constants) {
    hasher.add_text(name);
    hasher.add_digest(ir::digest(graph));
  }
  return hasher.finish();
}

Imported import_graph(const Subject& subject, std::span<const Input> inputs, const Dims& wanted,
                      const passes::Evaluator& evaluator, Oracle& oracle) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  std::vector<ir::Type> types;
  for_each_tensor(inputs, [&](const Input& input) { types.push_back(input.type); });
  types.push_back({DType::U32, {2}});
  ir::Builder builder(types);
  Import import{.evaluator = evaluator, .oracle = oracle, .has_stand_ins = subject.has_stand_ins};
  Frame frame(import, builder);
  Scope outer(frame, nullptr, nullptr);
  for (const auto& [name, graph] : subject.constants) outer.bind(name, {&builder, builder.inline_call(graph, {})[0]});
  Scope scope(frame, &outer, subject.attributes ? &*subject.attributes : nullptr);
  const Segment* segment = subject.segment;
  for (size_t i = 0; segment == nullptr && i < subject.graph->inputs.size(); ++i) {
    if (subject.graph->inputs[i].is_optional) scope.bind(subject.graph->inputs[i].name, {&builder});
  }
  Value next = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs[i];
    Arrays items;
    for (const Input& item : input.items) items.push_back(array_for(builder, item, next++));
    const Array array = input.is_sequence  ? frame.make_sequence(items)
                        : input.is_nothing ? Array{&builder}
                                           : array_for(builder, input, next++);
    (input.is_capture ? outer : scope).bind(segment != nullptr ? segment->inputs[i] : input.name, array);
  }
  if (segment != nullptr) bind_segment_constants(scope, subject);
  const Arrays outputs =
      segment != nullptr ? scope.expand(segment->nodes, segment->outputs) : scope.expand(*subject.graph, {}, wanted);
  Imported imported;
  Values results;
  const auto add_tensor = [&](Array tensor, bool is_handed_over) {
    Handover& handover = imported.handovers.emplace_back();
    if (is_handed_over) {
      handover.is_cast = tensor.is_cast;
      if (tensor.unrounded != ir::kNoValue) handover.narrow = tensor.dtype();
      tensor = tensor.exact();
      if (tensor.size() <= kLargestKnownCapture && frame.origin(tensor.value) == Frame::Origin::Constant)
        handover.known = frame.known(tensor.value);
    }
    imported.types.push_back(tensor.type());
    if (!handover.known) results.push_back(tensor.value);
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array& output = outputs[i];
    const bool is_handed_over = segment != nullptr && i < segment->handed_over;
    imported.forms.push_back(output ? kTensor : output.items != nullptr ? length(*output.items) : kNothing);
    if (output) add_tensor(output, is_handed_over);
    for (int64_t item = 0; item < imported.forms.back(); ++item) add_tensor((*output.items)[item], is_handed_over);
  }
  append(results, frame.checks);
  imported.graph = builder.finish(std::move(results));
  imported.checks = std::move(frame.problems);
  return imported;
}

}  // namespace hotforge::onnx
