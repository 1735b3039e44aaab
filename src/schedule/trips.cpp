// Recognises the loops that `fori_loop` and `scan` make: a counter that starts at a constant, goes up by one, and is
// tested against another constant. A GPU then runs the loop without asking the host, and the CPU knows what it costs.
// Arrays that such a loop fills row by row need no first value.

#include "schedule/trips.h"

#include <array>

namespace hotforge::schedule {

using ir::Graph;
using ir::Node;
using ir::Op;

namespace {

constexpr int kLongestIndex = 8;
/// With values this small, no arithmetic on an index wraps.
constexpr int64_t kLargestIndex = 1 << 29;

/// The values on the first trip and on the last, of an integer that changes by a fixed step.
using Ends = std::array<int64_t, 2>;

std::optional<Ends> ends_of(const Graph& body, ir::Value value, ir::Value counter, Ends counted, int depth = 0) {
  const Node& node = body[value];
  if (depth > kLongestIndex || (node.type.dtype != ir::DType::I32 && node.type.dtype != ir::DType::I64))
    return std::nullopt;
  const auto of = [&](ir::Value operand) { return ends_of(body, operand, counter, counted, depth + 1); };
  std::optional<Ends> ends;
  if (value == counter) {
    ends = counted;
  } else if (const std::optional<uint64_t> bits = ir::splat_bits(body, value)) {
    ends = {ir::integer_value(node.type.dtype, *bits), ir::integer_value(node.type.dtype, *bits)};
  } else if (node.op == Op::Convert) {
    ends = of(node.operands[0]);
  } else if (node.op == Op::Add || node.op == Op::Sub) {
    const std::optional<Ends> x = of(node.operands[0]);
    const std::optional<Ends> y = x ? of(node.operands[1]) : x;
    const int64_t sign = node.op == Op::Add ? 1 : -1;
    if (x && y) ends = {(*x)[0] + sign * (*y)[0], (*x)[1] + sign * (*y)[1]};
  } else if (node.op == Op::Select) {
    // JAX wraps an index that is negative.
    const Node& test = body[node.operands[0]];
    if (test.op == Op::Lt && test.operands[0] == node.operands[2] && ir::splat_bits(body, test.operands[1]) == 0)
      ends = of(node.operands[2]);
    if (ends && std::ranges::min(*ends) < 0) return std::nullopt;
  }
  return ends && std::ranges::min(*ends) > -kLargestIndex && std::ranges::max(*ends) < kLargestIndex ? ends
                                                                                                     : std::nullopt;
}

}  // namespace

std::vector<bool> find_filled_carries(const Graph& graph, const Node& loop) {
  std::vector<bool> filled(loop.results().size());
  const int64_t trips = count_trips(graph, loop).value_or(0);
  if (trips < 2) return filled;
  const Graph& test = loop.region(0);
  const Graph& body = loop.region(1);
  const ir::Value counter = test[test.results[0]].operands[0];
  const int64_t first =
      ir::integer_value(test.type(counter).dtype, ir::splat_bits(graph, loop.operands[counter]).value_or(0));
  const std::vector<int32_t> uses = ir::count_uses(body);
  for (ir::Value carry = 0; carry < length(filled); ++carry) {
    const Node& update = body[body.results[carry]];
    if (update.op != Op::DynamicUpdate || update.operands[0] != carry || uses[carry] != 1 ||
        uses[body.results[carry]] != 1)
      continue;
    const Dims& row = body.type(update.operands[1]).dims;
    const int64_t axis = std::ranges::mismatch(row, update.type.dims).in1 - row.begin();
    if (axis == length(row) || update.type.dims[axis] != trips || row[axis] != 1 ||
        product(row) * trips != update.type.elements())
      continue;
    const std::optional<Ends> ends = ends_of(body, update.operands[2 + axis], counter, {first, first + (trips - 1)});
    filled[carry] = ends == Ends{0, trips - 1} || ends == Ends{trips - 1, 0};
  }
  return filled;
}

std::optional<int64_t> count_trips(const Graph& graph, const Node& loop) {
  const Graph& test = loop.region(0);
  const Graph& body = loop.region(1);
  const Node& less = test[test.results[0]];
  if (test.has_effects || less.op != Op::Lt || less.operands[0] >= length(body.results)) return std::nullopt;
  const ir::Value counter = less.operands[0];
  const ir::DType dtype = test.type(counter).dtype;
  const Node& next = body[body.results[counter]];
  if (!ir::is_signed(dtype) || next.op != Op::Add || next.operands[0] != counter ||
      ir::splat_bits(body, next.operands[1]) != 1)
    return std::nullopt;
  const std::optional<uint64_t> first = ir::splat_bits(graph, loop.operands[counter]);
  const std::optional<uint64_t> limit = ir::splat_bits(test, less.operands[1]);
  int64_t trips = 0;
  if (!first || !limit ||
      __builtin_sub_overflow(ir::integer_value(dtype, *limit), ir::integer_value(dtype, *first), &trips))
    return std::nullopt;
  return std::max<int64_t>(trips, 0);
}

}  // namespace hotforge::schedule
