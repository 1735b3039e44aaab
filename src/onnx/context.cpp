#include "onnx/context.h"

#include <bit>
#include <cmath>

#include "onnx/scope.h"
#include "onnx/segment_weights.h"
#include "passes/extract.h"

namespace hotforge::onnx {

Arrays Context::expand_as(std::string_view op, Arrays inputs) const {
  Context other = with_inputs(std::move(inputs));
  const Expansion& expansion = find_operator(op)->expansion;
  return expansion.one != nullptr ? Arrays{expansion.one(other)} : expansion.all(other);
}

const Arrays& Context::sequence(int64_t index) const {
  require(optional(index).items != nullptr, "input {} should be a sequence", index);
  return *inputs_[index].items;
}

Array Context::make_sequence(Arrays items) const { return scope_.frame.make_sequence(std::move(items)); }

Array Context::operator[](int64_t index) const {
  require(static_cast<bool>(optional(index)), "input {} is missing", index);
  return inputs_[index];
}

const Attribute* Context::find(std::string_view name) const {
  const Attribute* found = node_.find(name);
  return found != nullptr ? scope_.resolve(*found) : nullptr;
}

int64_t Context::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  const Attribute* attribute = find(name);
  require(attribute != nullptr ? attribute->integers.size() == 1 : otherwise.has_value(),
          "it needs an integer as its attribute {}", name);
  return attribute != nullptr ? attribute->integers[0] : *otherwise;
}

int64_t Context::positive(std::string_view name, std::optional<int64_t> otherwise) const {
  const int64_t number = integer(name, otherwise);
  require(number > 0 && number <= INT32_MAX, "{} is {}, and should be from 1 to {}", name, number, INT32_MAX);
  return number;
}

double Context::real(std::string_view name, double otherwise) const {
  const Attribute* attribute = find(name);
  require(attribute == nullptr || attribute->reals.size() == 1, "its attribute {} should be a float", name);
  return attribute != nullptr ? attribute->reals[0] : otherwise;
}

Dims Context::integers(std::string_view name, Dims otherwise) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) return otherwise;
  require(attribute->reals.empty() && attribute->texts.empty(), "its attribute {} should hold integers", name);
  return attribute->integers;
}

Array Context::reals(std::string_view name, DType dtype) const {
  const Attribute* attribute = find(name);
  require(attribute == nullptr || (attribute->integers.empty() && attribute->texts.empty()),
          "its attribute {} should hold floats", name);
  return scalar(dtype, 0).numbers(attribute != nullptr ? attribute->reals : std::vector<double>{});
}

Dims Context::sizes(std::string_view name, int64_t count, int64_t least) const {
  Dims list = integers(name);
  if (list.empty()) list.assign(count, least);
  require(length(list) == count, "{} {} should have {} entries", name, list, count);
  for (const int64_t entry : list)
    require(entry >= least && entry <= INT32_MAX, "{} {} should be from {} to {}", name, list, least, INT32_MAX);
  return list;
}

std::string_view Context::choice(std::string_view name, std::string_view options) const {
  const Attribute* attribute = find(name);
  require(attribute == nullptr || attribute->texts.size() == 1, "its attribute {} should be a string", name);
  for (size_t start = 0; start < options.size();) {
    const std::string_view option = options.substr(start, options.find(' ', start) - start);
    if (attribute == nullptr || attribute->texts[0].empty() || attribute->texts[0] == option) return option;
    start += option.size() + 1;
  }
  fail("{} is '{}', and should be one of: {}", name, attribute->texts[0], options);
}

DType Context::dtype(std::string_view name, std::optional<DType> otherwise) const {
  const int64_t number = otherwise ? integer(name, 0) : integer(name);
  if (number == 0 && otherwise) return *otherwise;
  const std::optional<DType> named = dtype_numbered(number);
  if (!named) unsupported("{} is not supported", describe_type(number));
  return *named;
}

const Graph& Context::graph(std::string_view name) const {
  const Attribute* attribute = find(name);
  require(attribute != nullptr && attribute->graph, "it needs a graph as its attribute {}", name);
  return *attribute->graph;
}

Array Context::constant(const Tensor& tensor) const {
  require(tensor.data != nullptr, "its attribute should be a tensor");
  return {&scope_.frame.builder, passes::add_constant(scope_.frame.builder, tensor.type, tensor.data)};
}

Array Context::scalar(DType dtype, double number) const {
  return {&scope_.frame.builder, scope_.frame.builder.splat({dtype, {}}, number)};
}

bool Context::is_constant(Array x) const { return scope_.frame.origin(x.value) < Frame::Origin::Input; }

bool Context::is_model_input(Array x) const {
  return !scope_.frame.is_region() && (*x.builder)[x.value].op == Op::Parameter;
}

Dims Context::known_integers(Array x) const {
  require(x.dtype() <= DType::U64, "{} should hold integers", x.type());
  Dims list;
  const LiteralPointer literal = x.size() > 0 ? scope_.frame.known(x.value) : nullptr;
  for (int64_t i = 0; i < x.size(); ++i) list.push_back(ir::integer_value(x.dtype(), literal->bits(x.dtype(), i)));
  return list;
}

int64_t Context::known_integer(Array x) const {
  require(x.size() == 1, "{} should hold one number", x.type());
  return known_integers(x)[0];
}

int64_t Context::likely_size(Array x) const {
  const std::optional<int64_t> guess = scope_.frame.guess(x.value);
  if (!guess) return known_integer(x);
  check(eq(x, *guess), "a size changes");
  return *guess;
}

int64_t Context::guesses() const { return scope_.frame.import.guesses; }

bool Context::is_in_region() const { return scope_.frame.is_region(); }

std::vector<double> Context::known_reals(Array x) const {
  require(!ir::is_complex(x.dtype()), "{} should hold real numbers", x.type());
  std::vector<double> list;
  const LiteralPointer literal = x.size() > 0 ? scope_.frame.known(x.value) : nullptr;
  for (int64_t i = 0; i < x.size(); ++i) list.push_back(ir::decode(x.dtype(), literal->bits(x.dtype(), i)));
  return list;
}

std::optional<Dims> Context::list(std::string_view name, int64_t index) const {
  if (find(name) != nullptr) return integers(name);
  return optional(index) ? std::optional(known_integers(inputs_[index])) : std::nullopt;
}

void Context::keep(const Arrays& arrays) const {
  for (const Array& array : arrays) list_values(array, scope_.frame.kept);
}

void Context::check(Array holds, std::string_view problem) const {
  const Value all = holds.fold_all(Op::And).value;
  if (holds.size() == 0 || contains(scope_.frame.checks, all)) return;
  scope_.frame.checks.push_back(all);
  scope_.frame.problems.push_back(fmt::format("{}: {}", describe(node_), problem));
}

Array Context::random_bits(const Dims& dims) const {
  Frame& frame = scope_.frame;
  if (frame.is_region()) throw NeedsInlining();
  const Array state{&frame.builder, frame.builder.graph().parameter_count - 1};
  const bool seeded = find("seed") != nullptr;
  // Dropout's seed is an integer, and the others' is a float.
  const double seed = !seeded ? 0 : node_.op == "Dropout" ? static_cast<double>(integer("seed")) : real("seed", 0);
  const Array key = seeded ? state.scalar(std::bit_cast<uint32_t>(static_cast<float>(seed))) : state.at(0, 0);
  const Array counts = state.iota(product(dims), DType::U32);
  if (counts.size() > UINT32_MAX) unsupported("it cannot make {} random numbers at once", counts.size());
  const auto stream = static_cast<double>(frame.import.random_streams++);
  const Values operands = {key.expand(counts.dims()).value, counts.full(counts.dims(), stream).value,
                           state.at(0, 1).expand(counts.dims()).value, counts.value};
  return state.wrap(frame.builder.result(frame.builder.add(Op::Threefry, operands), 0)).reshape(dims);
}

Arrays Context::call(const Graph& graph, const Arrays& arguments) const {
  return Scope(scope_.frame, &scope_, scope_.attributes()).expand(graph, arguments);
}

std::optional<Arrays> Context::repeat_in_session(const Graph& body, const Arrays& operands) const {
  Frame& frame = scope_.frame;
  // A narrow float would be rounded on its way from one trip to the next.
  const auto can_pass = [](Array x) { return x && !ir::is_narrow_float(x.dtype()); };
  if (frame.is_region() || !frame.import.oracle.runs_loops() || !std::ranges::all_of(operands, can_pass))
    return std::nullopt;
  if (frame.import.has_stand_ins) throw NeedsWeights();
  auto loop = std::make_shared<SessionLoop>(SessionLoop{.subject = {.graph = &body}, .place = describe(node_)});
  if (scope_.attributes() != nullptr) loop->subject.attributes = *scope_.attributes();
  loop->operands = values_of(operands);
  for (const std::string& name : node_.captures) {
    const Array outer = scope_.lookup(name);
    if (outer && is_constant(outer) && outer.unrounded == ir::kNoValue) {
      loop->subject.constants.emplace_back(
          name, passes::extract(frame.builder.graph(), {outer.value}, [](Value) { return false; }).graph);
    } else if (can_pass(outer)) {
      loop->captures.push_back(name);
      loop->operands.push_back(outer.value);
    } else {
      return std::nullopt;
    }
  }
  loop->types = frame.builder.graph().types(loop->operands);
  loop->subject.key = digest(loop->subject);
  return frame.repeat(loop);
}

Arrays Context::captures() const {
  Arrays arrays;
  for (const std::string& name : node_.captures) {
    const Array array = scope_.lookup(name);
    if (array.items != nullptr) throw NeedsInlining();
    if (array) arrays.push_back(array.exact());
  }
  return arrays;
}

Arrays Context::call_in_region(ir::Builder& region, const Graph& graph, const Arrays& arguments,
                               const Arrays& captures) const {
  Frame frame(scope_.frame.import, region, &scope_.frame);
  Scope captured(frame, nullptr, nullptr);
  auto parameter = captures.begin();
  for (const std::string& name : node_.captures) {
    const Array outer = scope_.lookup(name);
    captured.bind(name, outer ? parameter->narrowed(outer.dtype()) : Array{&region});
    if (outer) frame.capture(parameter++->value, outer.exact().value);
  }
  Arrays outputs = Scope(frame, &captured, scope_.attributes()).expand(graph, arguments);
  Array holds{&region, region.splat({}, 1)};
  for (const Value check : frame.checks) holds = holds & holds.wrap(check);
  outputs.push_back(holds);
  return outputs;
}

}  // namespace hotforge::onnx
