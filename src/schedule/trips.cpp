// Recognises the loops that `fori_loop` and `scan` make: a counter that starts at a constant, goes up by one, and is
// tested against another constant. A GPU then runs the loop without asking the host, and the CPU knows what it costs.

#include "schedule/trips.h"

namespace hotforge::schedule {

using ir::Graph;
using ir::Node;
using ir::Op;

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
