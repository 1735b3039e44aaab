#include "ir/collectives.h"

#include "ir/expr.h"

namespace hotforge::ir {
namespace {

using Combine = FunctionRef<Value(Value, Value)>;

Dims attribute_of(const Groups& groups) {
  Dims list;
  for (const Dims& group : groups) {
    append(list, group);
    list.push_back(-1);
  }
  return list;
}

int64_t largest_size(const Groups& groups) { return length(std::ranges::max(groups, {}, length<Dims>)); }

void check_axis(const Builder& b, Value x, int64_t axis) {
  require(axis >= 0 && axis < b.rank(x), "{} has no axis {}", b.type(x), axis);
}

DType computed_as(DType dtype) {
  if (is_narrow_integer(dtype)) return is_signed(dtype) ? DType::I8 : DType::U8;
  return is_narrow_float(dtype) ? DType::F32 : dtype;
}

Value combine_rows(Builder& b, Value rows, Combine combine) {
  const Dims dims = sublist(b.dims(rows), 1, b.rank(rows));
  const auto row = [&](int64_t index) { return b.reshape(b.slice_axis(rows, 0, index, index + 1), dims); };
  Value total = row(0);
  for (int64_t index = 1; index < b.dims(rows)[0]; ++index) total = combine(total, row(index));
  return total;
}

Value combine_rows(Builder& b, Value rows, Op combiner) {
  const auto combine = [&](Value x, Value y) { return b.add(combiner, {x, y}); };
  return b.convert(combine_rows(b, b.convert(rows, computed_as(b.dtype(rows))), combine), b.dtype(rows));
}

Value combine_rows(Builder& b, Value rows, const Graph& reducer) {
  const std::vector<Type> scalars(2, {b.dtype(rows), {}});
  require(reducer.parameter_types() == scalars && reducer.types(reducer.results) == sublist(scalars, 0, 1),
          "the region does not combine two values of {}", b.dtype(rows));
  if (const std::optional<Op> combiner = combiner_of(reducer)) return combine_rows(b, rows, *combiner);
  return combine_rows(b, rows, [&](Value x, Value y) { return b.map(reducer, {x, y})[0]; });
}

/// Cuts an axis into a piece for each member, and gives each member its pieces as rows.
Value exchange_pieces(Builder& b, Value x, int64_t axis, const Groups& groups) {
  check_axis(b, x, axis);
  const int64_t members = largest_size(groups);
  Dims dims = b.dims(x);
  require(dims[axis] % members == 0, "axis {} of {} cannot be split among {} devices", axis, b.type(x), members);
  dims[axis] /= members;
  dims.insert(dims.begin() + axis, members);
  const Value rows = b.move_axis(b.reshape(x, dims), axis, 0);
  return members == 1 ? rows : b.add(Op::AllToAll, {rows}, std::vector<Dims>{attribute_of(groups)});
}

Value join_rows(Builder& b, Value rows, int64_t axis) {
  Dims dims = sublist(b.dims(rows), 1, b.rank(rows));
  dims[axis] *= b.dims(rows)[0];
  return b.reshape(b.move_axis(rows, 0, axis), dims);
}

}  // namespace

Groups split_groups(const Dims& attribute) {
  require(!attribute.empty() && attribute.back() == -1, "the groups {} do not end in -1", attribute);
  std::vector<bool> seen(attribute.size() - std::ranges::count(attribute, -1));
  Groups groups(1);
  for (const int64_t device : attribute) {
    const bool valid = device == -1 ? !groups.back().empty() : device >= 0 && device < length(seen) && !seen[device];
    require(valid, "the groups {} do not list each device once", attribute);
    if (device == -1) {
      groups.emplace_back();
    } else {
      seen[device] = true;
      groups.back().push_back(device);
    }
  }
  groups.pop_back();
  return groups;
}

Value all_reduce(Builder& b, Value x, const Groups& groups, Op combiner) {
  if (largest_size(groups) == 1) return x;
  const DType dtype = b.dtype(x);
  if (is_complex(dtype)) {
    if (combiner != Op::Add) return combine_rows(b, all_stack(b, x, groups, false), combiner);
    const Value parts = b.reinterpret(x, {real_type(dtype), join(b.dims(x), {2})});
    return b.reinterpret(all_reduce(b, parts, groups, combiner), b.type(x));
  }
  const std::vector<Dims> lists = {attribute_of(groups), {static_cast<int64_t>(combiner)}};
  return b.convert(b.add(Op::AllReduce, {b.convert(x, computed_as(dtype))}, lists), dtype);
}

Value all_reduce(Builder& b, Value x, const Groups& groups, const Graph& reducer) {
  const std::optional<Op> combiner = combiner_of(reducer);
  return combiner ? all_reduce(b, x, groups, *combiner) : combine_rows(b, all_stack(b, x, groups, false), reducer);
}

Value reduce_scatter(Builder& b, Value x, int64_t axis, const Groups& groups, Op combiner) {
  return combine_rows(b, exchange_pieces(b, x, axis, groups), combiner);
}

Value reduce_scatter(Builder& b, Value x, int64_t axis, const Groups& groups, const Graph& reducer) {
  return combine_rows(b, exchange_pieces(b, x, axis, groups), reducer);
}

Value all_stack(Builder& b, Value x, const Groups& groups, bool inserted) {
  if (largest_size(groups) == 1) return b.reshape(x, join({1}, b.dims(x)));
  return b.add(Op::AllGather, {x}, std::vector<Dims>{attribute_of(groups), {static_cast<int64_t>(inserted)}});
}

Value all_gather(Builder& b, Value x, int64_t axis, const Groups& groups, bool inserted) {
  check_axis(b, x, axis);
  return join_rows(b, all_stack(b, x, groups, inserted), axis);
}

Value all_to_all(Builder& b, Value x, int64_t split_axis, int64_t concat_axis, const Groups& groups) {
  check_axis(b, x, concat_axis);
  return join_rows(b, exchange_pieces(b, x, split_axis, groups), concat_axis);
}

Value permute(Builder& b, Value x, const Dims& sources) {
  if (all_equal(sources, -1)) return b.splat(b.type(x), 0);
  return sources == sequence(0, length(sources)) ? x : b.add(Op::Permute, {x}, std::vector<Dims>{sources});
}

}  // namespace hotforge::ir
