#include "support/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <vector>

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

}  // namespace
}  // namespace hotforge::tests
