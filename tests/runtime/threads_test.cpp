// scripts/sanitize also runs these under ThreadSanitizer.

#include <gtest/gtest.h>

#include <filesystem>
#include <thread>

#include "harness/random_program.h"
#include "runtime/background.h"
#include "runtime/observer.h"
#include "runtime/program_cache.h"

namespace hotforge::tests {
namespace {

using runtime::Tier;

template <class Body>
void on_threads(int count, Body body) {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < count; ++thread) threads.emplace_back(body, thread);
}

struct Counter : runtime::Observer {
  void step_ran(const runtime::StepRun&) override {}
  void program_ran(const runtime::Executable&, runtime::Interval) override { ++programs; }
  std::atomic<int> programs{0};
};

TEST(Threads, CompileRunTierUpWatchAndClearAtOnce) {
  const std::string folder = fmt::format("{}/hotforge-threads-{}", testing::TempDir(), getpid());
  std::vector<Trial> trials;
  std::vector<Arrays> wanted;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    trials.push_back(random_trial(seed, 8));
    wanted.push_back(run(trials.back().program, {.tier = Tier::Interpreter}, trials.back().inputs));
  }
  const auto counter = std::make_shared<Counter>();
  runtime::ProgramCache& cache = runtime::ProgramCache::instance();
  on_threads(4, [&](int thread) {
    for (size_t turn = 0; turn < 2 * trials.size(); ++turn) {
      const size_t i = (turn + thread / 2) % trials.size();
      const runtime::Options options{.tier = i % 6 == 0 ? Tier::Native : Tier::Auto, .threads = 3, .cache_dir = folder};
      const auto executable = cache.compile(trials[i].program, digest(trials[i].program), options);
      if (thread == 0) runtime::add_observer(counter);
      for (int call = 0; call < 6; ++call)
        EXPECT_EQ(difference(run(*executable, trials[i].inputs), wanted[i], Match::Bits), "") << i;
      if (thread == 0) runtime::remove_observer(counter.get());
      if (thread == 1 && turn % 5 == 0) cache.clear();
    }
  });
  EXPECT_GE(counter->programs, 12 * length(trials));
  cache.clear();
  while (runtime::pending_compiles() > 0) std::this_thread::yield();
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace hotforge::tests
