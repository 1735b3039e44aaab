#include <array>
#include <cmath>

#include "passes/expand.h"

namespace hotforge::passes {
namespace {

/// Runs a region of comparisons, logic and selects on (value, position, value, position). Returns nothing if it does
/// anything else, or compares a value with a position; so only the order of its arguments can matter to it.
std::optional<std::array<double, 2>> run_on_order(const Graph& region, std::array<double, 4> arguments) {
  enum class Kind : uint8_t { Value, Position, Truth };
  std::vector<std::pair<Kind, double>> values;
  for (const Node& node : region.nodes) {
    if (node.op == Op::Parameter) {
      values.emplace_back(static_cast<Kind>(node.number() % 2), arguments[node.number()]);
      continue;
    }
    if (node.operands.size() < 2) return std::nullopt;
    const auto [kind, x] = values[node.operands[node.operands.size() - 2]];
    const auto [other_kind, y] = values[node.operands.back()];
    const bool logic = (node.op == Op::And || node.op == Op::Or) && node.type.dtype == DType::Bool;
    if (kind != other_kind || !(logic || ir::is_comparison(node.op) || node.op == Op::Select)) return std::nullopt;
    if (node.op == Op::Select) {
      values.emplace_back(kind, values[node.operands[0]].second != 0 ? x : y);
    } else {
      const std::array truths = {x == y, x != y, x < y, x <= y};
      values.emplace_back(Kind::Truth, logic ? (node.op == Op::And ? x * y : x + y) != 0
                                             : truths[static_cast<int>(node.op) - static_cast<int>(Op::Eq)]);
    }
  }
  if (values[region.results[0]].first != Kind::Value || values[region.results[1]].first != Kind::Position)
    return std::nullopt;
  return std::array{values[region.results[0]].second, values[region.results[1]].second};
}

/// Whether the region keeps the extreme value and its position: NaN wins, and a tie goes to the lower position.
bool keeps_extreme(const Graph& region, Op extreme, bool has_nan) {
  const std::array<double, 3> levels = {0, 1, NAN};
  for (int trial = 0; trial < 18; ++trial) {
    const double x = levels[trial % 3];
    const double y = levels[trial / 3 % 3];
    const double at = trial < 9 ? 0 : 1;
    if (std::isnan(x) ? std::isnan(y) || !has_nan : std::isnan(y) && !has_nan) continue;
    const bool first = std::isnan(x) || (x == y ? at == 0 : extreme == Op::Max ? x > y : x < y);
    const auto got = run_on_order(region, {x, at, y, 1 - at});
    if (!got || (*got)[1] != (first ? at : 1 - at) ||
        !((*got)[0] == (first ? x : y) || (std::isnan((*got)[0]) && std::isnan(first ? x : y))))
      return false;
  }
  return true;
}

/// Two plain folds, which vectorise and split over threads: the extreme, and then the first position that holds it.
Value expand_arg_extreme(Builder& b, const Node& node) {
  const Expr x{&b, node.operands[0]};
  const Expr positions = x.wrap(node.operands[1]);
  const Node& source = b[positions].op == Op::Broadcast ? b[b[positions].operands[0]] : b[positions];
  if (source.op != Op::Iota || !ir::is_integer(positions.dtype()) || ir::is_complex(x.dtype()) ||
      ir::splat_bits(b.graph(), node.operands[3]) != 0 ||
      static_cast<uint64_t>(source.type.dims[source.number()] - 1) > ir::highest_bits(positions.dtype())) {
    return kNoValue;
  }
  for (const Op extreme : {Op::Max, Op::Min}) {
    if (!is_identity(b, node.operands[2], extreme) || !keeps_extreme(node.region(), extreme, ir::is_float(x.dtype())))
      continue;
    const Value best = b.fold(extreme, x, node.list());
    const Expr hit =
        eq(x, x.wrap(b.broadcast(best, x.type().dims, other_axes(x.type().rank(), node.list())))) | is_nan(x);
    return b.tuple(
        {best, b.fold(Op::Min, select(hit, positions, positions.like_bits(ir::highest_bits(positions.dtype()))),
                      node.list())});
  }
  return kNoValue;
}

}  // namespace

bool is_identity(const Builder& b, Value value, Op combiner) {
  const DType dtype = b.dtype(value);
  if (!ir::is_complex(dtype)) return ir::splat_bits(b.graph(), value) == ir::identity_bits(combiner, dtype);
  const Node& node = b[value];
  return combiner == Op::Add && node.op == Op::Constant &&
         node.attributes->literal->bits(ir::real_type(dtype), 0) == 0 &&
         node.attributes->literal->bits(ir::real_type(dtype), 1) == 0;
}

Value expand_reduce(Builder& b, const Node& node) {
  const int64_t count = length(node.results());
  const Dims& dims = node.results()[0].dims;
  if (b.type(node.operands[0]).elements() == 0) {
    Values initial = sublist(node.operands, count, 2 * count);
    for (Value& value : initial) value = b.broadcast(value, dims);
    return b.tuple(initial);
  }
  if (count == 2) return expand_arg_extreme(b, node);
  const std::optional<Op> combiner = ir::combiner_of(node.region());
  if (!combiner || (ir::is_complex(node.results()[0].dtype) && combiner != Op::Add)) return kNoValue;
  const Value total = b.fold(*combiner, node.operands[0], node.list());
  return b.tuple({is_identity(b, node.operands[1], *combiner)
                      ? total
                      : b.add(*combiner, {b.broadcast(node.operands[1], dims), total})});
}

}  // namespace hotforge::passes
