#include "passes/algebra.h"

#include <gtest/gtest.h>

#include "harness/random_program.h"
#include "harness/reference.h"
#include "ir/print.h"

namespace hotforge::tests {
namespace {

using ir::DType;
using ir::Op;
using ir::Value;

/// Random arithmetic on few values and special constants, so that operands often coincide.
class Arithmetic {
 public:
  Arithmetic(DType dtype, Random& random)
      : type_{dtype, {6}},
        random_(random),
        b_({type_, type_, type_.with(DType::Bool)}, nullptr, ir::Builder::Duplicates::Keep) {}

  ir::Graph graph() {
    while (values_.size() < 8) values_.push_back(next());
    return b_.finish(values_);
  }

 private:
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  Value value() { return random_() % 2 == 0 ? values_.back() : values_[random_() % values_.size()]; }
  Value constant() { return b_.splat(type_, one_of({0.0, -0.0, 1.0, -1.0, 2.0, 3.0, 0.5})); }
  Value test() {
    return one_of({2, b_.add(Op::Not, {2}), b_.splat(b_.type(2), 1), b_.add(Op::Le, {value(), value()})});
  }

  Value next() {
    const bool is_float = ir::is_float(type_.dtype);
    const ir::Expr x{&b_, value()};
    switch (random_() % 14) {
      case 0: return b_.add(Op::Select, {test(), x, value()});
      case 1: return x.apply(is_float ? one_of({Op::Neg, Op::Abs}) : Op::Not);
      case 2:
        return b_.add(Op::Convert, {x.to(one_of({type_.dtype, is_float ? DType::F64 : DType::I64}))},
                      std::vector<Dims>{}, type_);
      case 3:
        return is_float ? b_.add(Op::Neg, {b_.broadcast(b_.reshape(b_.slice_axis(x, 0, 0, 1), {}), type_.dims)})
                        : Value{x.as(DType::I32).as(DType::U32).as(type_.dtype)};
      case 4:
        return is_float ? x.apply(one_of({Op::Pow, Op::Atan2}), x.wrap(constant()))
                        : (x << 5) | (x >> (27 + random_() % 2));
      case 5:
        return b_.add(
            Op::Select,
            {test(), b_.add(Op::DynamicUpdate, {x, b_.slice_axis(value(), 0, 0, 2), b_.splat({DType::I32, {}}, 3)}),
             x});
      case 6: {
        const Dims order = {0, 1, 2};
        const ir::Values operands = {b_.reshape(x, {1, 6, 1}), b_.splat({type_.dtype, {1, 2, 1}}, 1)};
        const Value sums =
            b_.add(Op::Convolution, operands, {order, order, order, {1}, {0, 1}, {1}, {1}, {0}, {1}, {1}},
                   {is_float ? DType::F64 : DType::I64, {}});
        return b_.convert(b_.reshape(sums, type_.dims), type_.dtype);
      }
      case 7: {
        const ir::Expr two{&b_, b_.add(Op::Select, {test(), constant(), constant()})};
        return (two + x.wrap(b_.convert(test(), type_.dtype))).apply(Op::Rem, x.wrap(constant()));
      }
      default: break;
    }
    const Op op =
        is_float ? one_of({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Max})
                 : one_of({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Rem, Op::Min, Op::And, Op::Or, Op::Xor, Op::Shl});
    return b_.add(op, {x, random_() % 2 == 0 ? constant() : value()});
  }

  ir::Type type_;
  Random& random_;
  ir::Builder b_;
  ir::Values values_ = {0, 1};
};

TEST(Algebra, RandomProgramsFireEveryRowAndKeepTheirValues) {
  const auto before = passes::rewrite_counts();
  Random random(0);
  for (uint64_t seed = 0; seed < 900; ++seed) {
    Trial trial =
        seed % 3 == 0
            ? random_trial(seed / 3)
            : Trial{
                  {.graph = Arithmetic(std::array{DType::F32, DType::I32, DType::U32}[random() % 3], random).graph()}};
    if (seed % 3 != 0) trial.inputs = inputs_for(trial.program.graph, wild_numbers, random);
    const Arrays got =
        run(trial.program, {.tier = runtime::Tier::Interpreter, .level = passes::Level::O2}, trial.inputs);
    ASSERT_EQ(violation(got, reference(trial.program.graph, trial.inputs)), "") << ir::print(trial.program);
  }
  for (const auto& [name, count] : passes::rewrite_counts()) EXPECT_GT(count, before.at(name)) << name;
}

TEST(Algebra, ARowCanBeSwitchedOff) {
  const auto nodes_left = [](const char* skipped) {
    ir::Builder b({{DType::I32, {3}}});
    ir::Graph graph = b.finish({-(-ir::Expr{&b, 0})});
    setenv("HOTFORGE_SKIP_REWRITES", skipped, 1);
    passes::PassManager(passes::Level::O2, {}).run(graph);
    return graph.size();
  };
  EXPECT_EQ(nodes_left("abs-twice,negate-twice"), 3);
  EXPECT_THROW(nodes_left("negate"), Error);
  EXPECT_EQ(nodes_left(""), 1);
}

}  // namespace
}  // namespace hotforge::tests
