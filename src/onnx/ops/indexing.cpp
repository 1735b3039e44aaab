// Ops that read, write or choose elements at positions that depend on data.

#include <cstring>

#include "onnx/host_routine.h"
#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

Array gather(Context& c) {
  const int64_t axis = c[0].axis(c.integer("axis", 0));
  const int64_t size = c[0].dim(axis);
  if (c[1].size() != 1 || !c.is_constant(c[1])) return c[0].take(axis, checked_positions(c, c[1], size));
  const int64_t position = c.known_integer(c[1]);
  require(position >= -size && position < size, "the index {} is outside axis {} of {}", position, axis, c[0].type());
  const int64_t start = position < 0 ? position + size : position;
  return c[0].slice(axis, start, start + 1).split(axis, c[1].dims());
}

/// The part of `x` that `positions` spans on the other axes.
Array spanned(Array x, Array positions, int64_t axis) {
  for (const int64_t other : other_axes(x.rank(), {x.axis(axis)})) x = x.slice(other, 0, positions.dim(other));
  return x;
}

Array gather_elements(Context& c) {
  const int64_t axis = c.integer("axis", 0);
  return spanned(c[0], c[1], axis).take_along(axis, checked_positions(c, c[1], c[0].dim(axis)));
}

/// For coordinates on the axes of `x` from `first` on.
Array checked_coordinates(const Context& c, Array coordinates, Array x, int64_t first) {
  require(coordinates.dim(-1) <= x.rank() - first, "{} holds more coordinates than {} has axes", coordinates.type(),
          x.type());
  const Array sizes = x.integers(sublist(x.dims(), first, first + coordinates.dim(-1)));
  coordinates = coordinates.to(DType::I64);
  c.check((coordinates >= -sizes) & (coordinates < sizes), fmt::format("an index is outside {}", x.type()));
  return select(coordinates < 0, coordinates + sizes, coordinates);
}

Array gather_nd(Context& c) {
  const Array x = c[0];
  const int64_t batch = x.axis(c.integer("batch_dims", 0));
  const Array coordinates = checked_coordinates(c, c[1], x, batch);
  const int64_t outer = coordinates.rank() - 1;
  const int64_t end = batch + coordinates.dim(-1);
  if (x.size() == 0) return x.full(join(sublist(coordinates.dims(), 0, outer), x.dims_from(end)), 0);
  return x.wrap(x.builder->add(Op::Gather, {x.value, coordinates.value},
                               {sequence(outer, outer + x.rank() - end),
                                sequence(batch, end),
                                sequence(0, batch),
                                sequence(0, batch),
                                sequence(batch, end),
                                {outer},
                                join(Dims(end, 1), x.dims_from(end))}));
}

Array scatter(const Context& c, Array x, Array coordinates, Array updates) {
  const std::string_view how = c.choice("reduction", "none add mul max min mean");
  if (how != "mean") {
    const Op combiner = how == "add"   ? Op::Add
                        : how == "mul" ? Op::Mul
                        : how == "max" ? Op::Max
                        : how == "min" ? Op::Min
                                       : Op::Select;
    return x.scatter(coordinates, updates, combiner);
  }
  const DType wide = ir::is_float(x.dtype()) ? DType::F64 : ir::is_signed(x.dtype()) ? DType::I64 : DType::U64;
  const Array one = c.scalar(wide, 1);
  const Array counts = one.expand(x.dims()).scatter(coordinates, one.expand(updates.dims()), Op::Add);
  const auto total = [&](Array own, Array more) { return own.scatter(coordinates, more, Op::Add); };
  if (wide == DType::F64) return (total(x.to(wide), updates.to(wide)) / counts).to(x.dtype());
  // The halves of the integers are summed apart, so that nothing overflows.
  const auto high = [&](Array a) {
    return binary(wide == DType::I64 ? Op::ShrArithmetic : Op::ShrLogical, a.to(wide), 32);
  };
  const auto low = [&](Array a) { return a.to(wide) & UINT32_MAX; };
  const Array upper = total(high(x), high(updates));
  const Array rest = (upper % counts + counts) % counts;
  return ((((upper - rest) / counts) << 32) + ((rest << 32) + total(low(x), low(updates))) / counts).to(x.dtype());
}

Array scatter_elements(Context& c) {
  const Array x = c[0];
  const int64_t axis = x.axis(c.integer("axis", 0));
  const Array given = checked_positions(c, c[1].with_rank(x.rank()), x.dim(axis)).to(DType::I64);
  require(c[2].dims() == given.dims(), "the updates {} do not match the indices {}", c[2].type(), c[1].type());
  spanned(x, given, axis);
  const Dims strides = row_major_strides(x.dims());
  Array flat = given * strides[axis];
  for (const int64_t other : other_axes(x.rank(), {axis}))
    flat = flat + x.iota(given.dim(other)).along(x, other) * strides[other];
  return scatter(c, x.flatten(), flat.unsqueeze(-1), c[2]).reshape(x.dims());
}

Array tensor_scatter(Context& c) {
  const Array cache = c[0];
  const int64_t axis = cache.axis(c.integer("axis", -2));
  require(axis > 0, "the sequence cannot be on the batch axis");
  const int64_t size = cache.dim(axis);
  const Array update = c[1].move(axis, 1);
  Array positions = cache.iota(update.dim(1)).expand({cache.dim(0), update.dim(1)});
  if (c.optional(2)) positions = positions + c[2].reshape({cache.dim(0), 1});
  if (c.choice("mode", "linear circular") == "circular") positions = positions % size;
  const Array examples = cache.iota(cache.dim(0), DType::I64, 2).expand(positions.dims());
  const Array coordinates = stack({examples, checked_positions(c, positions, size)}, -1);
  return cache.move(axis, 1).scatter(coordinates, update, Op::Select).move(1, axis);
}

Array one_hot(Context& c) {
  const int64_t depth = c.known_integer(c[1].to(DType::I64));
  const int64_t axis = c.integer("axis", -1);
  Array positions = c[0].to(DType::I64).unsqueeze(axis);
  if (c.opset() >= 11) positions = select(positions < 0, positions + depth, positions);
  const Array values = c[2].widened().reshape({2});
  return select(eq(positions, positions.iota(depth).along(positions, axis)), values.at(0, 1), values.at(0, 0))
      .narrowed(c[2].dtype());
}

Array reverse_sequence(Context& c) {
  const Array x = c[0];
  const int64_t time = c.integer("time_axis", 0);
  const Array lengths = c[1].with_rank(1).along(x, c.integer("batch_axis", 1));
  c.check((lengths >= 0) & (lengths <= x.dim(time)), "a length is longer than the sequence, or negative");
  const Array steps = x.iota(x.dim(time)).along(x, time);
  return x.take_along(time, select(steps < lengths, lengths - 1 - steps, steps).expand(x.dims()));
}

Arrays top_k(Context& c) {
  const int64_t axis = c.integer("axis", -1);
  const Array rows = c[0].move(axis, -1);
  const Array order = rows.arg_sort(c.optional(1) ? c.known_integer(c[1]) : c.integer("k"), c.flag("largest", true));
  return {rows.take_along(-1, order).move(-1, axis), order.to(DType::I64).move(-1, axis)};
}

/// A row of coordinates for each axis.
Array unravel(Array positions, const Dims& dims) {
  const Array strides = positions.integers(row_major_strides(dims)).unsqueeze(1);
  return positions / strides % positions.integers(dims).unsqueeze(1);
}

Array compress(Context& c) {
  const Array x = c.find("axis") != nullptr ? c[0] : c[0].flatten();
  const int64_t axis = c.integer("axis", 0);
  return x.take(axis, true_positions(c, c[1].with_rank(1).slice(0, 0, std::min(c[1].size(), x.dim(axis)))));
}

Arrays unique(Context& c) {
  const Array x = c.find("axis") != nullptr ? c[0] : c[0].flatten();
  const int64_t axis = c.integer("axis", 0);
  const int64_t count = x.dim(axis);
  const Array rows = x.move(axis, 0).merge(1, x.rank() - 1);
  // Stable sorts, from the least significant column to the most.
  const Array order = loop_for(rows.dim(1), {x.iota(count)}, {rows.flip(1)}, [&](Array column, const Arrays& all) {
    return Arrays{all[0].take(0, all[1].at(1, column).take(0, all[0]).arg_sort(count))};
  })[0];
  const Array sorted = rows.take(0, order);
  const Array previous = sorted.pad_axis(0, 1, -1);
  const Array differs = ne(sorted, previous) & ~(is_nan(sorted) & is_nan(previous));
  const Array is_first = differs.fold(Op::Or, {1}) | eq(x.iota(count), 0);
  c.keep({order});
  const Array starts = true_positions(c, is_first);
  Array firsts = order.take(0, starts);
  Array counts = starts.pad_axis(0, -1, 1, starts.scalar(static_cast<double>(count))) - starts;
  Array inverse = (is_first.to(DType::I64).running(Op::Add, 0) - 1).take(0, order.arg_sort(count));
  if (!c.flag("sorted", true)) {
    const Array by_position = firsts.arg_sort(firsts.size());
    firsts = firsts.take(0, by_position);
    counts = counts.take(0, by_position);
    inverse = by_position.arg_sort(firsts.size()).take(0, inverse).to(DType::I64);
  }
  return {x.take(axis, firsts), firsts, inverse, counts};
}

/// Takes a list of booleans. Gives the positions of the true ones, followed by zeros, and their number.
const HostRoutine kCompact(
    "compact",
    [](const Types& types) {
      require(types.size() == 3 && types[0].dtype == DType::Bool && types[0].rank() == 1 &&
                  types[1] == types[0].with(DType::I32) && types[2] == ir::Type{DType::I64, {}} &&
                  types[0].elements() <= INT32_MAX,
              "it takes a list of booleans, and gives int32 positions and an int64 count");
      return HostWork{1, static_cast<double>(types[0].elements())};
    },
    [](const HostCall& call) {
      const uint8_t* flags = call.data<uint8_t>(0);
      int32_t* positions = call.data<int32_t>(1);
      const int64_t size = call.types[0].elements();
      int64_t count = 0;
      for (int64_t start = 0; start < size; start += sizeof(uint64_t)) {
        const int64_t end = std::min<int64_t>(start + sizeof(uint64_t), size);
        uint64_t any = 1;
        if (end - start == sizeof(any)) std::memcpy(&any, flags + start, sizeof(any));
        for (int64_t i = start; i < end && any != 0; ++i) {
          positions[count] = static_cast<int32_t>(i);
          count += static_cast<int64_t>(flags[i] != 0);
        }
      }
      std::fill(positions + count, positions + size, 0);
      *call.data<int64_t>(2) = count;
    });

constexpr Operator kOperators[] = {
    {"Compress", "axis", compress},
    {"Gather", "axis", gather},
    {"GatherElements", "axis", gather_elements},
    {"GatherND", "batch_dims", gather_nd},
    {"NonZero", "", [](Context& c) { return unravel(true_positions(c, ne(c[0], 0)), c[0].dims()); }},
    {"OneHot", "axis", one_hot, Precision::AsGiven},
    {"ReverseSequence", "batch_axis time_axis", reverse_sequence},
    {"Scatter", "axis", scatter_elements},
    {"ScatterElements", "axis reduction", scatter_elements, Precision::Wide},
    {"ScatterND", "reduction", [](Context& c) { return scatter(c, c[0], checked_coordinates(c, c[1], c[0], 0), c[2]); },
     Precision::Wide},
    {"TensorScatter", "axis mode", tensor_scatter},
    {"TopK", "axis k largest sorted", top_k},
    {"Unique", "axis sorted", unique, Precision::AsGiven},
};

}  // namespace

Array checked_positions(const Context& c, Array positions, int64_t size) {
  require(ir::is_integer(positions.dtype()), "{} cannot hold indices", positions.type());
  positions = positions.to(DType::I64);
  c.check((positions >= -size) & (positions < size), fmt::format("an index is outside [{}, {}]", -size, size - 1));
  return select(positions < 0, positions + size, positions);
}

Array true_positions(const Context& c, Array mask) {
  if (mask.size() == 0) return mask.integers({});
  if (mask.size() > INT32_MAX) unsupported("it cannot choose among {} elements", mask.size());
  const Arrays found = kCompact({mask.flatten().to(DType::Bool)}, {{DType::I32, {mask.size()}}, {DType::I64, {}}});
  c.keep(found);
  return found[0].slice(0, 0, c.known_integer(found[1])).to(DType::I64);
}

Operators indexing_operators() { return kOperators; }

}  // namespace hotforge::onnx
