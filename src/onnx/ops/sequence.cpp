// Sequences and optional values. Both exist only while a model is imported: a sequence is a list of arrays whose length
// the graph is specialised for, and an optional is its value or nothing.

#include "onnx/context.h"

namespace hotforge::onnx {
namespace {

constexpr Precision kAny = Precision::AnyValue;
/// Each item is a node of the graph.
constexpr int64_t kMaxItems = 1 << 20;

bool has_value(Array x) { return x || x.items != nullptr; }

Array value_of(Context& c) {
  require(has_value(c.optional(0)), "its input holds no value");
  return c.inputs()[0];
}

Array same_or_nothing(Context& c) {
  Array x = has_value(c.optional(0)) ? c.inputs()[0] : Array{c.scalar(DType::Bool, 0).builder};
  x.is_cast = false;
  return x;
}

/// `last` is the highest position that the op takes.
int64_t position_in(const Context& c, int64_t input, int64_t last) {
  const int64_t size = length(c.sequence(0));
  const int64_t position = c.optional(input) ? c.known_integer(c[input]) : last;
  require(position >= -size && position <= last && (size > 0 || last == 0), "a sequence of {} has no position {}", size,
          position);
  return position < 0 ? position + size : position;
}

Array construct(Context& c) {
  for (int64_t i = 0; i < length(c.inputs()); ++i)
    require(c[i].dtype() == c[0].dtype(), "{} and {} differ in type", c[0].type(), c[i].type());
  return c.make_sequence(c.inputs());
}

Array insert(Context& c) {
  Arrays items = c.sequence(0);
  require(items.empty() || items[0].dtype() == c[1].dtype(), "{} differs in type from the items", c[1].type());
  items.insert(items.begin() + position_in(c, 2, length(items)), c[1]);
  return c.make_sequence(std::move(items));
}

Array erase(Context& c) {
  Arrays items = c.sequence(0);
  items.erase(items.begin() + position_in(c, 1, length(items) - 1));
  return c.make_sequence(std::move(items));
}

Array item_at(Context& c) {
  require(static_cast<bool>(c.optional(1)), "it needs a position");
  return c.sequence(0)[position_in(c, 1, length(c.sequence(0)) - 1)];
}

Array split(Context& c) {
  const Array x = c[0].exact();
  const int64_t axis = x.axis(c.integer("axis", 0));
  const int64_t size = x.dim(axis);
  Dims sizes = c.optional(1) ? c.known_integers(c[1]) : Dims{1};
  if (!c.optional(1) || c[1].rank() == 0) {
    const int64_t each = std::min(sizes[0], std::max<int64_t>(size, 1));
    require(each > 0, "cannot cut pieces of {}", each);
    if (size / each > kMaxItems) unsupported("it would make more than {} items", kMaxItems);
    sizes.assign(size / each, each);
    if (size % each != 0) sizes.push_back(size % each);
  }
  const bool drops_axis = !c.optional(1) && !c.flag("keepdims", true);
  Arrays items;
  int64_t start = 0;
  for (const int64_t piece : sizes) {
    require(piece >= 0 && piece <= size - start, "cannot cut {} into {}", size, sizes);
    items.push_back((drops_axis ? x.at(axis, start) : x.slice(axis, start, start + piece)).narrowed(c[0].dtype()));
    start += piece;
  }
  require(start == size, "cannot cut {} into {}", size, sizes);
  return c.make_sequence(std::move(items));
}

/// The array whose rows these are, in order, as those that a loop appended are. False if there is none.
Array source_of(const Arrays& items) {
  const ir::Builder& b = *items[0].builder;
  Array source;
  for (int64_t i = 0; i < length(items); ++i) {
    if (b[items[i].value].op != Op::Reshape) return {};
    const ir::Node& slice = b[b[items[i].value].operands[0]];
    if (slice.op != Op::Slice) return {};
    if (i == 0) source = items[0].wrap(slice.operands[0]);
    if (slice.operands[0] != source.value || source.dims() != join({length(items)}, items[i].dims()) ||
        slice.type.dims != join({1}, items[i].dims()) || slice.list(ir::slice::kStart)[0] != i)
      return {};
  }
  return source;
}

Array join_items(Context& c) {
  Arrays items = c.sequence(0);
  require(!items.empty(), "there is nothing to join");
  const DType dtype = items[0].dtype();
  const bool widens = std::ranges::any_of(items, [](Array x) { return x.unrounded != ir::kNoValue; });
  for (Array& item : items) item = widens ? item.widened() : item;
  const int64_t axis = c.integer("axis");
  if (const Array rows = source_of(items)) {
    return (c.flag("new_axis") ? rows.move(0, axis) : rows.move(0, items[0].axis(axis)).merge(items[0].axis(axis)))
        .narrowed(dtype);
  }
  return (c.flag("new_axis") ? stack(items, axis) : concatenate(items, axis)).narrowed(dtype);
}

Arrays map_items(Context& c) {
  const Graph& body = c.graph("body");
  const size_t count = c.sequence(0).size();
  std::vector<Arrays> lists(body.outputs.size());
  for (size_t i = 0; i < count; ++i) {
    Arrays arguments;
    for (const Array& input : c.inputs()) {
      require(input.items == nullptr || input.items->size() == count, "its sequences differ in length");
      arguments.push_back(input.items != nullptr ? (*input.items)[i] : input);
    }
    const Arrays results = c.call(body, arguments);
    require(std::ranges::all_of(results, &Array::operator bool), "its body should give tensors");
    c.keep(results);
    for (size_t j = 0; j < results.size(); ++j) lists[j].push_back(results[j]);
  }
  Arrays sequences;
  for (Arrays& items : lists) sequences.push_back(c.make_sequence(std::move(items)));
  return sequences;
}

constexpr Operator kOperators[] = {
    {"ConcatFromSequence", "axis new_axis", join_items, kAny},
    {"Identity", "", same_or_nothing, kAny},
    {"Optional", "type", same_or_nothing, kAny},
    {"OptionalGetElement", "", value_of, kAny},
    {"OptionalHasElement", "", [](Context& c) { return c.scalar(DType::Bool, has_value(c.optional(0)) ? 1 : 0); },
     kAny},
    {"SequenceAt", "", item_at, kAny},
    {"SequenceConstruct", "", construct, kAny},
    {"SequenceEmpty", "dtype", [](Context& c) { return c.make_sequence({}); }, kAny},
    {"SequenceErase", "", erase, kAny},
    {"SequenceInsert", "", insert, kAny},
    {"SequenceLength", "", [](Context& c) { return c.scalar(DType::I64, static_cast<double>(c.sequence(0).size())); },
     kAny},
    {"SequenceMap", "body", map_items, kAny},
    {"SplitToSequence", "axis keepdims", split, Precision::AsGiven},
};

}  // namespace

Operators sequence_operators() { return kOperators; }

}  // namespace hotforge::onnx
