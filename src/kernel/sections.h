#pragma once

#include "kernel/plan.h"
#include "support/thread_pool.h"

/// Which steps can run side by side. A *strand* is a few neighbouring steps that one thread runs in order: a costly
/// step, or enough cheap ones to be worth handing over. A *section* is a run of strands, with the order that their
/// reads and writes impose. Only steps that cannot keep all threads busy gain from it, so most plans have no section.
namespace hotforge::kernel {

constexpr size_t kMostStrands = 1024;

struct Section {
  /// Strand i has the steps from bounds[i] up to bounds[i + 1].
  std::vector<int32_t> bounds;
  TaskGraph later;
};

class SectionFinder {
 public:
  /// Whether temporaries have their places in the arena. Then those that share memory order their steps too.
  enum class Memory : uint8_t { Unplaced, Placed };

  SectionFinder(const Plan& plan, int threads, Memory memory) : plan_(plan), threads_(threads), memory_(memory) {}

  /// Those of one block of the plan, in order.
  std::vector<Section> find(const Steps& steps, bool in_loop) const;

 private:
  const Plan& plan_;
  int threads_;
  Memory memory_;
};

/// A guess at the time of a whole call, in the unit of Kernel::cost. A loop of unknown length counts as a long one.
double expected_time(const Plan& plan, int threads);

}  // namespace hotforge::kernel
