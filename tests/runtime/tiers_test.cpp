#include <gtest/gtest.h>
#include <malloc.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "harness/run.h"
#include "import/import.h"
#include "runtime/disk_cache.h"
#include "runtime/program_cache.h"

namespace hotforge::tests {
namespace {

using runtime::Tier;

/// Nine iterations that swap a large carry, keep a small one, and tell the host of each.
constexpr std::string_view kLoop = R"(
!big = tensor<3000xf32>
func.func @main(%a: !big, %s: tensor<f32>) -> (!big, tensor<f32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %x = %a, %y = %s) : tensor<i32>, !big, tensor<f32>
  cond {
    %end = stablehlo.constant dense<9> : tensor<i32>
    %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %token = stablehlo.after_all : !stablehlo.token
    %sent = "stablehlo.send"(%i, %token) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>, is_host_transfer = true} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %back = stablehlo.reverse %x, dims = [0] : !big
    %wave = stablehlo.sine %back : !big
    %sum = stablehlo.add %wave, %x : !big
    %total = stablehlo.reduce(%sum init: %y) applies stablehlo.add across dimensions = [0] : (!big, tensor<f32>) -> tensor<f32>
    stablehlo.return %next, %sum, %total : tensor<i32>, !big, tensor<f32>
  }
  return %r#1, %r#2 : !big, tensor<f32>
})";

struct TierUpAt : kernel::HostChannels {
  TierUpAt(const runtime::Executable& target, int32_t when) : executable(target), iteration(when) {}

  void send(int64_t, std::span<const std::byte> data) override {
    EXPECT_EQ(*reinterpret_cast<const int32_t*>(data.data()), sends);
    if (sends++ == iteration) executable.make_native();
  }
  void receive(int64_t, std::span<std::byte>) override { FAIL(); }

  const runtime::Executable& executable;
  int32_t iteration;
  int32_t sends = 0;
};

TEST(TierUp, AnyIterationMayBeTheLastInterpretedOne) {
  const ir::Program program = import::read_program(kLoop);
  Random random(0);
  const Arrays inputs = inputs_for(program.graph, whole_numbers, random);
  Arrays want;
  for (const int32_t iteration : {-1, 0, 1, 2, 7, 8}) {
    const runtime::Executable executable(program, {.tier = Tier::Auto});
    ASSERT_EQ(executable.native_bytes(), 0);
    TierUpAt host(executable, iteration);
    const Arrays got = run(executable, inputs, &host);
    EXPECT_EQ(host.sends, 9);
    EXPECT_EQ(executable.native_bytes() > 0, iteration >= 0);
    if (iteration < 0) want = got;
    EXPECT_EQ(difference(got, want, Match::Bits), "") << iteration;
  }
}

ir::Program arithmetic(int size, double constant, const char* operands) {
  return import::read_program(fmt::format(R"(
    !t = tensor<{}xf32>
    func.func @main(%a: !t, %b: !t) -> !t {{
      %c = stablehlo.constant dense<{:.1f}> : !t
      %d = stablehlo.subtract {} : !t
      %e = stablehlo.multiply %d, %c : !t
      return %e : !t
    }})",
                                          size, constant, operands));
}

TEST(TierUp, ThreadsKeepRunningWhileAnotherCompiles) {
  const ir::Program program = arithmetic(100'000, 3, "%a, %b");
  const runtime::Executable executable(program, {.tier = Tier::Auto, .threads = 2});
  Random random(0);
  const Arrays inputs = inputs_for(program.graph, wild_numbers, random);
  const Arrays want = run(executable, inputs);
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    callers.emplace_back([&] {
      for (int call = 0; call < 100; ++call) ASSERT_EQ(difference(run(executable, inputs), want, Match::Bits), "");
    });
  }
  executable.make_native();
}

TEST(Caches, AnEdgeAShapeOrAConstantKeepsProgramsApart) {
  const runtime::Options options{.tier = Tier::Interpreter};
  const auto compile = [&](const ir::Program& program) {
    return runtime::ProgramCache::instance().compile(program, digest(program), options);
  };
  std::set<std::shared_ptr<const runtime::Executable>> executables;
  std::set<std::string> kernels;
  for (const ir::Program& program :
       {arithmetic(8, 3, "%a, %b"), arithmetic(8, 3, "%b, %b"), arithmetic(9, 3, "%a, %b"), arithmetic(8, 5, "%a, %b"),
        arithmetic(8, 0.0, "%a, %b"), arithmetic(8, -0.0, "%a, %b")}) {
    const auto executable = compile(program);
    EXPECT_TRUE(executables.insert(executable).second);
    EXPECT_TRUE(kernels.insert(executable->plan().steps[0].kernel->digest.to_string()).second);
  }
  EXPECT_FALSE(executables.contains(compile(arithmetic(8, 3, "%b, %a"))));
  // The same program on other lines is not planned again.
  EXPECT_EQ(compile(arithmetic(8, 3, "\n\n%a, %b"))->plan().steps[0].kernel,
            compile(arithmetic(8, 3, "%a, %b"))->plan().steps[0].kernel);
}

int64_t mappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

TEST(NativeCode, TwentyThousandObjectsShareAFewMappings) {
  const runtime::Executable executable(arithmetic(8, 3, "%a, %b"), {.tier = Tier::Interpreter});
  const std::string object = native::compile(*executable.plan().steps[0].kernel, best_isa());
  const int64_t before = mappings();
  std::deque<native::LoadedCode> loaded;
  for (int i = 0; i < 20'000; ++i) loaded.emplace_back(object);
  EXPECT_LT(mappings() - before, 100);
}

TEST(NativeCode, IsFreedWithItsLastExecutable) {
  const int64_t before = runtime::code_stats().native_bytes;
  auto executable =
      std::make_unique<runtime::Executable>(arithmetic(77, 3, "%a, %b"), runtime::Options{.tier = Tier::Native});
  EXPECT_GT(runtime::code_stats().native_bytes, before);
  executable.reset();
  EXPECT_EQ(runtime::code_stats().native_bytes, before);
}

TEST(Caches, TenThousandCompilesLeaveMemoryFlat) {
  Random random(0);
  const Arrays inputs = inputs_for(arithmetic(8, 0, "%a, %b").graph, whole_numbers, random);
  // Freed code is swept up now and then, so the use rises and falls. Its peak must not move.
  const auto peak_during = [&](int first, int last) {
    int64_t peak = 0;
    for (int constant = first; constant < last; ++constant) {
      const ir::Program program = arithmetic(8, constant, "%a, %b");
      const runtime::Options options{.tier = constant % 25 == 0 ? Tier::Native : Tier::Interpreter};
      run(*runtime::ProgramCache::instance().compile(program, digest(program), options), inputs);
      if (constant % 25 == 0) peak = std::max(peak, static_cast<int64_t>(mallinfo2().uordblks));
    }
    return peak;
  };
  const int64_t before = peak_during(0, 3000);
  EXPECT_LT(peak_during(3000, 13'000) - before, 200 << 10);
}

TEST(DiskCache, StaysWithinItsCapacityAndRefusesWhatOthersCouldWrite) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::path(testing::TempDir()) / fmt::format("hotforge-cache-{}", getpid());
  constexpr int64_t kCapacity = 1 << 20;
  const runtime::DiskCache cache(folder, kCapacity);
  const std::string object(7000, 'x');
  for (uint64_t key = 0; key < 1000; ++key) cache.store({key, 1}, object);
  cache.store({7, 2}, "last");
  EXPECT_EQ(cache.find({7, 2}), "last");
  EXPECT_EQ(cache.find({7, 3}), std::nullopt);
  int64_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    bytes += static_cast<int64_t>(entry.file_size());
    fs::permissions(entry, fs::perms::others_write, fs::perm_options::add);
  }
  EXPECT_LE(bytes, kCapacity);
  EXPECT_GT(bytes, kCapacity / 4);
  EXPECT_EQ(cache.find({7, 2}), std::nullopt);
  fs::remove_all(folder);
}

}  // namespace
}  // namespace hotforge::tests
