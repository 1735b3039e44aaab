#include "support/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <random>
#include <thread>
#include <vector>

#include "runtime/background.h"
#include "support/error.h"

namespace hotforge::tests {
namespace {

TEST(ThreadPool, EachTaskRunsOnceEvenWhenNested) {
  for (int round = 0; round < 2000; ++round) {
    const int64_t tasks = round % 37;
    std::vector<std::atomic<int>> runs(tasks);
    parallel_for(1 + round % 5, tasks, [&](int64_t task) { parallel_for(2, 3, [&](int64_t) { ++runs[task]; }); });
    for (const std::atomic<int>& count : runs) ASSERT_EQ(count, 3);
  }
}

TEST(ThreadPool, AnErrorOnAnyThreadReachesTheCaller) {
  for (int64_t failing = 0; failing < 64; ++failing) {
    EXPECT_THROW(parallel_for(4, 64, [&](int64_t task) { require(task != failing, "failed"); }), Error);
  }
}

/// Returns only once that many threads are in it together.
void meet(std::atomic<int>& arrived, int threads) {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  for (++arrived; arrived < threads; std::this_thread::yield())
    ASSERT_TRUE(std::chrono::steady_clock::now() < give_up) << "only " << arrived << " threads came";
}

/// The compiler takes a core from the pool, and earlier tests may have left it work.
void await_compiler() {
  // Its thread gives the core back just after the count falls to zero.
  for (bool busy = true; busy; std::this_thread::sleep_for(std::chrono::milliseconds(50)))
    busy = runtime::pending_compiles() > 0;
}

TEST(ThreadPool, EveryCallerAndEveryInnerJobGetsWorkers) {
  await_compiler();
  widen_pool(6);
  for (int round = 0; round < 20 && !HasFailure(); ++round) {
    std::atomic<int> arrived{0};
    const std::jthread other([&] { parallel_for(2, 2, [&](int64_t) { meet(arrived, 6); }); });
    parallel_for(4, 2, [&](int64_t) { parallel_for(2, 2, [&](int64_t) { meet(arrived, 6); }); });
  }
}

TEST(ThreadPool, InnerJobsKeepToTheThreadsOfTheOutermost) {
  widen_pool(8);
  std::atomic<int> inside{0};
  parallel_for(3, 20, [&](int64_t) {
    parallel_for(8, 20, [&](int64_t) {
      EXPECT_LE(++inside, 3);
      std::this_thread::yield();
      --inside;
    });
  });
}

TEST(ThreadPool, TasksOfAGraphWaitForTheirPredecessors) {
  std::mt19937 random(0);
  for (int round = 0; round < 300; ++round) {
    TaskGraph graph(1 + round % 40);
    std::vector<int> wanted(graph.size());
    for (int32_t task = 1; task < std::ssize(graph); ++task) {
      for (int32_t earlier = 0; earlier < task; ++earlier) {
        if (random() % 8 != 0) continue;
        graph[earlier].push_back(task);
        wanted[task] = std::max(wanted[task], wanted[earlier] + 1);
      }
    }
    std::vector<int> depths(graph.size(), -1);
    const auto body = [&](int64_t task) {
      parallel_for(2, 2, [](int64_t) { std::this_thread::yield(); });
      depths[task] = 0;
      for (int64_t earlier = 0; earlier < task; ++earlier) {
        if (std::ranges::count(graph[earlier], task) > 0) depths[task] = std::max(depths[task], depths[earlier] + 1);
      }
    };
    parallel_graph(1 + round % 4, graph, body, [] {});
    ASSERT_EQ(depths, wanted);
  }
}

TEST(ThreadPool, AnIdleCallerCanEndAGraph) {
  await_compiler();
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> arrived{0};
  std::atomic<bool> stop{false};
  const auto body = [&](int64_t task) {
    EXPECT_LT(task, 2);
    meet(arrived, 2);
    while (std::this_thread::get_id() != caller && !stop) std::this_thread::yield();
  };
  int looks = 0;
  const auto while_idle = [&] {
    if (++looks > 2) stop = true;
    require(looks < 2, "ended");
  };
  EXPECT_THROW(parallel_graph(2, {{2}, {2}, {}}, body, while_idle), Error);
}

}  // namespace
}  // namespace hotforge::tests
