#include "onnx/array.h"

#include <cstring>

namespace hotforge::onnx {
namespace {

Array array_of(const Operand& x, const Operand& other) { return x.array ? x.array : other.array.scalar(x.number); }

Dims with_entry(Dims list, int64_t position, int64_t entry) {
  list[position] = entry;
  return list;
}

Dims without(const Dims& dims, int64_t axis) { return pick(dims, other_axes(length(dims), {axis})); }

/// `b` is [panel, depth, column in the panel].
Array packed_matmul(Array a, Array b) {
  require(a.dtype() == b.dtype() && a.dim(-1) == b.dim(1), "cannot multiply {} by {}", a.type(),
          ir::Type{b.dtype(), {b.dim(1), b.packed_columns}});
  const ir::Type type{a.dtype(), with_entry(a.dims(), a.rank() - 1, b.packed_columns)};
  if (a.size() == 0) return a.full(type.dims, 0);
  return a.wrap(a.builder->add(Op::PackedDot, {a.value, b.value}, {Dims{}, Dims{a.rank() - 1}}, type));
}

}  // namespace

const ir::Type& Array::type() const {
  if (value == ir::kNoValue)
    fail("{}", items != nullptr ? "a sequence stands where a tensor is needed" : "a value that is needed was left out");
  return builder->type(value);
}

int64_t Array::axis(int64_t number) const {
  require(number >= -rank() && number < rank(), "{} has no axis {}", type(), number);
  return number < 0 ? number + rank() : number;
}

Dims Array::axes(Dims numbers) const {
  for (int64_t& number : numbers) number = axis(number);
  return numbers;
}

Dims Array::dims_from(int64_t first) const {
  require(first >= 0 && first <= rank(), "{} should have at least {} axes", type(), first);
  return sublist(dims(), first, rank());
}

Array Array::with_rank(int64_t expected) const {
  require(rank() == expected, "{} should have {} axes", type(), expected);
  return *this;
}

Array Array::lowest() const { return wrap(builder->identity(Op::Max, {dtype(), {}})); }

Array Array::iota(int64_t count, DType type, int64_t rank) const {
  return wrap(builder->iota({type, with_entry(Dims(rank, 1), 0, count)}, 0));
}

Array Array::numbers(const std::vector<double>& list) const {
  require(!ir::is_complex(dtype()), "does not take {}", dtype());
  const int64_t bytes = ir::byte_size(dtype());
  std::string data(list.size() * bytes, 0);
  for (size_t i = 0; i < list.size(); ++i) {
    const uint64_t bits = ir::encode(dtype(), list[i]);
    std::memcpy(&data[i * bytes], &bits, bytes);
  }
  return wrap(builder->constant({dtype(), {length(list)}}, data.data()));
}

Array Array::narrowed(DType type) const {
  return dtype() == DType::F32 && ir::is_narrow_float(type) ? Array{builder, to(type).value, value} : *this;
}

Array Array::expand(const Dims& shape) const {
  require(rank() <= length(shape), "cannot broadcast {} to {}", type(), shape);
  return wrap(builder->broadcast(value, shape, sequence(length(shape) - rank(), length(shape))));
}

Array Array::along(Array other, int64_t first) const {
  const int64_t trailing = other.rank() - other.axis(first) - rank();
  require(trailing >= 0, "{} does not line up with axis {} of {}", type(), first, other.type());
  return reshape(join(dims(), Dims(trailing, 1)));
}

Array Array::unsqueeze(int64_t position) const {
  require(position >= -rank() - 1 && position <= rank(), "cannot add an axis {} to {}", position, type());
  Dims shape = dims();
  shape.insert(shape.begin() + (position < 0 ? position + rank() + 1 : position), 1);
  return reshape(shape);
}

Array Array::split(int64_t number, Dims parts) const {
  if (const int64_t open = index_of(parts, -1); open >= 0) {
    const int64_t rest = product(without(parts, open));
    require(rest > 0 && dim(number) % rest == 0, "axis {} of {} is not a multiple of {}", number, type(), rest);
    parts[open] = dim(number) / rest;
  }
  return reshape(join(sublist(dims(), 0, axis(number)), parts, dims_from(axis(number) + 1)));
}

Array Array::merge(int64_t first, int64_t count) const {
  if (first < 0) first = axis(first);
  const Dims after = dims_from(first + count);
  return reshape(join(sublist(dims(), 0, first), {product(sublist(dims(), first, first + count))}, after));
}

Array Array::repeat(int64_t number, int64_t times) const {
  if (times == 1) return *this;
  const Array spaced = unsqueeze(axis(number) + 1);
  return spaced.expand(with_entry(spaced.dims(), axis(number) + 1, times)).merge(axis(number));
}

Array Array::slice(int64_t number, int64_t start, int64_t limit, int64_t step) const {
  const int64_t cut = axis(number);
  return wrap(builder->slice(value, with_entry(Dims(rank(), 0), cut, start), with_entry(dims(), cut, limit),
                             with_entry(Dims(rank(), 1), cut, step)));
}

Array Array::at(int64_t number, int64_t position) const {
  return slice(number, position, position + 1).reshape(without(dims(), axis(number)));
}

Array Array::at(int64_t number, Array position) const {
  return slice(number, position, 1).reshape(without(dims(), axis(number)));
}

Array Array::slice(int64_t number, Array start, int64_t count) const {
  const Dims shape = with_entry(dims(), axis(number), count);
  if (size() == 0 || count == 0) return full(shape, 0);
  Values operands(rank() + 1, start.scalar(0).value);
  operands[0] = value;
  operands[axis(number) + 1] = start.value;
  return wrap(builder->add(Op::DynamicSlice, operands, std::vector{shape}));
}

Array Array::with_row(Array position, Array row) const {
  if (size() == 0) return *this;
  Values operands = {value, row.reshape(with_entry(dims(), axis(0), 1)).value, position.value};
  operands.resize(rank() + 2, position.scalar(0).value);
  return wrap(builder->add(Op::DynamicUpdate, operands));
}

Array Array::pad(const Dims& low, const Dims& high, Array fill) const {
  return wrap(builder->pad(value, fill.reshape({}).value, low, high));
}

Array Array::pad_axis(int64_t number, int64_t low, int64_t high, Array fill) const {
  const Dims zeros(rank(), 0);
  return pad(with_entry(zeros, axis(number), low), with_entry(zeros, axis(number), high), fill);
}

Array Array::windows(const Dims& sizes, const Dims& strides, const Dims& dilations) const {
  return wrap(builder->add(Op::Windows, {value}, {sizes, strides, dilations}));
}

Array Array::take(int64_t number, Array positions) const {
  const int64_t cut = axis(number);
  const Dims shape = join(sublist(dims(), 0, cut), positions.dims(), dims_from(cut + 1));
  if (size() == 0) return full(shape, 0);
  const Dims kept = join(sequence(0, cut), sequence(cut + positions.rank(), length(shape)));
  return wrap(builder->add(Op::Gather, {value, positions.value},
                           {kept, {cut}, {}, {}, {cut}, {positions.rank()}, with_entry(dims(), cut, 1)}));
}

Array Array::take_along(int64_t number, Array positions) const {
  if (size() == 0) return full(positions.dims(), 0);
  return wrap(builder->take_along_axis(value, positions.with_rank(rank()).value, axis(number)));
}

Array Array::scatter(Array positions, Array updates, Op combiner) const {
  require(positions.dim(-1) <= rank(), "{} holds more coordinates than {} has axes", positions.type(), type());
  const Dims indexed = sequence(0, positions.dim(-1));
  const ir::Type element{dtype(), {}};
  const ir::Region combine = builder->region({element, element}, [&](ir::Builder& inner, const Values& pair) {
    return Values{combiner == Op::Select ? pair[1] : inner.add(combiner, pair)};
  });
  const ir::Attributes attributes{
      {sequence(positions.rank() - 1, updates.rank()), indexed, {}, {}, indexed, {positions.rank() - 1}}, {combine}};
  return wrap(builder->result(builder->add(Op::Scatter, {value, positions.value, updates.value}, attributes, {}), 0));
}

Array Array::reduce(Op combiner, const Dims& numbers) const {
  Dims shape = dims();
  for (const int64_t number : numbers) shape[axis(number)] = 1;
  return fold(combiner, numbers).reshape(shape);
}

Array Array::mean(const Dims& numbers) const { return reduce(Op::Add, numbers) / product(pick(dims(), axes(numbers))); }

Array Array::running(Op combiner, int64_t number, bool reverse) const {
  return wrap(builder->add(Op::Scan, {value},
                           {{axis(number)}, {static_cast<int64_t>(combiner)}, {static_cast<int64_t>(reverse)}}));
}

Array Array::arg_sort(int64_t count, bool descending) const {
  // The two zeros compare equal.
  Array key = (ir::is_float(dtype()) ? select(eq(*this, 0), 0, *this) : *this).apply(Op::OrderKey);
  key = (descending ? ~key : key).to(std::max(key.dtype(), DType::U32));
  return wrap(builder->add(Op::ArgSort, {key.value}, std::vector<Dims>{{count}}));
}

Array Array::arg_extreme(Op extreme, int64_t number, bool last) const {
  const int64_t count = dim(number);
  const Array hit = eq(*this, reduce(extreme, {number})) | is_nan(*this);
  const Array positions = iota(count, count <= INT32_MAX ? DType::I32 : DType::I64).along(*this, number);
  return select(hit, positions, last ? 0 : count).reduce(last ? Op::Max : Op::Min, {number});
}

Dims broadcast_shape(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Dims shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    require(size == b[i] || size == 1 || b[i] == 1, "the shapes {} and {} do not broadcast", a, b);
    if (size == 1) size = b[i];
  }
  return shape;
}

Array binary(Op op, Operand a, Operand b) {
  const Array x = array_of(a, b);
  const Array y = array_of(b, a);
  require(x.dtype() == y.dtype(), "{} and {} differ in type", x.type(), y.type());
  const Dims shape = broadcast_shape(x.dims(), y.dims());
  return x.wrap(x.builder->add(op, {x.expand(shape).value, y.expand(shape).value}));
}

Array select(Array test, Operand a, Operand b) {
  const Array x = array_of(a, b);
  const Array y = array_of(b, a);
  const Dims shape = broadcast_shape(test.dims(), broadcast_shape(x.dims(), y.dims()));
  return x.wrap(x.builder->add(Op::Select, {test.expand(shape).value, x.expand(shape).value, y.expand(shape).value}));
}

Array clamp(Array x, Operand low, Operand high) {
  x = select(x < low, low.array ? low.array : x.scalar(low.number), x);
  return select(x > high, high.array ? high.array : x.scalar(high.number), x);
}

Array concatenate(const Arrays& pieces, int64_t axis) {
  require(!pieces.empty(), "there is nothing to join");
  return pieces[0].wrap(pieces[0].builder->concatenate(values_of(pieces), pieces[0].axis(axis)));
}

Array stack(Arrays pieces, int64_t axis) {
  for (Array& piece : pieces) piece = piece.unsqueeze(axis);
  return concatenate(pieces, axis);
}

Array dot(Array a, int64_t a_axis, Array b, int64_t b_axis, int64_t batch) {
  require(a.dtype() == b.dtype(), "{} and {} differ in type", a.type(), b.type());
  return a.wrap(a.builder->add(Op::Dot, {a.value, b.value},
                               {sequence(0, batch), sequence(0, batch), {a.axis(a_axis)}, {b.axis(b_axis)}}, a.type()));
}

Array matmul(Array a, Array b) {
  if (b.packed_columns > 0) return packed_matmul(a, b);
  if (b.rank() <= 2) return dot(a, -1, b, 0);
  if (a.rank() == 1) return dot(a, 0, b, -2);
  const auto leading = [](Array x) { return sublist(x.dims(), 0, x.axis(-2)); };
  const auto matrix = [](Array x) { return x.dims_from(x.axis(-2)); };
  const Dims batch = broadcast_shape(leading(a), leading(b));
  a = a.expand(join(batch, matrix(a)));
  if (all_equal(leading(b), 1)) return dot(a, -1, b.reshape(matrix(b)), 0);
  return dot(a, -1, b.expand(join(batch, matrix(b))), -2, length(batch));
}

Values values_of(const Arrays& arrays) {
  Values values;
  for (const Array& array : arrays) values.push_back(array.value);
  return values;
}

Arrays arrays_of(ir::Builder& builder, const Values& values) {
  Arrays arrays;
  for (const Value value : values) arrays.push_back({&builder, value});
  return arrays;
}

Arrays loop_while(const Arrays& carries, const Arrays& fixed, LoopPart test, LoopPart body) {
  ir::Builder& builder = *carries[0].builder;
  Values operands = values_of(carries);
  append(operands, values_of(fixed));
  ir::Attributes attributes;
  for (const LoopPart& part : {test, body}) {
    attributes.regions.push_back(
        builder.region(builder.graph().types(operands),
                       [&](ir::Builder& inner, const Values& all) { return values_of(part(arrays_of(inner, all))); }));
  }
  return arrays_of(builder, builder.results(builder.add(Op::While, operands, std::move(attributes), {})));
}

Arrays loop_for(int64_t trips, const Arrays& carries, const Arrays& fixed,
                FunctionRef<Arrays(Array, const Arrays&)> body) {
  if (trips == 0) return carries;
  Arrays counted = {carries[0].integers({0}).reshape({})};
  append(counted, carries);
  const Arrays results = loop_while(
      counted, fixed, [&](const Arrays& all) { return Arrays{all[0] < trips}; },
      [&](const Arrays& all) {
        Arrays next = {all[0] + 1};
        append(next, body(all[0], sublist(all, 1, length(all))));
        return next;
      });
  return sublist(results, 1, length(results));
}

}  // namespace hotforge::onnx
