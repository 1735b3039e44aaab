// The builder's primitive ops. Where StableHLO has an op they use it, so that any compiler can run the graph.

#include <cmath>

#include "api/building.h"
#include "ir/expr.h"
#include "ir/normalise.h"

namespace hotforge {

using ir::Expr;
using ir::Op;
using ir::Value;
using ir::Values;

namespace api {

int64_t normal_axis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "an array of rank {} has no axis {}", rank, axis);
  return axis < 0 ? axis + rank : axis;
}

Dims normal_axes(const Axes& axes, int64_t rank) {
  Dims normal;
  for (const int64_t axis : axes) normal.push_back(normal_axis(axis, rank));
  return normal;
}

Dims broadcast_shape(const Dims& a, const Dims& b) {
  Dims dims = a.size() > b.size() ? a : b;
  const Dims& shorter = a.size() > b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = dims[dims.size() - shorter.size() + i];
    require(size == shorter[i] || size == 1 || shorter[i] == 1, "the shapes {} and {} do not broadcast", a, b);
    if (size == 1) size = shorter[i];
  }
  return dims;
}

Value broadcast_to(ir::Builder& b, Value x, const Dims& dims) {
  require(broadcast_shape(b.dims(x), dims) == dims, "cannot broadcast {} to {}", b.type(x), dims);
  return b.broadcast(x, dims, sequence(length(dims) - b.rank(x), length(dims)));
}

ir::Region combiner_region(const ir::Builder& b, Op op, ir::DType dtype) {
  return b.region({{dtype, {}}, {dtype, {}}},
                  [&](ir::Builder& inner, const Values& pair) { return Values{inner.add(op, pair)}; });
}

Value combine(ir::Builder& b, Op reduction, Op op, Value x, std::vector<Dims> lists) {
  const ir::Type scalar{b.dtype(x), {}};
  const Value identity = b.identity(op, scalar);
  ir::Attributes attributes{std::move(lists), {combiner_region(b, op, scalar.dtype)}};
  return b.result(b.add(reduction, {x, identity}, std::move(attributes), {}), 0);
}

}  // namespace api

namespace {

using api::BuilderState;
using api::normal_axes;
using api::normal_axis;
using api::to_dims;

Value number(ir::Builder& b, const ir::Type& type, double value) {
  require(type.dtype > ir::DType::U64 || ir::decode(type.dtype, ir::encode(type.dtype, value)) == value,
          "{} is not a value of type {}", value, type.dtype);
  return b.splat(type, value);
}

/// The operands in one element type and one shape, which is at least `dims`.
Values matched(BuilderState& state, std::initializer_list<const Operand*> operands, Dims dims = {}) {
  std::optional<ir::DType> dtype;
  ir::Builder& b = state.ir();
  Values values;
  for (const Operand* operand : operands) {
    values.push_back(operand->number ? ir::kNoValue : state.value(operand->node));
    if (operand->number) continue;
    const ir::Type& type = b.type(values.back());
    require(dtype.value_or(type.dtype) == type.dtype, "the element types {} and {} differ; convert one",
            dtype.value_or(type.dtype), type.dtype);
    dtype = type.dtype;
    dims = api::broadcast_shape(dims, type.dims);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const std::optional<double> given = operands.begin()[i]->number;
    values[i] =
        given ? number(b, {dtype.value_or(ir::DType::F32), dims}, *given) : api::broadcast_to(b, values[i], dims);
  }
  return values;
}

Node elementwise(BuilderState& state, std::string_view name, Op op, std::initializer_list<const Operand*> operands) {
  return state.call(name, operands.begin()[0]->site,
                    [&] { return state.node(state.ir().add(op, matched(state, operands))); });
}

/// Runs a call whose first argument is one array.
template <class Body>
Node on_array(BuilderState& state, std::string_view name, const Operand& x, const Body& body) {
  return state.call(name, x.site, [&] { return state.node(body(state.ir(), matched(state, {&x})[0])); });
}

Node reduction(BuilderState& state, std::string_view name, Op op, const Operand& x, const Axes& axes, bool keep_dims) {
  return on_array(state, name, x, [&](ir::Builder& b, Value input) {
    const Dims reduced = axes.empty() ? sequence(0, b.rank(input)) : normal_axes(axes, b.rank(input));
    const Value result = api::combine(b, Op::Reduce, op, input, {reduced});
    Dims dims = b.dims(input);
    for (const int64_t axis : reduced) dims[axis] = 1;
    return keep_dims ? b.reshape(result, dims) : result;
  });
}

/// The attributes that a gather and a scatter of whole slices along `axis` share.
std::vector<Dims> slices_along(const ir::Builder& b, Value x, Value indices, int64_t axis) {
  const Dims window = join(sequence(0, axis), sequence(axis + b.rank(indices), b.rank(x) + b.rank(indices) - 1));
  return {window, {axis}, {}, {}, {axis}, {b.rank(indices)}};
}

GraphBuilder builder_of(const Operand& a, const Operand& b) {
  auto state = api::Access::scope(a.number ? b.node : a.node)->owner.lock();
  require(state != nullptr, "{}:{}: the node has no builder", a.site.file_name(), a.site.line());
  return api::Access::make<GraphBuilder>(std::move(state));
}

}  // namespace

Node GraphBuilder::constant(const Tensor& value, CallSite site) {
  return state_->call("constant", site, [&] {
    ir::Builder& b = state_->ir();
    const ir::Type type = api::to_ir(value.type());
    std::vector<Allocation> copies;
    const void* data = ir::normalised(type, value.data(), copies);
    return state_->node(type.elements() == 1 ? b.broadcast(b.constant({type.dtype, {}}, data), type.dims)
                                             : b.constant(type, data));
  });
}

Node GraphBuilder::full(const TensorType& type, double value, CallSite site) {
  return state_->call("full", site, [&] { return state_->node(number(state_->ir(), api::to_ir(type), value)); });
}

Node GraphBuilder::iota(const TensorType& type, int64_t axis, CallSite site) {
  return state_->call("iota", site, [&] {
    return state_->node(state_->ir().iota(api::to_ir(type), normal_axis(axis, length(type.shape))));
  });
}

#define BINARY(name, op, first, second)                            \
  Node GraphBuilder::name(const Operand& a, const Operand& b) {    \
    return elementwise(*state_, #name, Op::op, {&first, &second}); \
  }
BINARY(add, Add, a, b)
BINARY(subtract, Sub, a, b)
BINARY(multiply, Mul, a, b)
BINARY(divide, Div, a, b)
BINARY(remainder, Rem, a, b)
BINARY(power, Pow, a, b)
BINARY(maximum, Max, a, b)
BINARY(minimum, Min, a, b)
BINARY(bitwise_and, And, a, b)
BINARY(bitwise_or, Or, a, b)
BINARY(bitwise_xor, Xor, a, b)
BINARY(equal, Eq, a, b)
BINARY(not_equal, Ne, a, b)
BINARY(less, Lt, a, b)
BINARY(less_equal, Le, a, b)
BINARY(greater, Lt, b, a)
BINARY(greater_equal, Le, b, a)
#undef BINARY

#define UNARY(name, op) \
  Node GraphBuilder::name(const Operand& x) { return elementwise(*state_, #name, Op::op, {&x}); }
UNARY(bitwise_not, Not)
UNARY(negate, Neg)
UNARY(abs, Abs)
UNARY(sign, Sign)
UNARY(floor, Floor)
UNARY(ceil, Ceil)
UNARY(round, RoundEven)
UNARY(sqrt, Sqrt)
UNARY(rsqrt, Rsqrt)
UNARY(exp, Exp)
UNARY(expm1, Expm1)
UNARY(log, Log)
UNARY(log1p, Log1p)
UNARY(sin, Sin)
UNARY(cos, Cos)
UNARY(tanh, Tanh)
UNARY(erf, Erf)
UNARY(sigmoid, Logistic)
#undef UNARY

Node operator+(const Operand& a, const Operand& b) { return builder_of(a, b).add(a, b); }
Node operator-(const Operand& a, const Operand& b) { return builder_of(a, b).subtract(a, b); }
Node operator*(const Operand& a, const Operand& b) { return builder_of(a, b).multiply(a, b); }
Node operator/(const Operand& a, const Operand& b) { return builder_of(a, b).divide(a, b); }
Node operator-(const Operand& x) { return builder_of(x, x).negate(x); }

Node GraphBuilder::select(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  return on_array(*state_, "select", condition, [&](ir::Builder& b, Value test) {
    require(b.dtype(test) == ir::DType::Bool, "the condition should hold booleans, and is {}", b.type(test));
    const Values choices = matched(*state_, {&if_true, &if_false}, b.dims(test));
    return b.add(Op::Select, {api::broadcast_to(b, test, b.dims(choices[0])), choices[0], choices[1]});
  });
}

Node GraphBuilder::clamp(const Operand& x, const Operand& low, const Operand& high) {
  return state_->call("clamp", x.site, [&] { return minimum(maximum(x, low), high); });
}

Node GraphBuilder::convert(const Operand& x, DType dtype) {
  if (x.number) return full({dtype, {}}, *x.number, x.site);
  return on_array(*state_, "convert", x, [&](ir::Builder& b, Value input) {
    return b.convert(input, api::to_ir(TensorType{dtype, {}}).dtype);
  });
}

Node GraphBuilder::reshape(const Operand& x, Shape shape) {
  return on_array(*state_, "reshape", x, [&](ir::Builder& b, Value input) {
    if (const int64_t open = index_of(shape, -1); open >= 0) {
      Dims others = to_dims(shape);
      others[open] = 1;
      const int64_t known = product(others);
      require(known > 0 && b.type(input).elements() % known == 0, "cannot reshape {} to {}", b.type(input),
              to_dims(shape));
      shape[open] = b.type(input).elements() / known;
    }
    return b.reshape(input, to_dims(shape));
  });
}

Node GraphBuilder::transpose(const Operand& x, const Axes& permutation) {
  return on_array(*state_, "transpose", x, [&](ir::Builder& b, Value input) {
    return b.transpose(input, normal_axes(permutation, b.rank(input)));
  });
}

Node GraphBuilder::broadcast_to(const Operand& x, const Shape& shape) {
  return on_array(*state_, "broadcast_to", x,
                  [&](ir::Builder& b, Value input) { return api::broadcast_to(b, input, to_dims(shape)); });
}

Node GraphBuilder::reverse(const Operand& x, const Axes& axes) {
  return on_array(*state_, "reverse", x,
                  [&](ir::Builder& b, Value input) { return b.reverse(input, normal_axes(axes, b.rank(input))); });
}

Node GraphBuilder::slice(const Operand& x, const Shape& start, const Shape& limit, const Shape& strides) {
  return on_array(*state_, "slice", x, [&](ir::Builder& b, Value input) {
    return b.add(Op::Slice, {input},
                 {to_dims(start), to_dims(limit), strides.empty() ? Dims(b.rank(input), 1) : to_dims(strides)});
  });
}

Node GraphBuilder::pad(const Operand& x, const Shape& before, const Shape& after, double value) {
  return on_array(*state_, "pad", x, [&](ir::Builder& b, Value input) {
    return b.add(Op::Pad, {input, number(b, {b.dtype(input), {}}, value)},
                 {to_dims(before), to_dims(after), Dims(b.rank(input), 0)});
  });
}

Node GraphBuilder::concatenate(const Nodes& pieces, int64_t axis, CallSite site) {
  return state_->call("concatenate", site, [&] {
    require(!pieces.empty(), "needs a piece");
    const Values values = state_->values(pieces);
    return state_->node(state_->ir().concatenate(values, normal_axis(axis, state_->ir().rank(values[0]))));
  });
}

Node GraphBuilder::dynamic_slice(const Operand& x, const Nodes& start, const Shape& sizes) {
  return on_array(*state_, "dynamic_slice", x, [&](ir::Builder& b, Value input) {
    Values operands = {input};
    append(operands, state_->values(start));
    return b.add(Op::DynamicSlice, operands, std::vector<Dims>{to_dims(sizes)});
  });
}

Node GraphBuilder::dynamic_update_slice(const Operand& x, const Node& update, const Nodes& start) {
  return on_array(*state_, "dynamic_update_slice", x, [&](ir::Builder& b, Value input) {
    Values operands = {input, state_->value(update)};
    append(operands, state_->values(start));
    return b.add(Op::DynamicUpdate, operands);
  });
}

Node GraphBuilder::gather(const Operand& x, const Node& indices, int64_t axis) {
  return on_array(*state_, "gather", x, [&](ir::Builder& b, Value input) {
    const Value positions = state_->value(indices);
    axis = normal_axis(axis, b.rank(input));
    std::vector<Dims> lists = slices_along(b, input, positions, axis);
    lists.emplace_back(b.dims(input))[axis] = 1;
    return b.add(Op::Gather, {input, positions}, std::move(lists));
  });
}

Node GraphBuilder::scatter_add(const Operand& x, const Node& indices, const Node& updates, int64_t axis) {
  return on_array(*state_, "scatter_add", x, [&](ir::Builder& b, Value input) {
    const Value positions = state_->value(indices);
    axis = normal_axis(axis, b.rank(input));
    const Dims& dims = b.dims(input);
    const Dims shape = join(sublist(dims, 0, axis), b.dims(positions), sublist(dims, axis + 1, length(dims)));
    const Value added = api::broadcast_to(b, state_->value(updates), shape);
    ir::Attributes attributes{slices_along(b, input, positions, axis),
                              {api::combiner_region(b, Op::Add, b.dtype(input))}};
    return b.result(b.add(Op::Scatter, {input, positions, added}, std::move(attributes), {}), 0);
  });
}

#define REDUCTION(name, op)                                                     \
  Node GraphBuilder::name(const Operand& x, const Axes& axes, bool keep_dims) { \
    return reduction(*state_, #name, Op::op, x, axes, keep_dims);               \
  }
REDUCTION(reduce_sum, Add)
REDUCTION(reduce_product, Mul)
REDUCTION(reduce_max, Max)
REDUCTION(reduce_min, Min)
#undef REDUCTION

Node GraphBuilder::reduce_mean(const Operand& x, const Axes& axes, bool keep_dims) {
  return state_->call("reduce_mean", x.site, [&] {
    const ir::Type type = api::to_ir(x.node.type());
    require(type.dtype > ir::DType::U64, "takes floats, not {}", type);
    // The sum and the count may both be too large for a narrow type.
    const Node sum = reduce_sum(ir::is_narrow_float(type.dtype) ? convert(x, DType::F32) : x.node, axes, keep_dims);
    const int64_t count = product(axes.empty() ? type.dims : pick(type.dims, normal_axes(axes, type.rank())));
    return convert(sum / static_cast<double>(count), x.node.dtype());
  });
}

Node GraphBuilder::argmax(const Operand& x, int64_t axis) {
  return state_->call("argmax", x.site, [&] {
    const Node positions = iota({DType::I32, x.node.shape()}, axis);
    const int64_t count = x.node.shape()[normal_axis(axis, length(x.node.shape()))];
    require(count > 0 && count <= INT32_MAX, "the axis has {} elements", count);
    const Node found = bitwise_or(equal(x, reduce_max(x, {axis}, true)), not_equal(x, x));
    return reduce_min(select(found, positions, INT32_MAX), {axis});
  });
}

Node GraphBuilder::cumsum(const Operand& x, int64_t axis) {
  return on_array(*state_, "cumsum", x, [&](ir::Builder& b, Value input) {
    axis = normal_axis(axis, b.rank(input));
    if (b.type(input).elements() == 0) return input;
    const Dims ones(b.rank(input), 1);
    Dims window = ones;
    Dims padding(2 * ones.size(), 0);
    window[axis] = b.dims(input)[axis];
    padding[2 * axis] = window[axis] - 1;
    return api::combine(b, Op::ReduceWindow, Op::Add, input, {window, ones, ones, ones, padding});
  });
}

Node GraphBuilder::sort(const Operand& x, int64_t axis) {
  return on_array(*state_, "sort", x, [&](ir::Builder& b, Value input) {
    const ir::Type scalar{b.dtype(input), {}};
    require(!ir::is_complex(scalar.dtype), "does not take {}", scalar.dtype);
    const ir::Region comparator = b.region({scalar, scalar}, [&](ir::Builder& inner, const Values& pair) {
      const auto key = [&](Value value) {
        const Expr element{&inner, value};
        if (!ir::is_float(scalar.dtype)) return element;
        return ir::select(is_nan(element), NAN, element).apply(Op::OrderKey);
      };
      const Expr first = key(pair[0]);
      return Values{first < key(pair[1])};
    });
    return b.result(b.add(Op::Sort, {input}, ir::Attributes{{{normal_axis(axis, b.rank(input))}}, {comparator}}, {}),
                    0);
  });
}

Nodes GraphBuilder::top_k(const Operand& x, int64_t k) {
  return state_->call("top_k", x.site, [&] {
    ir::Builder& b = state_->ir();
    return state_->nodes(b.results(b.add(Op::TopK, {state_->value(x.node)}, std::vector<Dims>{{k}})));
  });
}

Node GraphBuilder::op(std::string_view name, const Nodes& operands, const Attributes& attributes,
                      const std::optional<TensorType>& result, CallSite site) {
  return state_->call(name, site, [&] {
    const std::optional<Op> op = ir::op_named(name);
    require(op && !ir::has_trait(*op, ir::kMultiple) &&
                !contains(std::array{Op::Parameter, Op::Constant, Op::Result, Op::Map, Op::SelectAndScatter}, *op),
            "is not an op with one result and no region");
    require(result || !contains(std::array{Op::Iota, Op::Convert, Op::Bitcast, Op::Reshape, Op::Broadcast}, *op),
            "needs the type of its result");
    const auto expected = ir::attributes_of(*op);
    for (const auto& [key, value] : attributes) {
      require(std::ranges::find(expected, key, &ir::AttributeInfo::name) != expected.end(), "has no attribute {}", key);
    }
    std::vector<Dims> lists;
    for (const ir::AttributeInfo& attribute : expected) {
      const auto given = attributes.find(std::string(attribute.name));
      require(given != attributes.end() || attribute.kind != ir::AttributeInfo::Kind::Number, "lacks the attribute {}",
              attribute.name);
      const Dims absent(attribute.kind == ir::AttributeInfo::Kind::Boolean ? 1 : 0, 0);
      lists.push_back(given != attributes.end() ? to_dims(given->second) : absent);
    }
    ir::Builder& b = state_->ir();
    const Values values = state_->values(operands);
    const ir::Type hint = result ? api::to_ir(*result) : values.empty() ? ir::Type{} : b.type(values[0]);
    const Value value = b.add(*op, values, std::move(lists), hint);
    require(!result || b.type(value) == hint, "gives {}, not {}", b.type(value), hint);
    return state_->node(value);
  });
}

}  // namespace hotforge
