#include "passes/expand.h"

namespace hotforge::passes {
namespace {

/// A running reduction in log n steps, each combining with a shifted copy.
Values scan_by_doubling(Builder& b, Values values, const Values& identities, int64_t axis, bool reverse,
                        FunctionRef<Values(const Values&)> combine) {
  const Dims dims = b.dims(values[0]);
  for (int64_t shift = 1; shift < dims[axis]; shift *= 2) {
    Dims low(dims.size(), 0);
    Dims high(dims.size(), 0);
    low[axis] = reverse ? -shift : shift;
    high[axis] = -low[axis];
    Values shifted;
    for (size_t i = 0; i < values.size(); ++i) shifted.push_back(b.pad(values[i], identities[i], low, high));
    values = combine(reverse ? concat(values, shifted) : concat(shifted, values));
  }
  return values;
}

struct Cumulative {
  int64_t axis;
  bool reverse;
};

/// A window as long as its axis, padded so that it ends, or starts, at each element in turn.
std::optional<Cumulative> match_cumulative(const Node& node, const Dims& dims) {
  using namespace ir::window;
  const Dims& sizes = node.list(kSizes);
  const int64_t axis = std::ranges::max_element(sizes) - sizes.begin();
  if (dims.empty() || dims[axis] < 2 || product(sizes) != dims[axis] || sizes[axis] != dims[axis]) return std::nullopt;
  if (!all_equal(join(node.list(kStrides), node.list(kDilations), node.list(kBaseDilations)), 1)) return std::nullopt;
  for (const bool reverse : {false, true}) {
    Dims padding(2 * dims.size(), 0);
    padding[2 * axis + static_cast<int>(reverse)] = dims[axis] - 1;
    if (padding == node.list(kPadding)) return Cumulative{axis, reverse};
  }
  return std::nullopt;
}

Value pad_for_window(Builder& b, Value x, Value fill, const Dims& padding, const Dims& dilations) {
  Dims low, high, interior;
  for (size_t axis = 0; axis < dilations.size(); ++axis) {
    low.push_back(padding[2 * axis]);
    high.push_back(padding[2 * axis + 1]);
    interior.push_back(dilations[axis] - 1);
  }
  return b.pad(x, fill, low, high, interior);
}

/// Windows that tile their operand: each element looks at the choice of its own window, and nothing is scattered.
Value spread_to_chosen(Builder& b, const Node& node, Value chosen) {
  const Dims& sizes = node.list(ir::select_and_scatter::kSizes);
  const Dims counts = b.dims(chosen);
  Dims split, window_axes, place_axes, covered, rest;
  for (int64_t axis = 0; axis < length(sizes); ++axis) {
    append(split, Dims{counts[axis], sizes[axis]});
    window_axes.push_back(2 * axis);
    place_axes.push_back(2 * axis + 1);
    covered.push_back(counts[axis] * sizes[axis]);
    rest.push_back(node.type.dims[axis] - covered.back());
  }
  const Expr places{&b,
                    b.broadcast(b.reshape(b.iota({b.dtype(chosen), {product(sizes)}}, 0), sizes), split, place_axes)};
  const Expr initial = places.wrap(b.broadcast(node.operands[2], split));
  const Expr combined =
      places.wrap(b.map(node.region(1), {initial, b.broadcast(node.operands[1], split, window_axes)})[0]);
  const Value result = select(eq(places, places.wrap(b.broadcast(chosen, split, window_axes))), combined, initial);
  return b.pad(b.reshape(result, covered), node.operands[2], Dims(sizes.size(), 0), rest);
}

}  // namespace

Value expand_scan(Builder& b, const Node& node) {
  const Expr x{&b, node.operands[0]};
  const DType dtype = x.dtype();
  const auto combiner = static_cast<Op>(node.number(ir::scan::kCombiner));
  const bool wraps = combiner == Op::Add || combiner == Op::Mul;
  if (ir::is_complex(dtype)) return kNoValue;
  if (dtype == DType::Bool || !(wraps || combiner == Op::Max || combiner == Op::Min) ||
      (dtype == DType::U64 && !wraps)) {
    const Value identity = b.identity(combiner, {dtype, {}});
    return scan_by_doubling(b, {x}, {identity}, node.number(ir::scan::kAxis), node.number(ir::scan::kReverse) != 0,
                            [&](const Values& pair) { return Values{b.add(combiner, pair)}; })[0];
  }
  const DType running = ir::is_float(dtype)                                            ? std::max(dtype, DType::F32)
                        : ir::byte_size(dtype) == 8 || (dtype == DType::U32 && !wraps) ? DType::I64
                                                                                       : DType::I32;
  return running == dtype ? kNoValue : b.convert(b.add_like(node, {x.to(running)}, {}), dtype);
}

Value expand_reduce_window(Builder& b, const Node& node) {
  using namespace ir::window;
  const int64_t count = length(node.results());
  Values inputs = sublist(node.operands, 0, count);
  const Values initial = sublist(node.operands, count, 2 * count);
  const int64_t rank = b.rank(inputs[0]);
  if (node.results()[0].elements() == 0) {
    for (int64_t i = 0; i < count; ++i) inputs[i] = b.constant(node.results()[i], nullptr);
    return b.tuple(inputs);
  }
  if (const std::optional<Cumulative> cumulative = match_cumulative(node, b.dims(inputs[0]))) {
    const std::optional<Op> combiner = ir::combiner_of(node.region());
    if (combiner && is_identity(b, initial[0], *combiner)) {
      return b.tuple({b.add(
          Op::Scan, inputs,
          {{cumulative->axis}, {static_cast<int64_t>(*combiner)}, {static_cast<int64_t>(cumulative->reverse)}})});
    }
    const auto combine = [&](const Values& pairs) { return b.map(node.region(), pairs); };
    const Values running = scan_by_doubling(b, inputs, initial, cumulative->axis, cumulative->reverse, combine);
    // The longest window has no padding, so it may not have met the initial value yet.
    Values starts;
    for (const Value start : initial) starts.push_back(b.broadcast(start, b.dims(inputs[0])));
    return b.tuple(combine(concat(starts, running)));
  }
  for (int64_t i = 0; i < count; ++i) {
    inputs[i] =
        b.add(Op::Windows, {pad_for_window(b, inputs[i], initial[i], node.list(kPadding), node.list(kBaseDilations))},
              {node.list(kSizes), node.list(kStrides), node.list(kDilations)});
  }
  return b.add(Op::Reduce, concat(inputs, initial),
               ir::Attributes{{sequence(rank, 2 * rank)}, node.attributes->regions}, {});
}

Value expand_select_and_scatter(Builder& b, const Node& node) {
  using namespace ir::select_and_scatter;
  const Value initial = node.operands[2];
  const int64_t rank = node.type.rank();
  if (b.type(node.operands[1]).elements() == 0) return b.broadcast(initial, node.type.dims);
  const Dims ones(rank, 1);
  const Dims& sizes = node.list(kSizes);
  const auto windows = [&](Value x, Value fill) {
    return b.add(Op::Windows, {pad_for_window(b, x, fill, node.list(kPadding), ones)},
                 {sizes, node.list(kStrides), ones});
  };
  const DType index = node.type.elements() <= INT32_MAX ? DType::I32 : DType::I64;
  const auto numbered = [&](const Dims& dims) { return b.reshape(b.iota({index, {product(dims)}}, 0), dims); };
  const bool tiles = sizes == node.list(kStrides) && all_equal(node.list(kPadding), 0);
  const Value none = b.splat({index, {}}, -1);
  const Value values = windows(node.operands[0], initial);
  const Value positions = tiles ? b.broadcast(numbered(sizes), b.dims(values), sequence(rank, 2 * rank))
                                : windows(numbered(node.type.dims), none);

  // This relies on Reduce visiting a window in order.
  const ir::Region choose =
      b.region(scalar_types(b, {values, none, values, none}), [&](Builder& inner, const Values& all) {
        const auto arg = [&](int i) { return Expr{&inner, all[i]}; };
        const Expr keep =
            (arg(3) < 0) | ((arg(1) >= 0) & arg(0).wrap(inner.inline_call(node.region(0), {all[0], all[2]})[0]));
        return Values{select(keep, arg(0), arg(2)), select(keep, arg(1), arg(3))};
      });
  const Value chosen = b.result(
      b.add(Op::Reduce, {values, positions, initial, none}, ir::Attributes{{sequence(rank, 2 * rank)}, {choose}}, {}),
      1);
  if (tiles) return spread_to_chosen(b, node, chosen);
  const Value scattered = b.add(Op::Scatter, {b.broadcast(initial, {node.type.elements()}), chosen, node.operands[1]},
                                ir::Attributes{{{}, {0}, {}, {}, {0}, {rank}}, {node.attributes->regions[1]}}, {});
  return b.reshape(b.result(scattered, 0), node.type.dims);
}

/// A product with a strided view of the padded input. No patch is ever copied.
Value expand_convolution(Builder& b, const Node& node) {
  using namespace ir::conv;
  if (const Value by_phase = expand_transposed_convolution(b, node); by_phase != kNoValue) return by_phase;
  const Dims& input_order = node.list(kInput);
  const Dims& kernel_order = node.list(kKernel);
  const int64_t rank = length(input_order);
  const int64_t spatial = rank - 2;
  Dims padding(2 * rank, 0), dilations(rank, 1), sizes(rank, 1), strides(rank, 1), spacing(rank, 1), reversed,
      window_axes;
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t axis = input_order[i + 1];
    for (int side = 0; side < 2; ++side) padding[2 * axis + side] = node.list(kPadding)[2 * i + side];
    dilations[axis] = node.list(kLhsDilation)[i];
    sizes[axis] = b.dims(node.operands[1])[kernel_order[i + 1]];
    strides[axis] = node.list(kStrides)[i];
    spacing[axis] = node.list(kRhsDilation)[i];
    window_axes.push_back(rank + axis);
    if (node.list(kReversal)[i] != 0) reversed.push_back(kernel_order[i + 1]);
  }
  const Value padded =
      pad_for_window(b, node.operands[0], b.splat({b.dtype(node.operands[0]), {}}, 0), padding, dilations);
  Value patches = b.transpose(b.add(Op::Windows, {padded}, {sizes, strides, spacing}),
                              join(input_order, window_axes, {rank + input_order[0], rank + input_order.back()}));
  Value kernel = b.transpose(b.reverse(node.operands[1], reversed), kernel_order);

  // patches: [batch groups, batch, positions..., feature groups, features, window...]; kernel: [features, window...,
  // groups, outputs]
  const int64_t batch_groups = node.number(kBatchGroups);
  const int64_t feature_groups = node.number(kFeatureGroups);
  const int64_t groups = batch_groups * feature_groups;
  const Dims dims = b.dims(patches);
  const Dims positions = join({dims[0] / batch_groups}, sublist(dims, 1, rank - 1));
  const Dims depth = sublist(b.dims(kernel), 0, rank - 1);
  const int64_t outputs = b.dims(kernel).back();
  patches = b.reshape(patches, batch_groups > 1 ? join({groups}, positions, depth) : join(positions, {groups}, depth));
  kernel = b.reshape(kernel, join(depth, {groups, outputs / groups}));
  // The sum runs in the kernel's memory order.
  Dims contracted = sequence(0, rank - 1);
  std::ranges::sort(contracted, {}, [&](int64_t axis) { return kernel_order[axis]; });
  const std::vector<Dims> axes = {
      {batch_groups > 1 ? 0 : rank - 1}, {rank - 1}, pick(sequence(rank, 2 * rank - 1), contracted), contracted};
  const Value result = b.add(Op::Dot, {patches, kernel},
                             ir::Attributes{.lists = axes, .allows_tf32 = node.attributes->allows_tf32}, node.type);
  return b.transpose(b.reshape(b.move_axis(result, 0, rank - 1), join(positions, {outputs})),
                     inverse_permutation(node.list(kOutput)));
}

}  // namespace hotforge::passes
