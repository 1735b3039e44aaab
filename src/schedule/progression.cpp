#include "schedule/progression.h"

namespace hotforge::schedule {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Value;
using Found = std::optional<Progression>;

/// JAX takes eight nodes for an index with a stride and an offset. Each may have two operands to follow.
constexpr int kDeepest = 12;
/// Nothing overflows while every element is within this.
constexpr int64_t kLargest = INT32_MAX;

/// Unless an element would wrap around in its type.
Found checked(Progression progression, const ir::Type& type) {
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (type.dims[axis] == 1) progression.steps[axis] = 0;
    if (std::abs(progression.steps[axis]) > kLargest / type.dims[axis]) return std::nullopt;
  }
  const auto [low, high] = progression.extremes(type.dims);
  const auto most = static_cast<int64_t>(std::min<uint64_t>(ir::highest_bits(type.dtype), kLargest));
  return low >= (ir::is_signed(type.dtype) ? -most : 0) && high <= most ? Found(progression) : std::nullopt;
}

/// Of the part of a constant that starts at element `start` and has the shape `dims`.
Found of_constant(const Node& node, const Dims& dims, int64_t start) {
  const Dims strides = row_major_strides(node.type.dims);
  const auto at = [&](int64_t offset) {
    const int64_t number = ir::integer_value(node.type.dtype, node.attributes->literal->bits(node.type.dtype, offset));
    return std::clamp(number, -kLargest - 1, kLargest + 1);
  };
  Progression guess{at(start), {}};
  for (int64_t axis = 0; axis < length(dims); ++axis)
    guess.steps.push_back(dims[axis] > 1 ? at(start + strides[axis]) - guess.first : 0);
  if (!checked(guess, {node.type.dtype, dims})) return std::nullopt;
  for (int64_t element = 0, count = product(dims); element < count; ++element) {
    int64_t offset = start;
    int64_t expected = guess.first;
    for (int64_t axis = length(dims) - 1, rest = element; axis >= 0; rest /= dims[axis--]) {
      offset += rest % dims[axis] * strides[axis];
      expected += rest % dims[axis] * guess.steps[axis];
    }
    if (at(offset) != expected) return std::nullopt;
  }
  return guess;
}

/// For a reshape that merges no axes.
Found reshaped(const Progression& source, const Dims& from, const Dims& to) {
  Progression result{source.first, Dims(to.size(), 0)};
  int64_t target = length(to) - 1;
  for (int64_t axis = length(from) - 1; axis >= 0; --axis) {
    int64_t covered = 1;
    for (; covered < from[axis]; covered *= to[target--]) result.steps[target] = source.steps[axis] * covered;
    if (covered != from[axis]) return std::nullopt;
  }
  return result;
}

Found of_value(const Graph& graph, Value value, int depth);

/// JAX adds the axis's length to a negative index.
Found of_select(const Graph& graph, const Node& select, int depth) {
  const Node& test = graph[select.operands[0]];
  if (test.op != Op::Lt || test.operands[0] != select.operands[2] || ir::splat_bits(graph, test.operands[1]) != 0)
    return std::nullopt;
  const Found plain = of_value(graph, select.operands[2], depth);
  return plain && plain->extremes(select.type.dims).first >= 0 ? plain : std::nullopt;
}

Found of_arithmetic(Op op, Progression x, Progression y) {
  if (op == Op::Mul && all_equal(x.steps, 0)) std::swap(x, y);
  if (op == Op::Mul && !all_equal(y.steps, 0)) return std::nullopt;
  const auto combine = [&](int64_t& own, int64_t other) {
    own = op == Op::Mul ? own * y.first : op == Op::Add ? own + other : own - other;
  };
  combine(x.first, y.first);
  for (size_t axis = 0; axis < x.steps.size(); ++axis) combine(x.steps[axis], y.steps[axis]);
  return x;
}

Found unchecked(const Graph& graph, const Node& node, int depth) {
  const auto operand = [&](int index) { return of_value(graph, node.operands[index], depth); };
  Progression result{0, Dims(node.type.rank(), 0)};
  switch (node.op) {
    case Op::Constant: return of_constant(node, node.type.dims, 0);
    case Op::Iota: result.steps[node.number()] = 1; return result;
    case Op::Convert: return operand(0);
    case Op::Select: return of_select(graph, node, depth);
    case Op::Reshape: {
      const Found source = operand(0);
      return source ? reshaped(*source, graph.type(node.operands[0]).dims, node.type.dims) : source;
    }
    case Op::Broadcast: {
      const Found source = operand(0);
      if (!source) return std::nullopt;
      result.first = source->first;
      for (size_t axis = 0; axis < source->steps.size(); ++axis) result.steps[node.list()[axis]] = source->steps[axis];
      return result;
    }
    case Op::Add:
    case Op::Sub:
    case Op::Mul: {
      const Found x = operand(0);
      const Found y = x ? operand(1) : x;
      return x && y ? of_arithmetic(node.op, *x, *y) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

Found of_value(const Graph& graph, Value value, int depth) {
  const Node& node = graph[value];
  if (depth == kDeepest || !ir::is_integer(node.type.dtype) || node.type.elements() == 0) return std::nullopt;
  const Found found = unchecked(graph, node, depth + 1);
  return found ? checked(*found, node.type) : found;
}

}  // namespace

std::pair<int64_t, int64_t> Progression::extremes(const Dims& dims) const {
  std::pair ends{first, first};
  for (size_t axis = 0; axis < dims.size(); ++axis)
    (steps[axis] < 0 ? ends.first : ends.second) += steps[axis] * (dims[axis] - 1);
  return ends;
}

Found progression_of_indices(const Graph& graph, Value indices, int64_t vector_axis, int64_t component) {
  const Node& node = graph[indices];
  if (vector_axis == node.type.rank() || node.type.dims[vector_axis] == 1) return of_value(graph, indices, 0);
  if (node.op == Op::Concatenate && node.number() == vector_axis &&
      length(node.operands) == node.type.dims[vector_axis]) {
    const auto is_one_wide = [&](Value piece) { return graph.type(piece).dims[vector_axis] == 1; };
    if (std::ranges::all_of(node.operands, is_one_wide)) return of_value(graph, node.operands[component], 0);
  }
  if (node.op != Op::Constant || node.type.elements() == 0) return std::nullopt;
  Dims dims = node.type.dims;
  dims[vector_axis] = 1;
  return of_constant(node, dims, component * row_major_strides(node.type.dims)[vector_axis]);
}

}  // namespace hotforge::schedule
