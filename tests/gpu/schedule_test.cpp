// What the GPU pass and the schedule do to launches and memory. None of this needs a driver.

#include "schedule/schedule.h"

#include <gmock/gmock.h>

#include "backends/gpu/commands.h"
#include "harness/random_program.h"
#include "ir/expr.h"
#include "kernel/work.h"
#include "passes/rewrite.h"
#include "runtime/gpu_program.h"

namespace hotforge::tests {
namespace {

using ir::Builder;
using ir::DType;
using ir::Expr;
using ir::Op;
using ir::Value;
using testing::HasSubstr;

ir::Type floats(Dims dims) { return {DType::F32, std::move(dims)}; }

struct Cost {
  int64_t launches = 0;
  int64_t bytes = 0;  ///< Each buffer of each step in global memory, counted once.
};

Cost cost_of(const ir::Graph& graph, bool merge) {
  using Strategy = schedule::FusionPolicy::Strategy;
  const schedule::FusionPolicy fusion{merge ? Strategy::Default : Strategy::None};
  kernel::Plan plan = schedule::schedule(graph, {}, {.device = DeviceKind::Cuda}, fusion);
  schedule::lay_out(plan, 1, fusion);
  Cost cost{length(gpu::make_program(plan, {DeviceKind::Cuda, {}}, merge).commands)};
  kernel::for_each_step(plan.steps, [&](const kernel::Step& step) {
    for (const kernel::Access& access : step.accesses)
      cost.bytes += plan.storages[access.storage].kind == kernel::Storage::Kind::Scratch ? 0 : access.bytes;
  });
  return cost;
}

struct Effect {
  Cost before;
  Cost after;
  passes::PassStats stats;
};

Effect effect_of_pass(ir::Graph graph) {
  passes::PassManager(passes::Level::O3, {{DeviceKind::Cuda}, runtime::constant_evaluator(Isa::Portable)}).run(graph);
  const Cost before = cost_of(graph, false);
  const passes::PassStats stats = passes::make_pass("absorb-transposes", {})->run(graph);
  return {before, cost_of(graph, true), stats};
}

Expr layer(Builder& b, Value x, Value weights, Value bias) {
  const Expr sums{&b, b.add(Op::Dot, {x, weights}, {{}, {}, {1}, {0}}, floats({}))};
  return maximum(sums + sums.wrap(b.broadcast(bias, sums.type().dims, {1})), 0);
}

Expr softmax(Expr x) {
  Builder& b = *x.builder;
  const int64_t last = x.type().rank() - 1;
  const auto across = [&](Op op, Expr y) {
    return x.wrap(b.broadcast(b.fold(op, y, {last}), x.type().dims, sequence(0, last)));
  };
  const Expr weights = (x - across(Op::Max, x)).apply(Op::Exp);
  return weights / across(Op::Add, weights);
}

runtime::Executable compiled(ir::Graph graph, DeviceKind device = DeviceKind::Cuda) {
  return {{.graph = std::move(graph)}, {.device = device}};
}

TEST(GpuPass, EachLayerOfAnMlpIsOneLaunch) {
  Builder b({floats({1024, 256}), floats({256, 256}), floats({256}), floats({256, 256}), floats({256})});
  const auto [before, after, stats] = effect_of_pass(b.finish({layer(b, layer(b, 0, 1, 2), 3, 4)}));
  constexpr int64_t kActivations = int64_t{1024} * 256 * 4;
  constexpr int64_t kWeights = int64_t{257} * 256 * 4;
  EXPECT_EQ(before.launches, 6);
  EXPECT_EQ(before.bytes, 12 * kActivations + 2 * kWeights);
  EXPECT_EQ(after.launches, 2);
  EXPECT_EQ(after.bytes, 4 * kActivations + 2 * kWeights);
}

TEST(GpuPass, AttentionIsTwoProductsAndOneSoftmax) {
  const ir::Type heads = floats({8, 256, 32});
  Builder b({heads, heads, heads});
  const Expr scores{&b, b.add(Op::Dot, {0, 1}, {{0}, {0}, {2}, {2}}, floats({}))};
  const Value mixed = b.add(Op::Dot, {softmax(scores * 0.125), 2}, {{0}, {0}, {2}, {1}}, floats({}));
  const auto [before, after, stats] = effect_of_pass(b.finish({mixed}));
  constexpr int64_t kScores = int64_t{8} * 256 * 256 * 4;
  EXPECT_EQ(before.launches, 8);
  EXPECT_GE(before.bytes, 12 * kScores);
  EXPECT_EQ(after.launches, 3);
  EXPECT_LT(after.bytes, 6 * kScores);
}

TEST(GpuPass, AProductWritesItsResultInTheOrderThatIsWanted) {
  Builder b({floats({16, 64, 32}), floats({32, 128})});
  const Value sums = b.add(Op::Dot, {0, 1}, {{}, {}, {2}, {0}}, floats({}));
  const auto [before, after, stats] = effect_of_pass(b.finish({b.transpose(sums, {1, 0, 2})}));
  EXPECT_EQ(before.launches, 2);
  EXPECT_EQ(after.launches, 1);
  EXPECT_EQ(stats.nodes_modified, 1);
}

TEST(GpuPass, AConvolutionBlockIsAPadAndAProduct) {
  Builder b({floats({8, 32, 32, 16}), floats({3, 3, 16, 32}), floats({32}), floats({32})});
  const Expr sums{
      &b, b.add(Op::Convolution, {0, 1},
                {{0, 1, 2, 3}, {2, 0, 1, 3}, {0, 1, 2, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}, {1, 1}, {0, 0}, {1}, {1}},
                floats({}))};
  const auto by_channel = [&](Value x) { return sums.wrap(b.broadcast(x, sums.type().dims, {3})); };
  const int64_t result_bytes = sums.type().bytes();
  const auto [before, after, stats] = effect_of_pass(b.finish({maximum(sums * by_channel(2) + by_channel(3), 0)}));
  EXPECT_EQ(before.launches, 4);
  EXPECT_EQ(after.launches, 2);
  EXPECT_EQ(before.bytes - after.bytes, 4 * result_bytes);
}

TEST(GpuPass, AProductWithAnotherUserIsComputedOnce) {
  Builder b({floats({16, 64, 32}), floats({32, 128})});
  const Value sums = b.add(Op::Dot, {0, 1}, {{}, {}, {2}, {0}}, floats({}));
  EXPECT_EQ(effect_of_pass(b.finish({b.transpose(sums, {1, 0, 2}), sums})).stats.nodes_modified, 0);
}

TEST(GpuSchedule, IndependentStepsShareALaunch) {
  Builder b({floats({5000}), floats({70, 90}), floats({3})});
  const ir::Values results = {Expr{&b, 0} * 2, b.fold(Op::Add, 1, {1}), Expr{&b, 2}.apply(Op::Exp)};
  const runtime::Executable executable = compiled(b.finish(results));
  ASSERT_EQ(executable.gpu()->commands().size(), 1);
  EXPECT_EQ(executable.gpu()->commands()[0].steps.size(), 3);
}

TEST(GpuSchedule, ASmallLoopIsOneLaunchAndALargeOneNeedsNoTest) {
  for (const int64_t size : {100, 1'000'000}) {
    Builder b({floats({size})});
    const runtime::Executable executable =
        compiled(b.finish(passes::counted_loop(b, 1000, {0}, 1, [](Builder& inner, Value, const ir::Values& x) {
          return ir::Values{Expr{&inner, x[0]}.apply(Op::Sin)};
        })));
    const gpu::Command& last = executable.gpu()->commands().back();
    EXPECT_EQ(last.kind, size == 100 ? gpu::Command::Kind::Launch : gpu::Command::Kind::While);
    EXPECT_EQ(last.steps.back()->trips, 1000);
  }
}

TEST(GpuSchedule, NeighbouringThreadsOfATransposeTouchNeighbouringElements) {
  Builder b({floats({300, 500})});
  const std::string source = compiled(b.finish({b.transpose(0, {1, 0})})).gpu()->source();
  EXPECT_THAT(source, HasSubstr("near = tid % kSide;"));
  EXPECT_THAT(source, HasSubstr("= from[(left + far) * 500 + near];"));
  EXPECT_THAT(source, HasSubstr("kRowStride = 300;"));
  EXPECT_THAT(source, HasSubstr("to[(top + far) * kRowStride + near] ="));
}

TEST(GpuSchedule, LargeMapsUseVectorsUnlessTheyAreMisaligned) {
  for (const int64_t start : {4, 1}) {
    Builder b({floats({start + (1 << 20)})});
    const std::string source =
        compiled(b.finish({Expr{&b, b.slice_axis(0, 0, start, start + (1 << 20))} + 1})).gpu()->source();
    EXPECT_EQ(source.find("= *(GLOBAL float4*)") != source.npos, start == 4);
    EXPECT_THAT(source, HasSubstr("  *(GLOBAL float4*)"));
  }
}

TEST(GpuSchedule, RandomProgramsStayInsideTheLimitsAndOffTheHost) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const DeviceKind device = seed % 2 == 0 ? DeviceKind::Cuda : DeviceKind::OpenCl;
    // Even seeds have no factorisations, the large ones of which run on the host.
    const runtime::Executable executable(random_trial(2 * seed).program, {.device = device});
    gpu::for_each_command(executable.gpu()->commands(), [&](const gpu::Command& command) {
      EXPECT_NE(command.kind, gpu::Command::Kind::Host) << seed;
      EXPECT_LE(command.launch.threads, kernel::kBlockThreads) << seed;
      EXPECT_LE(command.launch.shared_bytes, runtime::gpu_limits(device).shared_bytes) << seed;
      EXPECT_LE(length(command.launch.arguments), gpu::dialect_of(device).max_parameters) << seed;
    });
  }
}

TEST(GpuSchedule, ArraysPastTwoBillionElementsGetWideIndices) {
  Builder b({{DType::U8, {int64_t{3} << 32}}});
  const runtime::Executable executable = compiled(b.finish({~Expr{&b, 0}}));
  EXPECT_THAT(executable.gpu()->source(), HasSubstr("i64 point"));
  EXPECT_LE(executable.gpu()->commands()[0].launch.blocks, INT32_MAX / kernel::kBlockThreads);
}

TEST(GpuSchedule, MetalRefusesDoubles) {
  const auto source = [](DType dtype) {
    Builder b({{dtype, {8}}});
    return compiled(b.finish({Expr{&b, 0} + 1}), DeviceKind::Metal).gpu()->source();
  };
  EXPECT_THAT(source(DType::F32), HasSubstr("device u8* a1 [[buffer(1)]]"));
  EXPECT_THAT([&] { source(DType::F64); }, testing::ThrowsMessage<Error>(HasSubstr("metal has no f64")));
}

}  // namespace
}  // namespace hotforge::tests
