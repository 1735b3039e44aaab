// Steps that run side by side, and calls that are queued. scripts/sanitize also runs these under ThreadSanitizer.

#include <gtest/gtest.h>

#include <thread>

#include "harness/random_program.h"
#include "import/import.h"
#include "ir/expr.h"
#include "passes/rewrite.h"
#include "pjrt/objects.h"
#include "runtime/interrupt.h"

namespace hotforge::tests {
namespace {

using runtime::Executable;
using runtime::Tier;

int64_t count_sections(const exec::Block& body) {
  int64_t count = length(body.sections);
  exec::for_each_task(body, [&](const exec::Task& task) {
    for (const exec::Block& block : task.blocks) count += length(block.sections);
  });
  return count;
}

/// Random programs are small, so their steps are made to look long and indivisible.
TEST(Sections, RandomProgramsKeepTheirBits) {
  int64_t sections = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    const Trial trial = random_trial(seed, 30);
    const auto plain =
        std::make_shared<const Executable>(trial.program, runtime::Options{.tier = Tier::Interpreter, .threads = 4});
    const Executable spread(plain, Tier::Interpreter, [](ir::Graph&, kernel::Plan& plan) {
      kernel::for_each_step(plan.steps, [](kernel::Step& step) {
        if (step.kind != kernel::Step::Kind::Group) step.grain = step.extent, step.cost = 1e6;
      });
    });
    sections += count_sections(spread.program()->body());
    ASSERT_EQ(difference(run(spread, trial.inputs), run(*plain, trial.inputs), Match::Bits), "") << seed;
  }
  EXPECT_GT(sections, 50);
}

/// Two loops that share nothing.
ir::Program two_loops(int64_t trips) {
  const ir::Type type{ir::DType::I32, {300}};
  ir::Builder b({type, type});
  ir::Values results;
  for (const ir::Value x : {0, 1}) {
    append(results,
           passes::counted_loop(b, trips, {x}, 1, [](ir::Builder& inner, ir::Value, const ir::Values& carries) {
             return ir::Values{ir::Expr{&inner, inner.reverse(carries[0], {0})} * 3 + 1};
           }));
  }
  return {.graph = b.finish(results)};
}

TEST(Sections, LoopsRunSideBySideAndEndTogether) {
  Random random(0);
  const Arrays inputs = inputs_for(two_loops(1).graph, whole_numbers, random);
  for (const Tier tier : {Tier::Interpreter, Tier::Native}) {
    const Executable brief(two_loops(2001), {.tier = tier, .threads = 2});
    EXPECT_EQ(count_sections(brief.program()->body()), 1);
    EXPECT_EQ(difference(run(brief, inputs), run(two_loops(2001), {.tier = tier}, inputs), Match::Bits), "");

    const Executable endless(two_loops(INT32_MAX), {.tier = tier, .threads = 2});
    std::atomic<int32_t> flag{0};
    const std::jthread canceller([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      flag = 1;
    });
    const runtime::Cancellation cancellation(flag);
    EXPECT_THROW(run(endless, inputs), Interrupted);
  }
}

/// Adds one to each element in a loop, for long enough to be queued.
constexpr std::string_view kStep = R"(
!t = tensor<64xi32>
func.func @main(%a: !t {tf.aliasing_output = 0 : i32}) -> !t {
  %one = stablehlo.constant dense<1> : !t
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %x = %a) : tensor<i32>, !t
  cond {
    %end = stablehlo.constant dense<400000> : tensor<i32>
    %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %two = stablehlo.constant dense<2> : tensor<i32>
    %next = stablehlo.add %i, %two : tensor<i32>
    %sum = stablehlo.add %x, %one : !t
    stablehlo.return %next, %sum : tensor<i32>, !t
  }
  return %r#1 : !t
})";

template <class Args>
Args called(Args args) {
  args.struct_size = sizeof(args);
  pjrt::call(args);
  return args;
}

TEST(QueuedCalls, ThreadsHandEachOtherArraysThatAreNotReady) {
  PJRT_Client* client = called(PJRT_Client_Create_Args{}).client;
  client->options.tier = Tier::Interpreter;
  const PJRT_Program program{.struct_size = sizeof(program),
                             .code = const_cast<char*>(kStep.data()),
                             .code_size = kStep.size(),
                             .format = "mlir",
                             .format_size = 4};
  PJRT_LoadedExecutable* step = called(PJRT_Client_Compile_Args{.client = client, .program = &program}).executable;
  std::array<int32_t, 64> values{};
  const int64_t size = values.size();
  PJRT_Buffer* array =
      called(PJRT_Client_BufferFromHostBuffer_Args{
                 .client = client, .data = values.data(), .type = PJRT_Buffer_Type_S32, .dims = &size, .num_dims = 1})
          .buffer;

  constexpr int kThreads = 3;
  constexpr int kTurns = 4;
  std::mutex mutex;
  std::atomic<int> ready{0};
  const auto take_turn = [&] {
    const std::lock_guard lock(mutex);
    PJRT_Buffer* const given = array;
    PJRT_Buffer* const* arguments = &given;
    PJRT_Buffer** results = &array;
    PJRT_Event* done = nullptr;
    called(PJRT_LoadedExecutable_Execute_Args{.executable = step,
                                              .argument_lists = &arguments,
                                              .num_devices = 1,
                                              .num_args = 1,
                                              .output_lists = &results,
                                              .device_complete_events = &done});
    const auto count = [](PJRT_Error* error, void* counter) {
      *static_cast<std::atomic<int>*>(counter) += error == nullptr ? 1 : 0;
    };
    called(PJRT_Event_OnReady_Args{.event = done, .callback = count, .user_arg = &ready});
    called(PJRT_Event_Destroy_Args{.event = done});
    called(PJRT_Buffer_Destroy_Args{.buffer = given});
  };
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&] {
        for (int turn = 0; turn < kTurns; ++turn) take_turn(), std::this_thread::yield();
      });
    }
  }
  EXPECT_NE(array->block->computed, nullptr);
  called(PJRT_LoadedExecutable_Destroy_Args{.executable = step});
  PJRT_Event* copied =
      called(PJRT_Buffer_ToHostBuffer_Args{.src = array, .dst = values.data(), .dst_size = sizeof(values)}).event;
  called(PJRT_Event_Await_Args{.event = copied});
  called(PJRT_Event_Destroy_Args{.event = copied});
  called(PJRT_Buffer_Destroy_Args{.buffer = array});
  called(PJRT_Client_Destroy_Args{.client = client});
  EXPECT_EQ(ready, kThreads * kTurns);
  EXPECT_EQ(std::ranges::count(values, kThreads * kTurns * 200000), size);
}

}  // namespace
}  // namespace hotforge::tests
