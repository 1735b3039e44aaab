#include <numeric>

#include "harness/generator.h"

namespace hotforge::tests {

using ir::Expr;
using ir::Value;

Value Generator::transpose(Expr x) {
  const int64_t rank = x.type().rank();
  return one_in(4) ? b_.reverse(x, some_axes(rank)) : b_.transpose(x, shuffled(sequence(0, rank)));
}

Value Generator::reshape(Expr x) {
  Dims dims;
  int64_t rest = x.type().elements();
  for (int64_t axes = below(4); axes > 0; --axes) {
    dims.push_back(std::gcd(rest, 1 + below(48)));
    rest /= dims.back();
  }
  return b_.reshape(x, shuffled(join(dims, {rest})));
}

Value Generator::broadcast(Expr x) {
  const int64_t rank = x.type().rank();
  Dims dims = x.type().dims;
  for (int64_t& size : dims) size = size == 1 && one_in(2) ? 1 + below(5) : size;
  dims.push_back(1 + below(one_in(2) ? 4 : 70));
  Dims order = shuffled(sequence(0, rank + 1));
  if (!one_in(5)) std::sort(order.begin(), order.end() - 1);
  const Expr wide = x.wrap(b_.broadcast(x, pick(dims, inverse_permutation(order)), sublist(order, 0, rank)));
  if (one_in(3)) return wide;
  const DType counter = x.dtype() == DType::Bool || one_in(2) ? DType::I32 : x.dtype();
  return tame(wide + cast(tame(x.wrap(b_.iota(wide.type().with(counter), below(rank + 1)))), x.dtype()));
}

Value Generator::slice(Expr x) {
  Dims start, limit, strides;
  for (const int64_t size : x.type().dims) {
    start.push_back(one_in(2) ? 0 : below(size));
    limit.push_back(one_in(50) ? start.back() : one_in(2) ? size : size - below(size - start.back()));
    strides.push_back(one_in(2) ? 1 : 1 + below(6));
  }
  return b_.slice(x, start, limit, strides);
}

Value Generator::pad(Expr x) {
  Dims low, high, interior;
  for (const int64_t size : x.type().dims) {
    for (Dims* edge : {&low, &high}) edge->push_back(one_in(2) ? 0 : below(5) - std::min<int64_t>(size / 2, 2));
    interior.push_back(one_in(5) ? 1 + below(2) : 0);
  }
  return b_.pad(x, scalar(x.dtype()), low, high, interior);
}

Value Generator::concatenate(Expr x) {
  if (x.type().rank() == 0) return reshape(x);
  const int64_t axis = below(x.type().rank());
  const int64_t size = x.type().dims[axis];
  const int64_t cut = below(size + 1);
  Values pieces = {b_.slice_axis(x, axis, cut, size), b_.slice_axis(x, axis, 0, cut)};
  if (one_in(4)) std::swap(pieces[0], pieces[1]);
  for (int64_t more = one_in(2) ? 0 : below(one_in(10) ? 20 : 5); more > 0; --more) {
    const Value other = like(x.type());
    pieces.push_back(b_.slice_axis(other, axis, 0, std::min(size, 1 + below(size))));
  }
  return b_.concatenate(pieces, axis);
}

/// Of any integer type; inside the limit, a little outside it, or anywhere.
Expr Generator::indices(const Dims& dims, int64_t limit) {
  const DType dtype = one_in(5) ? static_cast<DType>(1 + below(static_cast<int>(DType::U64))) : DType::I32;
  if (one_in(3)) return like({dtype, dims});
  if (product(dims) > 1 && one_in(3)) {
    // A progression, which mostly stays in bounds.
    Expr sum{&b_, b_.splat({DType::I32, dims}, static_cast<double>(below(2)))};
    for (int64_t axis = 0; axis < length(dims); ++axis) {
      const Expr counter = sum.wrap(b_.iota(sum.type(), axis));
      const int64_t step = below(std::min<int64_t>(3, limit / dims[axis]) + 1);
      sum = sum + (one_in(4) ? dims[axis] - 1 - counter : counter) * step;
    }
    return sum.to(dtype);
  }
  const Expr flat{&b_, b_.iota({DType::I32, {product(dims)}}, 0)};
  Expr spread = flat.wrap(b_.reshape(flat * (one_in(2) ? 1 : 7), dims));
  if (!one_in(3)) spread = spread + like(spread.type());
  return spread.apply(Op::Rem, spread.like(static_cast<double>(limit + below(3)))).to(dtype);
}

Value Generator::dynamic(Expr x) {
  Dims sizes;
  Values operands = {x};
  for (const int64_t size : x.type().dims) sizes.push_back(one_in(2) ? size : std::min(size, 1 + below(size)));
  const bool update = one_in(2);
  if (update) operands.push_back(like({x.dtype(), sizes}));
  const DType dtype = indices({}, 1).dtype();
  for (const int64_t size : x.type().dims) operands.push_back(indices({}, size).to(dtype));
  if (!update) return b_.add(Op::DynamicSlice, operands, std::vector<Dims>{sizes});
  const Expr updated = x.wrap(b_.add(Op::DynamicUpdate, operands));
  return one_in(3) ? select(like(x.type().with(DType::Bool)), updated, x) : updated;
}

struct Generator::Indexing {
  std::vector<Dims> lists;  ///< Those of a gather.
  Value indices;
  Dims windows;  ///< The shape of what is gathered or scattered.
};

Generator::Indexing Generator::indexing(const Dims& dims) {
  const int64_t rank = length(dims);
  Dims collapsed, batching, indexed, window, sizes, positions;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const bool is_batch = one_in(5);
    const bool is_indexed = !is_batch && (one_in(3) || (indexed.empty() && axis == rank - 1));
    const bool is_dropped = is_batch || (is_indexed ? !one_in(4) : one_in(10));
    sizes.push_back(is_dropped ? 1 : is_indexed || one_in(5) ? 1 + below(dims[axis]) : dims[axis]);
    if (is_indexed) indexed.push_back(axis);
    (is_batch ? batching : is_dropped ? collapsed : window).push_back(is_dropped ? axis : sizes.back());
  }
  positions = pick(dims, batching);
  for (int64_t more = one_in(5) ? below(3) : 1; more > 0; --more)
    positions.push_back(one_in(3) ? 1 : one_in(10) ? below(3000) : 1 + below(30));
  const Dims order = shuffled(sequence(0, length(positions)));
  Dims index_batch = sublist(inverse_permutation(order), 0, length(batching));
  positions = pick(positions, order);

  Dims index_dims = positions;
  const int64_t vector_axis = one_in(4) ? below(length(positions) + 1) : length(positions);
  if (length(indexed) != 1 || vector_axis < length(positions) || one_in(2))
    index_dims.insert(index_dims.begin() + vector_axis, length(indexed));
  for (int64_t& axis : index_batch) axis += axis >= vector_axis ? 1 : 0;
  const int64_t total = length(window) + length(positions);
  Dims window_axes =
      one_in(2) ? sequence(length(positions), total) : sublist(shuffled(sequence(0, total)), 0, length(window));
  std::sort(window_axes.begin(), window_axes.end());
  const Dims windows =
      pick(join(window, positions), inverse_permutation(join(window_axes, other_axes(total, window_axes))));
  if (!fits(windows) || !fits(index_dims)) return {.indices = ir::kNoValue};
  const Value starts = indices(index_dims, indexed.empty() ? 1 : dims[indexed[0]]);
  return {{window_axes, collapsed, batching, index_batch, shuffled(indexed), {vector_axis}, sizes}, starts, windows};
}

Value Generator::gather(Expr x) {
  if (x.type().elements() == 0) return x;
  const Indexing plan = indexing(x.type().dims);
  return plan.indices == ir::kNoValue ? x : b_.add(Op::Gather, {x, plan.indices}, plan.lists);
}

Value Generator::scatter(Expr x) {
  if (x.type().elements() == 0) return x;
  Indexing plan = indexing(x.type().dims);
  if (plan.indices == ir::kNoValue) return x;
  // Which of two windows that partly overlap comes last is left open.
  const bool may_overwrite = all_equal(pick(plan.lists.back(), plan.lists[ir::indexing::kIndexMap]), 1);
  plan.lists.pop_back();
  Values operands = {x, plan.indices, like({x.dtype(), plan.windows})};
  ir::Region region = combining(x.dtype(), may_overwrite && one_in(3) ? Op::Select : combiner(x.dtype()));
  const bool pair = one_in(8);
  if (pair) {
    operands.insert(operands.begin() + 1, like(x.type().with(DType::I32)));
    operands.push_back(like({DType::I32, plan.windows}));
    const Type value{x.dtype(), {}}, count{DType::I32, {}};
    region = b_.region({value, count, value, count}, [](ir::Builder& inner, const Values& all) {
      return Values{inner.add(Op::Max, {all[0], all[2]}), inner.add(Op::Add, {all[1], all[3]})};
    });
  }
  const Value made = b_.add(Op::Scatter, operands, ir::Attributes{plan.lists, {region}}, {});
  return tame(x.wrap(b_.result(made, pair ? below(2) : 0)));
}

}  // namespace hotforge::tests
