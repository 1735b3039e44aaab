#include "harness/random_program.h"

#include <numeric>

#include "ir/expr.h"

namespace hotforge::tests {
namespace {

using ir::Builder;
using ir::DType;
using ir::Expr;
using ir::Op;
using ir::Type;
using ir::Value;
using ir::Values;

constexpr int64_t kMostElements = 150'000;

class Generator {
 public:
  Generator(Builder& b, Random& random, bool exact, int depth)
      : b_(b), random_(random), exact_(exact), depth_(depth), pool_(b.parameters()) {}

  void grow(int steps) {
    static constexpr std::array kMoves = {
        &Generator::unary,   &Generator::unary,        &Generator::binary,    &Generator::binary,
        &Generator::binary,  &Generator::binary,       &Generator::choose,    &Generator::convert,
        &Generator::reshape, &Generator::transpose,    &Generator::broadcast, &Generator::slice,
        &Generator::pad,     &Generator::concatenate,  &Generator::fold,      &Generator::normalise,
        &Generator::dynamic, &Generator::gather,       &Generator::scatter,   &Generator::dot,
        &Generator::windows, &Generator::scan_or_sort, &Generator::control};
    for (int step = 0; step < steps; ++step) {
      const Value made = (this->*one_of(kMoves))(recent());
      if (b_.type(made).elements() > 0 && b_.type(made).elements() <= kMostElements && b_.rank(made) <= 6)
        pool_.push_back(made);
    }
  }

  Expr recent() {
    return {&b_, pool_[pool_.size() - 1 - below(below(3) == 0 ? length(pool_) : std::min<int64_t>(3, length(pool_)))]};
  }

  /// Some value, made to fit `type`.
  Expr like(const Type& type) {
    if (below(8) == 0) return {&b_, b_.splat(type, static_cast<double>(below(4)))};
    Expr x = recent();
    for (int tries = 0; tries < 4 && x.type().dims != type.dims; ++tries) x = recent();
    if (x.type().dims == type.dims) return cast(x, type.dtype);
    Dims axes;
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      if (below(3) > 0) axes.push_back(axis);
    }
    while (product(pick(type.dims, axes)) > x.type().elements()) axes.erase(axes.begin() + below(length(axes)));
    const Dims part = pick(type.dims, axes);
    const int64_t first = below(x.type().elements() - product(part) + 1);
    const Value piece =
        b_.reshape(b_.slice_axis(b_.reshape(x, {x.type().elements()}), 0, first, first + product(part)), part);
    return cast(x.wrap(b_.broadcast(piece, type.dims, axes)), type.dtype);
  }

  static Type random_type(Random& random) {
    static constexpr std::array<int64_t, 16> kSizes = {1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 31, 48, 64, 100, 256, 700};
    Type type{random_dtype(random), {}};
    const size_t choices = random() % 2 == 0 ? 8 : kSizes.size();
    for (uint64_t rank = random() % 5; rank > 0; --rank) {
      if (const int64_t size = kSizes[random() % choices]; type.elements() * size <= kMostElements)
        type.dims.push_back(size);
    }
    return type;
  }

 private:
  static DType random_dtype(Random& random) {
    static constexpr std::array kTypes = {DType::F32, DType::F32,  DType::F32,  DType::F32, DType::F32, DType::F64,
                                          DType::F64, DType::I32,  DType::I32,  DType::I64, DType::U32, DType::U8,
                                          DType::I16, DType::Bool, DType::BF16, DType::F16};
    return kTypes[random() % kTypes.size()];
  }

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  template <class List>
  typename List::value_type one_of(const List& list) {
    return list[below(length(list))];
  }

  Dims shuffled(Dims dims) {
    for (int64_t i = length(dims) - 1; i > 0; --i) std::swap(dims[i], dims[below(i + 1)]);
    return dims;
  }

  Expr tame(Expr x) const { return exact_ && ir::is_float(x.dtype()) ? minimum(maximum(x, -6), 6) : x; }
  Expr cast(Expr x, DType dtype) const { return dtype == x.dtype() ? x : tame(x.to(dtype)); }
  Expr scalar(DType dtype) { return like({dtype, {}}); }

  Op op_for(DType dtype, std::vector<Op> exact_ops, const std::vector<Op>& inexact_ops) {
    if (!exact_ || !ir::is_float(dtype)) append(exact_ops, inexact_ops);
    std::erase_if(exact_ops, [&](Op op) { return !ir::accepts(op, dtype); });
    return one_of(exact_ops);
  }

  Op combiner(DType dtype) {
    return op_for(dtype, {Op::Add, Op::Add, Op::Max, Op::Min, Op::Xor, Op::And, Op::Or}, {Op::Mul});
  }

  Value unary(Expr x) {
    return x.apply(op_for(x.dtype(),
                          {Op::Neg, Op::Abs, Op::Not, Op::Popcount, Op::Clz, Op::Floor, Op::Ceil, Op::RoundEven},
                          {Op::Sqrt, Op::Rsqrt, Op::Cbrt, Op::Exp, Op::Expm1, Op::Log, Op::Log1p, Op::Sin, Op::Cos,
                           Op::Tan, Op::Tanh, Op::Logistic, Op::Erf, Op::Erfc, Op::ErfInv}));
  }

  Value binary(Expr x) {
    const Op op = op_for(x.dtype(),
                         {Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Mul, Op::Max, Op::Min, Op::And, Op::Or, Op::Xor,
                          Op::Shl, Op::ShrLogical, Op::ShrArithmetic},
                         {Op::Div, Op::Rem, Op::Atan2, Op::Pow});
    return tame(x.apply(op, like(x.type())));
  }

  Value choose(Expr x) {
    const Expr y = like(x.type());
    const Expr test = x.apply(one_of(std::array{Op::Eq, Op::Ne, Op::Lt, Op::Le}), y);
    return select(test, x, below(2) == 0 ? y : like(x.type()));
  }

  Value convert(Expr x) { return cast(x, random_dtype(random_)); }
  Value transpose(Expr x) {
    return below(4) == 0 && x.type().rank() > 0 ? b_.reverse(x, {below(x.type().rank())})
                                                : b_.transpose(x, shuffled(sequence(0, x.type().rank())));
  }

  Value reshape(Expr x) {
    Dims dims;
    int64_t rest = x.type().elements();
    for (int64_t axes = below(4); axes > 0; --axes) {
      dims.push_back(std::gcd(rest, 1 + below(48)));
      rest /= dims.back();
    }
    return b_.reshape(x, shuffled(join(dims, {rest})));
  }

  Value broadcast(Expr x) {
    Dims dims = x.type().dims;
    const int64_t axis = below(length(dims) + 1);
    dims.insert(dims.begin() + axis, 1 + below(below(2) == 0 ? 4 : 70));
    const Expr wide = x.wrap(b_.broadcast(x, dims, other_axes(length(dims), {axis})));
    return tame(wide + cast(x.wrap(b_.iota({DType::I32, dims}, axis)), x.dtype()));
  }

  Value slice(Expr x) {
    Dims start, limit, strides;
    for (const int64_t size : x.type().dims) {
      start.push_back(below(2) * below(size));
      limit.push_back(size - below(2) * below(size - start.back()));
      strides.push_back(1 + below(2) * below(6));
    }
    return b_.slice(x, start, limit, strides);
  }

  Value pad(Expr x) {
    Dims low, high, interior;
    for (const int64_t size : x.type().dims) {
      low.push_back(below(2) * (below(5) - std::min<int64_t>(size / 3, 2)));
      high.push_back(below(2) * (below(5) - std::min<int64_t>(size / 3, 2)));
      interior.push_back(below(5) == 0 ? 1 + below(2) : 0);
    }
    return b_.pad(x, scalar(x.dtype()), low, high, interior);
  }

  Value concatenate(Expr x) {
    if (x.type().rank() == 0) return reshape(x);
    const int64_t axis = below(x.type().rank());
    const int64_t size = x.type().dims[axis];
    const int64_t cut = below(size + 1);
    Values pieces = {b_.slice_axis(x, axis, cut, size), b_.slice_axis(x, axis, 0, cut)};
    for (int64_t more = below(2) * below(5); more > 0; --more)
      pieces.push_back(b_.slice_axis(like(x.type()), axis, 0, 1 + below(size)));
    return b_.concatenate(pieces, axis);
  }

  Dims some_axes(int64_t rank) { return sublist(shuffled(sequence(0, rank)), 0, rank == 0 ? 0 : 1 + below(rank)); }
  Value fold(Expr x) { return tame(x.wrap(b_.fold(combiner(x.dtype()), x, some_axes(x.type().rank())))); }

  Value normalise(Expr x) {
    const Dims axes = below(2) == 0 && x.type().rank() > 0 ? Dims{x.type().rank() - 1} : some_axes(x.type().rank());
    const Expr total = tame(x.wrap(b_.fold(combiner(x.dtype()), x, axes)));
    return tame(x * x.wrap(b_.broadcast(total, x.type().dims, other_axes(x.type().rank(), axes))));
  }

  Value dynamic(Expr x) {
    Dims sizes;
    Values operands = {x};
    for (const int64_t size : x.type().dims) sizes.push_back(below(2) == 0 ? size : 1 + below(size));
    const bool update = below(2) == 0;
    if (update) operands.push_back(like({x.dtype(), sizes}));
    for (size_t i = 0; i < sizes.size(); ++i)
      operands.push_back(below(3) == 0 ? b_.splat({DType::I32, {}}, static_cast<double>(below(3)))
                                       : scalar(DType::I32));
    if (!update) return b_.add(Op::DynamicSlice, operands, std::vector<Dims>{sizes});
    const Expr updated = x.wrap(b_.add(Op::DynamicUpdate, operands));
    return below(3) == 0 ? select(like(x.type().with(DType::Bool)), updated, x) : updated;
  }

  Value gather(Expr x) {
    const int64_t rank = x.type().rank();
    if (rank == 0) return reshape(x);
    const int64_t axis = below(rank);
    if (below(2) == 0) return b_.take_along_axis(x, like(x.type().with(DType::I32)), axis);
    Dims sizes = x.type().dims;
    sizes[axis] = 1;
    return b_.add(Op::Gather, {x, like({DType::I64, {1 + below(20)}})},
                  {other_axes(rank, {below(rank)}), {axis}, {}, {}, {axis}, {1}, sizes});
  }

  ir::Region combining(DType dtype, Op op) {
    const bool plain = below(3) > 0;
    return b_.region({{dtype, {}}, {dtype, {}}}, [&](Builder& inner, const Values& pair) {
      return Values{op == Op::Select ? pair[1]
                    : plain          ? inner.add(op, pair)
                                     : inner.add(Op::Min, {inner.add(op, pair), inner.splat({dtype, {}}, 5)})};
    });
  }

  Value scatter(Expr x) {
    const int64_t rank = x.type().rank();
    if (rank == 0) return reshape(x);
    const int64_t axis = below(rank);
    const int64_t count = below(3) == 0 ? 1 : 1 + below(30);
    const Dims updates = join({count}, pick(x.type().dims, other_axes(rank, {axis})));
    if (product(updates) > kMostElements) return x;
    const Values operands = {x, like({DType::I32, {count}}), like({x.dtype(), updates})};
    const ir::Region region = combining(x.dtype(), below(3) == 0 ? Op::Select : combiner(x.dtype()));
    return tame(x.wrap(b_.result(
        b_.add(Op::Scatter, operands, ir::Attributes{{sequence(1, rank), {axis}, {}, {}, {axis}, {1}}, {region}}, {}),
        0)));
  }

  Value dot(Expr x) {
    const Dims axes = shuffled(sequence(0, x.type().rank()));
    const int64_t used = axes.empty() ? 0 : 1 + below(std::min<int64_t>(length(axes), 3));
    const int64_t batch = used == 0 ? 0 : below(used);
    const Dims wanted =
        join(pick(x.type().dims, sublist(axes, 0, used)), {one_of(std::array{1, 2, 5, 16, 33, 70, 130})});
    if (x.dtype() == DType::Bool || product(wanted) > kMostElements ||
        x.type().elements() * wanted.back() > 40 * kMostElements)
      return x;
    const Dims order = shuffled(sequence(0, used + 1));
    const Dims place = inverse_permutation(order);
    Values operands = {x, like({x.dtype(), pick(wanted, order)})};
    std::vector<Dims> lists = {sublist(axes, 0, batch), sublist(place, 0, batch), sublist(axes, batch, used),
                               sublist(place, batch, used)};
    if (below(3) == 0) {
      std::swap(operands[0], operands[1]);
      lists = {lists[1], lists[0], lists[3], lists[2]};
    }
    return tame(x.wrap(b_.add(Op::Dot, operands, lists, x.type())));
  }

  Value windows(Expr x) {
    Dims sizes, strides, padding;
    for (const int64_t size : x.type().dims) {
      sizes.push_back(1 + below(2) * below(std::min<int64_t>(size, 3)));
      strides.push_back(below(2) == 0 ? sizes.back() : 1);
      append(padding, Dims{below(4) / 3, below(4) / 3});
    }
    const Dims ones(sizes.size(), 1);
    const Op op = combiner(x.dtype());
    const Value initial = b_.splat_bits({x.dtype(), {}}, ir::identity_bits(op, x.dtype()));
    return tame(
        x.wrap(b_.result(b_.add(Op::ReduceWindow, {x, initial},
                                ir::Attributes{{sizes, strides, ones, ones, padding}, {combining(x.dtype(), op)}}, {}),
                         0)));
  }

  Value scan_or_sort(Expr x) {
    if (x.type().rank() == 0) return reshape(x);
    const int64_t axis = below(x.type().rank());
    if (below(2) == 0)
      return tame(x.wrap(b_.add(Op::Scan, {x}, {{axis}, {static_cast<int64_t>(combiner(x.dtype()))}, {below(2)}})));
    // The sign of a NaN is not promised, so NaN is kept out of the keys.
    const Value keys = select(is_nan(x), 0, x);
    const ir::Region less = b_.region({{x.dtype(), {}}, {x.dtype(), {}}}, [](Builder& inner, const Values& pair) {
      return Values{inner.add(Op::Lt, pair)};
    });
    return b_.result(b_.add(Op::Sort, {keys}, ir::Attributes{{{axis}}, {less}}, {}), 0);
  }

  Values nested(Builder& inner, const std::vector<Type>& results) {
    Generator generator(inner, random_, exact_, depth_ + 1);
    generator.grow(static_cast<int>(below(8)));
    Values values;
    for (const Type& type : results) {
      // Parameters returned as they are, or in another's place, test how carries share memory.
      const auto parameter = static_cast<Value>(below(inner.graph().parameter_count));
      values.push_back(inner.type(parameter) == type && below(2) == 0 ? parameter : generator.like(type));
    }
    return values;
  }

  Value control(Expr x) {
    if (depth_ >= 2) return binary(x);
    const Values carries = {x, like(x.type()), recent()};
    const std::vector<Type> results = b_.graph().types(carries);
    Values operands = {b_.splat({DType::I32, {}}, 0)};
    append(operands, carries);
    operands.push_back(recent());
    std::vector<Type> types = b_.graph().types(operands);
    ir::Attributes attributes;
    const bool is_loop = below(3) > 0;
    if (is_loop) {
      const int64_t trips = below(5);
      attributes.regions.push_back(
          b_.region(types, [&](Builder& inner, const Values& all) { return Values{Expr{&inner, all[0]} < trips}; }));
      attributes.regions.push_back(b_.region(types, [&](Builder& inner, const Values& all) {
        Values next = nested(inner, results);
        next.insert(next.begin(), Expr{&inner, all[0]} + 1);
        return next;
      }));
    } else {
      operands[0] = scalar(DType::I32);
      types.erase(types.begin());
      for (int64_t left = 2 + below(2); left > 0; --left)
        attributes.regions.push_back(
            b_.region(types, [&](Builder& inner, const Values&) { return nested(inner, results); }));
    }
    const Values made = b_.results(b_.add(is_loop ? Op::While : Op::Case, operands, std::move(attributes), {}));
    pool_.insert(pool_.end(), made.end() - 3, made.end() - 1);
    return made.back();
  }

  Builder& b_;
  Random& random_;
  bool exact_;
  int depth_;
  Values pool_;
};

}  // namespace

ir::Program random_program(uint64_t seed, bool exact, int steps) {
  Random random(seed);
  std::vector<Type> parameters = {Generator::random_type(random), Generator::random_type(random)};
  parameters.push_back(parameters[1]);
  Builder b(parameters, nullptr, Builder::Duplicates::Keep);
  Generator generator(b, random, exact, 0);
  generator.grow(steps);
  const Values results = {generator.recent(), generator.recent(), generator.recent()};
  return {.graph = b.finish(results), .donated = {seed % 2 == 0, seed % 3 == 0, seed % 4 < 2}};
}

}  // namespace hotforge::tests
