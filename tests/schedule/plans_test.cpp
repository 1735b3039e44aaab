#include <gtest/gtest.h>

#include "harness/run.h"
#include "ir/expr.h"
#include "passes/rewrite.h"

namespace hotforge::tests {
namespace {

using ir::Builder;
using ir::DType;
using ir::Expr;
using ir::Op;
using ir::Values;
using Kind = kernel::Step::Kind;

kernel::Plan plan_of(ir::Graph graph, std::vector<bool> donated = {}) {
  return runtime::Executable({.graph = std::move(graph), .donated = std::move(donated)},
                             {.tier = runtime::Tier::Interpreter, .threads = 2})
      .plan();
}

int count(const kernel::Steps& steps, Kind kind, int64_t least_bytes = 0) {
  int found = 0;
  kernel::for_each_step(steps, [&](const kernel::Step& step) {
    found += static_cast<int>(step.kind == kind && (least_bytes == 0 || step.accesses[0].bytes >= least_bytes));
  });
  return found;
}

TEST(Plans, AShortAttentionIsOneGroup) {
  const ir::Type heads{DType::F32, {4, 1024, 32}};
  Builder b({heads, heads, heads});
  const Expr scores{&b, b.add(Op::Dot, {0, 1}, {{0}, {0}, {2}, {2}}, heads)};
  const auto across = [&](Op op, Expr x) { return x.wrap(b.broadcast(b.fold(op, x, {2}), x.type().dims, {0, 1})); };
  const Expr weights = (scores - across(Op::Max, scores)).apply(Op::Exp);
  const int64_t all_scores = scores.type().bytes();
  const kernel::Plan plan =
      plan_of(b.finish({b.add(Op::Dot, {weights / across(Op::Add, weights), 2}, {{0}, {0}, {2}, {1}}, heads)}));
  EXPECT_EQ(count(plan.steps, Kind::Group), 1);
  EXPECT_LT(plan.arena_bytes, all_scores / 8);
}

TEST(Plans, ALoopUpdatesItsDonatedCarryInPlaceAndSwapsItsStencil) {
  const ir::Type table{DType::F32, {500, 16}};
  Builder b({table, table});
  const Values results =
      passes::counted_loop(b, 100, {0, 1}, 2, [](Builder& inner, ir::Value i, const Values& carries) {
        const ir::Value zero = inner.splat({DType::I32, {}}, 0);
        const Expr row{
            &inner, inner.add(Op::DynamicSlice, {carries[0], Expr{&inner, i} + 7, zero}, std::vector<Dims>{{1, 16}})};
        return Values{inner.add(Op::DynamicUpdate, {carries[0], row + 1, i, zero}),
                      Expr{&inner, inner.reverse(carries[1], {0})} + 1};
      });
  const kernel::Plan plan = plan_of(b.finish(results), {true, true});
  EXPECT_EQ(count(plan.steps, Kind::Copy, table.bytes()), 0);
  EXPECT_EQ(count(plan.steps, Kind::Swap), 1);
  EXPECT_EQ(plan.results, (std::vector<kernel::StorageId>{0, 1}));
}

TEST(Plans, AChainOfAHundredThousandOps) {
  Builder b({{DType::I32, {3}}});
  Expr x{&b, 0};
  std::array<uint32_t, 3> want = {1, 2, 3};
  const Array input{x.type(), std::string(reinterpret_cast<const char*>(want.data()), sizeof(want))};
  for (uint32_t i = 0; i < 34'000; ++i) {
    x = x.wrap(b.reverse(x, {0})) * 3 + (i % 100);
    want = {want[2] * 3 + i % 100, want[1] * 3 + i % 100, want[0] * 3 + i % 100};
  }
  const Arrays got = run({.graph = b.finish({x})}, {.tier = runtime::Tier::Interpreter}, {input});
  for (int i = 0; i < 3; ++i) EXPECT_EQ(got[0].bits(i), want[i]);
}

}  // namespace
}  // namespace hotforge::tests
