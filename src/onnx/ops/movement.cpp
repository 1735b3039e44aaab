// Ops that make arrays, describe their shapes, or rearrange them by a rule that is fixed at compile time.

#include <cmath>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

Array constant(Context& c) {
  for (const char* name : {"value", "sparse_value"}) {
    if (const Attribute* given = c.find(name)) return c.constant(given->tensor);
  }
  const Array zero = c.scalar(DType::F32, 0);
  if (const Attribute* given = c.find("value_string")) return zero.integers(given->integers).reshape({});
  if (const Attribute* given = c.find("value_strings")) return zero.integers(given->integers);
  if (c.find("value_float") != nullptr) return zero.scalar(c.real("value_float", 0));
  if (const Attribute* given = c.find("value_floats")) return zero.numbers(given->reals);
  if (c.find("value_ints") != nullptr) return zero.integers(c.integers("value_ints"));
  require(c.find("value_int") != nullptr, "it has no value");
  return zero.integers({c.integer("value_int")}).reshape({});
}

Array constant_of_shape(Context& c) {
  const Attribute* value = c.find("value");
  return (value != nullptr ? c.constant(value->tensor) : c.scalar(DType::F32, 0))
      .reshape({})
      .expand(c.known_integers(c[0]));
}

Array range(Context& c) {
  const Array start = c[0].reshape({});
  const Array step = c[2].reshape({});
  // Only the length is specialised for, so that a range from a changing position compiles once.
  const DType exact = ir::is_float(start.dtype()) ? DType::F64 : DType::I64;
  const Array span = c[1].reshape({}).to(exact) - start.to(exact);
  const Array stride = step.to(exact);
  const Array steps =
      exact == DType::F64 ? (span / stride).apply(Op::Ceil) : (span + stride - stride.apply(Op::Sign)) / stride;
  const int64_t count = c.likely_size(select(eq(stride, 0), -1, maximum(steps, 0)).to(DType::I64));
  require(count >= 0, "its step is zero");
  return start + start.iota(count, start.dtype()) * step;
}

Array eye_like(Context& c) {
  const Array x = c[0].with_rank(2);
  return eq(x.iota(x.dim(1)) - x.iota(x.dim(0), DType::I64, 2), c.integer("k", 0)).to(c.dtype("dtype", x.dtype()));
}

Array triangle(Context& c) {
  const Array x = c[0];
  const Array diagonal = x.iota(x.dim(-1)) - x.iota(x.dim(-2), DType::I64, 2);
  const Array k = c.optional(1) ? c[1].reshape({}) : diagonal.scalar(0);
  return select(c.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

/// A position that counts from the end if it is negative, within [low, high].
int64_t wrapped(int64_t position, int64_t size, int64_t low, int64_t high) {
  return std::min(std::max(position < 0 ? position + size : position, low), high);
}

Array shape(Context& c) {
  const int64_t rank = c[0].rank();
  const int64_t start = wrapped(c.integer("start", 0), rank, 0, rank);
  return c[0].integers(sublist(c[0].dims(), start, wrapped(c.integer("end", rank), rank, start, rank)));
}

Array reshape(Context& c) {
  Dims dims = c.known_integers(c[1]);
  for (int64_t axis = 0; axis < length(dims); ++axis) {
    if (dims[axis] == 0 && !c.flag("allowzero")) dims[axis] = c[0].dim(axis);
  }
  if (const int64_t open = index_of(dims, -1); open >= 0) {
    const int64_t rest = product(pick(dims, other_axes(length(dims), {open})));
    require(rest > 0 && c[0].size() % rest == 0, "cannot reshape {} to {}", c[0].type(), dims);
    dims[open] = c[0].size() / rest;
  }
  return c[0].reshape(dims);
}

Array flatten(Context& c) {
  const int64_t given = c.integer("axis", 1);
  const int64_t axis = given == c[0].rank() ? given : c[0].axis(given);
  return c[0].reshape({product(sublist(c[0].dims(), 0, axis)), product(c[0].dims_from(axis))});
}

Array squeeze(Context& c) {
  const Array x = c[0];
  Dims axes = x.axes(c.list("axes", 1).value_or(Dims{}));
  const bool all = axes.empty();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (all && x.dim(axis) == 1) axes.push_back(axis);
    require(x.dim(axis) == 1 || !contains(axes, axis), "axis {} of {} is not of size 1", axis, x.type());
  }
  return x.reshape(pick(x.dims(), other_axes(x.rank(), axes)));
}

Array unsqueeze(Context& c) {
  const Dims axes = c.list("axes", 1).value_or(Dims{});
  const Array ones = c[0].full(Dims(c[0].rank() + length(axes), 1), 0);
  const Dims kept = other_axes(ones.rank(), ones.axes(axes));
  require(length(kept) == c[0].rank(), "the axes {} repeat", axes);
  Dims dims = ones.dims();
  for (size_t i = 0; i < kept.size(); ++i) dims[kept[i]] = c[0].dims()[i];
  return c[0].reshape(dims);
}

Array transpose(Context& c) {
  Dims reversed = sequence(0, c[0].rank());
  std::ranges::reverse(reversed);
  return c[0].transpose(c[0].axes(c.integers("perm", reversed)));
}

Array concat(Context& c) {
  const int64_t axis = c.integer("axis");
  Arrays pieces;
  // Exporters start a cache as an empty array of any shape, which other runtimes accept.
  for (int64_t i = 0; i < length(c.inputs()); ++i) {
    if (c[i].size() > 0) pieces.push_back(c[i]);
  }
  return concatenate(pieces.empty() ? c.inputs() : pieces, axis);
}

Arrays split(Context& c) {
  const int64_t axis = c.integer("axis", 0);
  const int64_t size = c[0].dim(axis);
  Dims sizes = c.list("split", 1).value_or(Dims{});
  const int64_t parts = sizes.empty() ? c.output_count() : 0;
  for (int64_t i = 0; i < parts; ++i)
    sizes.push_back(std::clamp<int64_t>(size - i * ceil_div(size, parts), 0, ceil_div(size, parts)));
  Arrays pieces;
  int64_t start = 0;
  for (const int64_t piece : sizes) {
    require(piece >= 0 && piece <= size - start, "cannot cut {} into {}", size, sizes);
    pieces.push_back(c[0].slice(axis, start, start + piece));
    start += piece;
  }
  require(start == size, "cannot cut {} into {}", size, sizes);
  return pieces;
}

/// The graph is specialised for the length alone, so that a window which moves compiles once.
Array moving_slice(const Context& c, Array x, int64_t axis, Array start, Array end, int64_t step) {
  const int64_t size = x.dim(axis);
  const auto absolute = [&](Array position) { return select(position < 0, position + size, position); };
  Array first = clamp(absolute(start), 0, step > 0 ? size : size - 1);
  Array last = clamp(absolute(end), step > 0 ? 0 : -1, size);
  if (step < 0) {
    const Array is_open = eq(end, end.integers({INT32_MAX, INT64_MAX})).fold_all(Op::Or);
    x = x.flip(axis);
    first = size - 1 - first;
    last = size - 1 - select(is_open, -1, last);
    step = -step;
  }
  const int64_t count = c.likely_size((maximum(last - first, 0) + (step - 1)) / step);
  const int64_t span = count == 0 ? 0 : (count - 1) * step + 1;
  return x.slice(axis, first, span).slice(axis, 0, span, step);
}

Array slice(Context& c) {
  const bool moves = c.optional(1) && c.optional(2) && !c.is_constant(c[1]);
  const Dims starts = moves ? Dims(c[1].size()) : c.list("starts", 1).value_or(Dims{});
  const Dims ends = moves ? Dims(c[2].size()) : c.list("ends", 2).value_or(Dims{});
  const Dims axes = c.list("axes", 3).value_or(sequence(0, length(starts)));
  const Dims steps = c.optional(4) ? c.known_integers(c[4]) : Dims(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "its starts {}, ends {}, axes {} and steps {} differ in length", starts, ends, axes, steps);
  Array x = c[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    require(steps[i] != 0, "a step is zero");
    const int64_t size = x.dim(axes[i]);
    const int64_t step = std::clamp(steps[i], -size - 1, size + 1);
    if (moves) {
      const auto bound = [&](int index) { return c[index].flatten().at(0, static_cast<int64_t>(i)).to(DType::I64); };
      x = moving_slice(c, x, axes[i], bound(1), bound(2), step);
    } else if (step > 0) {
      const int64_t start = wrapped(starts[i], size, 0, size);
      x = x.slice(axes[i], start, wrapped(ends[i], size, start, size), step);
    } else {
      const int64_t start = wrapped(starts[i], size, 0, size - 1);
      // Exporters write an open end as the largest integer in either direction, and onnxruntime reads it so.
      const int64_t end = ends[i] == INT32_MAX || ends[i] == INT64_MAX ? -1 : wrapped(ends[i], size, -1, start);
      x = x.flip(axes[i]).slice(axes[i], size - 1 - start, size - 1 - end, -step);
    }
  }
  return x;
}

Array tile(Context& c) {
  const Dims repeats = c.known_integers(c[1]);
  Array x = c[0].with_rank(length(repeats));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) x = x.unsqueeze(axis).repeat(axis, repeats[axis]).merge(axis);
  }
  return x;
}

/// Pads with elements of the array itself.
Array extend(Array x, int64_t axis, int64_t low, int64_t high, std::string_view mode) {
  x = x.pad_axis(axis, std::min<int64_t>(low, 0), std::min<int64_t>(high, 0));
  const int64_t size = x.dim(axis);
  if (low <= 0 && high <= 0) return x;
  require(size > 0, "cannot extend the empty axis {} of {}", axis, x.type());
  const auto margin = [&](int64_t first, int64_t count) {
    const Array position = x.iota(std::max<int64_t>(count, 0)) + first;
    if (mode == "edge" || size == 1) return x.take(axis, clamp(position, 0, size - 1));
    if (mode == "wrap") return x.take(axis, (position % size + size) % size);
    return x.take(axis, size - 1 - abs(abs(position) % (2 * size - 2) - (size - 1)));
  };
  return concatenate({margin(-low, low), x, margin(size, high)}, axis);
}

Array pad(Context& c) {
  Array x = c[0];
  const Dims amounts = c.list("pads", 1).value_or(Dims{});
  const Dims axes = c.optional(3) ? x.axes(c.known_integers(c[3])) : sequence(0, x.rank());
  require(amounts.size() == 2 * axes.size(), "its pads {} should have {} entries", amounts, 2 * axes.size());
  const std::string_view mode = c.choice("mode", "constant reflect edge wrap");
  Dims low(x.rank(), 0);
  Dims high(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i)
    std::tie(low[axes[i]], high[axes[i]]) = std::pair(amounts[i], amounts[axes.size() + i]);
  if (mode == "constant")
    return x.pad(low, high, c.optional(2) && c[2].size() > 0 ? c[2] : x.scalar(c.real("value", 0)));
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = extend(x, axis, low[axis], high[axis], mode);
  return x;
}

Array center_crop_pad(Context& c) {
  Array x = c[0];
  const Dims sizes = c.known_integers(c[1]);
  const Dims axes = c.integers("axes", sequence(0, x.rank()));
  require(sizes.size() == axes.size(), "it has the sizes {} for the axes {}", sizes, axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = sizes[i] - x.dim(axes[i]);
    x = x.pad_axis(axes[i], growth / 2, growth - growth / 2);
  }
  return x;
}

Array depth_to_space(Context& c) {
  const int64_t block = c.positive("blocksize");
  const Array x = c[0].with_rank(4);
  const Array blocks = c.choice("mode", "DCR CRD") == "DCR"
                           ? x.split(1, {block, block, -1}).transpose({0, 3, 4, 1, 5, 2})
                           : x.split(1, {-1, block, block}).transpose({0, 1, 4, 2, 5, 3});
  return blocks.merge(4).merge(2);
}

Array space_to_depth(Context& c) {
  const int64_t block = c.positive("blocksize");
  const Array blocks = c[0].with_rank(4).split(3, {-1, block}).split(2, {-1, block});
  return blocks.transpose(c.choice("mode", "DCR CRD") == "DCR" ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4})
      .merge(1, 3);
}

constexpr Operator kOperators[] = {
    {"CenterCropPad", "axes", center_crop_pad},
    {"Concat", "axis", concat},
    {"Constant", "value sparse_value value_float value_floats value_int value_ints value_string value_strings",
     constant},
    {"ConstantOfShape", "value", constant_of_shape},
    {"DepthToSpace", "blocksize mode", depth_to_space},
    {"Expand", "", [](Context& c) { return c[0].expand(broadcast_shape(c[0].dims(), c.known_integers(c[1]))); }},
    {"EyeLike", "dtype k", eye_like, Precision::AsGiven},
    {"Flatten", "axis", flatten},
    {"Pad", "mode pads value", pad},
    {"Range", "stash_type", range, Precision::Wide},
    {"Reshape", "allowzero", reshape},
    {"Shape", "start end", shape},
    {"Size", "", [](Context& c) { return c[0].integers({c[0].size()}).reshape({}); }},
    {"Slice", "axes starts ends", slice},
    {"SpaceToDepth", "blocksize mode", space_to_depth},
    {"Split", "axis num_outputs split", split},
    {"Squeeze", "axes", squeeze},
    {"Tile", "", tile},
    {"Transpose", "perm", transpose},
    {"Trilu", "upper", triangle},
    {"Unsqueeze", "axes", unsqueeze},
};

}  // namespace

Operators movement_operators() { return kOperators; }

}  // namespace hotforge::onnx
