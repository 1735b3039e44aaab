#pragma once

#include "ir/builder.h"

namespace hotforge::onnx {

using ir::DType;
using ir::Op;
using ir::Value;
using ir::Values;

struct Array;
using Arrays = std::vector<Array>;

/// A value with NumPy's manners: operands broadcast, and axes may count from the end. Every method checks its
/// arguments, so that an expansion needs few checks of its own.
struct Array {
  ir::Builder* builder = nullptr;
  Value value = ir::kNoValue;
  /// Of a narrow float that was computed in f32: what it was before rounding. Conversions start from that, so an f16
  /// model overflows only in its outputs, as on onnxruntime.
  Value unrounded = ir::kNoValue;
  /// It comes straight from a Cast node, so a second one must start from `value`.
  bool is_cast = false;
  /// Above 0 for a weight matrix that was packed at load, which only `matmul` can read.
  int64_t packed_columns = 0;
  /// Set instead of `value` for a sequence. With neither, this is an input that was left out, or an empty optional.
  const Arrays* items = nullptr;

  explicit operator bool() const { return value != ir::kNoValue; }
  const ir::Type& type() const;
  DType dtype() const { return type().dtype; }
  const Dims& dims() const { return type().dims; }
  int64_t rank() const { return type().rank(); }
  int64_t size() const { return type().elements(); }
  /// The non-negative number of an axis.
  int64_t axis(int64_t number) const;
  Dims axes(Dims numbers) const;
  int64_t dim(int64_t number) const { return dims()[axis(number)]; }
  /// The sizes from axis `first` on.
  Dims dims_from(int64_t first) const;
  Array with_rank(int64_t expected) const;

  // New arrays in the same graph.
  Array wrap(Value other) const { return {builder, other}; }
  Array full(const Dims& shape, double number) const { return wrap(builder->splat({dtype(), shape}, number)); }
  Array scalar(double number) const { return full({}, number); }
  Array lowest() const;
  /// 0, 1, ... on the first of `rank` axes, so that it broadcasts along the others.
  Array iota(int64_t count, DType type = DType::I64, int64_t rank = 1) const;
  Array integers(const Dims& list) const { return wrap(builder->indices(list, DType::I64)); }
  /// With the type of this.
  Array numbers(const std::vector<double>& list) const;

  Array to(DType type) const { return type == dtype() ? *this : wrap(builder->convert(exact().value, type)); }
  Array as(DType type) const { return wrap(builder->bitcast(value, type)); }
  /// In f32, if this is a narrower float.
  Array widened() const { return ir::is_narrow_float(dtype()) ? to(DType::F32) : *this; }
  /// The way back, which keeps `unrounded`. Does nothing unless this is f32 and `type` is narrower.
  Array narrowed(DType type) const;
  /// The type of a result: `narrowed` where that applies, and otherwise a conversion.
  Array as_result(DType type) const { return narrowed(type).to(type); }
  Array exact() const { return unrounded != ir::kNoValue ? wrap(unrounded) : *this; }
  Array apply(Op op) const { return wrap(builder->add(op, {value})); }

  Array reshape(const Dims& shape) const { return wrap(builder->reshape(value, shape)); }
  Array flatten() const { return reshape({size()}); }
  Array expand(const Dims& shape) const;
  /// Appends axes of size 1, so that the first axis lines up with axis `first` of `other`.
  Array along(Array other, int64_t first) const;
  Array unsqueeze(int64_t position) const;
  /// Cuts one axis into several, of which one may be -1.
  Array split(int64_t number, Dims parts) const;
  /// Joins `count` axes from `first` on.
  Array merge(int64_t first, int64_t count = 2) const;
  Array repeat(int64_t number, int64_t times) const;
  Array transpose(const Dims& order) const { return wrap(builder->transpose(value, order)); }
  Array move(int64_t from, int64_t to) const { return wrap(builder->move_axis(value, axis(from), axis(to))); }
  Array flip(int64_t number) const { return wrap(builder->reverse(value, {axis(number)})); }
  Array slice(int64_t number, int64_t start, int64_t limit, int64_t step = 1) const;
  /// One position of an axis, without that axis.
  Array at(int64_t number, int64_t position) const;
  /// The same, for a scalar that is known only at run time.
  Array at(int64_t number, Array position) const;
  /// `count` positions from a start that is known only at run time.
  Array slice(int64_t number, Array start, int64_t count) const;
  Array with_row(Array position, Array row) const;
  /// Negative amounts crop.
  Array pad(const Dims& low, const Dims& high, Array fill) const;
  Array pad_axis(int64_t number, int64_t low, int64_t high, Array fill) const;
  Array pad_axis(int64_t number, int64_t low, int64_t high) const { return pad_axis(number, low, high, scalar(0)); }
  /// Gives the windows' positions on the first axes, and the places within a window on the rest.
  Array windows(const Dims& sizes, const Dims& strides, const Dims& dilations) const;

  // Positions out of range are clamped.
  Array take(int64_t number, Array positions) const;
  Array take_along(int64_t number, Array positions) const;
  /// The last axis of `positions` holds coordinates on the first axes of this. Op::Select replaces.
  Array scatter(Array positions, Array updates, Op combiner) const;

  /// Drops the axes.
  Array fold(Op combiner, const Dims& numbers) const { return wrap(builder->fold(combiner, value, axes(numbers))); }
  Array fold_all(Op combiner) const { return fold(combiner, sequence(0, rank())); }
  /// Leaves the axes, with size 1.
  Array reduce(Op combiner, const Dims& numbers) const;
  Array mean(const Dims& numbers) const;
  Array running(Op combiner, int64_t number, bool reverse = false) const;
  /// The first `count` positions of a stable sort along the last axis.
  Array arg_sort(int64_t count, bool descending = false) const;
  /// The first position, or the last, of the greatest or least element. The axis stays, with size 1.
  Array arg_extreme(Op extreme, int64_t number, bool last = false) const;
};

/// An array, or a number that takes the type of the array beside it.
struct Operand {
  Operand(Array given) : array(given) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T given) : number(static_cast<double>(given)) {}

  Array array;
  double number = 0;
};

Dims broadcast_shape(const Dims& a, const Dims& b);
Array binary(Op op, Operand a, Operand b);
Array select(Array test, Operand a, Operand b);

#define HOTFORGE_ARRAY_BINARY(name, op, first, second) \
  inline Array name(Operand a, Operand b) { return binary(Op::op, first, second); }
HOTFORGE_ARRAY_BINARY(operator+, Add, a, b)
HOTFORGE_ARRAY_BINARY(operator-, Sub, a, b)
HOTFORGE_ARRAY_BINARY(operator*, Mul, a, b)
HOTFORGE_ARRAY_BINARY(operator/, Div, a, b)
HOTFORGE_ARRAY_BINARY(operator%, Rem, a, b)
HOTFORGE_ARRAY_BINARY(operator&, And, a, b)
HOTFORGE_ARRAY_BINARY(operator|, Or, a, b)
HOTFORGE_ARRAY_BINARY(operator<<, Shl, a, b)
HOTFORGE_ARRAY_BINARY(operator>>, ShrLogical, a, b)
HOTFORGE_ARRAY_BINARY(eq, Eq, a, b)
HOTFORGE_ARRAY_BINARY(ne, Ne, a, b)
HOTFORGE_ARRAY_BINARY(operator<, Lt, a, b)
HOTFORGE_ARRAY_BINARY(operator<=, Le, a, b)
HOTFORGE_ARRAY_BINARY(operator>, Lt, b, a)
HOTFORGE_ARRAY_BINARY(operator>=, Le, b, a)
HOTFORGE_ARRAY_BINARY(maximum, Max, a, b)
HOTFORGE_ARRAY_BINARY(minimum, Min, a, b)
HOTFORGE_ARRAY_BINARY(pow, Pow, a, b)
#undef HOTFORGE_ARRAY_BINARY

inline Array operator-(Array x) { return x.apply(Op::Neg); }
inline Array operator~(Array x) { return x.apply(Op::Not); }
inline Array abs(Array x) { return x.apply(Op::Abs); }
inline Array sqrt(Array x) { return x.apply(Op::Sqrt); }
inline Array exp(Array x) { return x.apply(Op::Exp); }
inline Array log(Array x) { return x.apply(Op::Log); }
inline Array log1p(Array x) { return x.apply(Op::Log1p); }
inline Array expm1(Array x) { return x.apply(Op::Expm1); }
inline Array tanh(Array x) { return x.apply(Op::Tanh); }
inline Array sigmoid(Array x) { return x.apply(Op::Logistic); }
inline Array floor(Array x) { return x.apply(Op::Floor); }
inline Array is_nan(Array x) { return ne(x, x); }
/// NaN stays, and `high` wins over `low`.
Array clamp(Array x, Operand low, Operand high);

Array concatenate(const Arrays& pieces, int64_t axis);
/// Along a new axis.
Array stack(Arrays pieces, int64_t axis);
/// The first `batch` axes of both match, and come first in the result.
Array dot(Array a, int64_t a_axis, Array b, int64_t b_axis, int64_t batch = 0);
Array matmul(Array a, Array b);

Values values_of(const Arrays& arrays);
Arrays arrays_of(ir::Builder& builder, const Values& values);

using LoopPart = FunctionRef<Arrays(const Arrays&)>;
/// Both parts take the carries and then the fixed arrays, and may use no other array. `test` gives one boolean.
Arrays loop_while(const Arrays& carries, const Arrays& fixed, LoopPart test, LoopPart body);
/// The same, for a body that first takes the number of its trip.
Arrays loop_for(int64_t trips, const Arrays& carries, const Arrays& fixed,
                FunctionRef<Arrays(Array, const Arrays&)> body);

}  // namespace hotforge::onnx
