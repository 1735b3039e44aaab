#include "import/ragged_dot.h"

#include "ir/expr.h"

namespace hotforge::import {
namespace {

using ir::Builder;
using ir::Expr;
using ir::Op;
using ir::Value;

/// Gives `x` a first axis of groups, each of which keeps its own range of `axis` and is zero elsewhere. The group sizes
/// may differ along the axes of `prefix`.
Value split_into_groups(Builder& b, Value x, int64_t axis, Value group_sizes, Dims prefix) {
  const int64_t last = b.rank(group_sizes) - 1;
  require(last == 0 || last == length(prefix), "{} cannot hold the sizes of the groups", b.type(group_sizes));
  prefix.resize(last);
  for (int64_t& each : prefix) ++each;
  const Dims dims = join({b.dims(group_sizes).back()}, b.dims(x));
  const auto spread = [&](Value bounds) { return Expr{&b, b.broadcast(bounds, dims, join(prefix, {0}))}; };
  const Expr sizes = Expr{&b, group_sizes}.to(ir::DType::I64);
  const Expr ends = sizes.wrap(b.add(Op::Scan, {sizes}, {{last}, {static_cast<int64_t>(Op::Add)}, {0}}));
  const Expr position = sizes.wrap(b.iota({ir::DType::I64, dims}, axis + 1));
  const Expr copies = sizes.wrap(b.broadcast(x, dims, sequence(1, length(dims))));
  return select((position >= spread(ends - sizes)) & (position < spread(ends)), copies, 0);
}

}  // namespace

Value ragged_dot(Site& site) {
  Builder& b = site.builder;
  const auto axes = [&](std::string_view name) { return site.op.find(name) ? site.op.get(name).integers() : Dims{}; };
  Dims batch = axes("lhs_batching_dimensions");
  Dims contracted = axes("lhs_contracting_dimensions");
  const Dims rhs_batch = axes("rhs_batching_dimensions");
  const Dims rhs_contracted = axes("rhs_contracting_dimensions");
  const Dims ragged = axes("lhs_ragged_dimensions");
  const Value lhs = site.operand(0);
  const Value rhs = site.operand(1);
  require(ragged.size() == 1 && ragged[0] >= 0 && ragged[0] < b.rank(lhs), "{} is not one axis of {}", ragged,
          b.type(lhs));
  // Groups of a batch axis change nothing.
  if (contains(batch, ragged[0]))
    return b.add(Op::Dot, {lhs, rhs}, {batch, rhs_batch, contracted, rhs_contracted}, site.result());

  const bool sums_each_group = contains(contracted, ragged[0]);
  const Dims siblings = sums_each_group ? contracted : other_axes(b.rank(lhs), join(batch, contracted));
  const Value groups = split_into_groups(b, lhs, ragged[0], site.operand(2),
                                         join(batch, sublist(siblings, 0, index_of(siblings, ragged[0]))));
  for (Dims* list : {&batch, &contracted}) {
    for (int64_t& axis : *list) ++axis;
  }
  if (sums_each_group) {
    const Value sums = b.add(Op::Dot, {groups, rhs}, {batch, rhs_batch, contracted, rhs_contracted}, site.result());
    return b.move_axis(sums, length(batch), 0);
  }
  return b.add(Op::Dot, {groups, rhs},
               {batch, rhs_batch, join({0}, contracted), join(axes("rhs_group_dimensions"), rhs_contracted)},
               site.result());
}

}  // namespace hotforge::import
