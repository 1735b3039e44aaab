// Blocks, warps and barriers. Each thread is a fiber.

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <cfenv>
#include <cstring>
#include <vector>

#include "stand_in.h"

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
extern "C" {
unsigned threadIdx;
unsigned blockIdx;
alignas(128) unsigned char emulated_shared[stand_in::kMostShared + 128];
}

namespace stand_in {
namespace {

using boost::context::fiber;

constexpr size_t kStackBytes = 512 << 10;
constexpr unsigned char kUnwritten = 0xff;

struct KeptStack {
  boost::context::stack_context allocate() const {
    static std::array<void*, 1024> stacks;
    if (stacks[thread] == nullptr) stacks[thread] = std::malloc(kStackBytes);
    return {kStackBytes, static_cast<char*>(stacks[thread]) + kStackBytes};
  }
  void deallocate(boost::context::stack_context&) const {}
  unsigned thread;
};

struct Thread {
  fiber own;
  fiber scheduler;
  bool waiting = false;
};

struct Warp {
  const void* instruction = nullptr;
  std::array<const void*, kWarp> data{};
  int arrived = 0;
};

std::vector<Thread> threads;
std::vector<Warp> warps;
size_t at_barrier = 0;
size_t block_shared_bytes = 0;

void wait() {
  Thread& self = threads[threadIdx];
  self.waiting = true;
  self.scheduler = std::move(self.scheduler).resume();
}

/// A fiber starts with the floating-point mode of its maker.
void flush_subnormals() {
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  __builtin_arm_wsr64("fpcr", __builtin_arm_rsr64("fpcr") | 1 << 24);
#endif
}

void run_block(const Kernel& kernel, void* const* arguments) {
  for (unsigned id = 0; id < threads.size(); ++id) {
    threads[id].own = fiber(std::allocator_arg, KeptStack{id}, [&, id](fiber&& scheduler) {
      threads[id].scheduler = std::move(scheduler);
      kernel.entry(arguments);
      expect_no_copies();
      return std::move(threads[id].scheduler);
    });
  }
  // One order or the other shows up a missing barrier. A warp runs as far as it can before the next begins.
  const auto nth = [](size_t index, size_t count) { return blockIdx % 2 == 0 ? index : count - 1 - index; };
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t turn = 0; turn < warps.size();) {
      bool warp_moved = false;
      for (size_t lane = 0; lane < kWarp; ++lane) {
        threadIdx = nth(turn, warps.size()) * kWarp + nth(lane, kWarp);
        if (threadIdx >= threads.size() || !threads[threadIdx].own || threads[threadIdx].waiting) continue;
        fiber& own = threads[threadIdx].own;
        own = std::move(own).resume();
        moved = warp_moved = true;
      }
      if (!warp_moved) ++turn;
    }
  }
  expect(std::ranges::none_of(threads, &Thread::waiting), "threads wait at a barrier or a shuffle that others skip");
}

}  // namespace

void run_grid(const Kernel& kernel, unsigned blocks, unsigned count, size_t shared_bytes, void* const* arguments) {
  std::fenv_t saved;
  std::fegetenv(&saved);
  flush_subnormals();
  threads.resize(count);
  warps.assign((count + kWarp - 1) / kWarp, {});
  block_shared_bytes = shared_bytes;
  const std::span beyond(emulated_shared + shared_bytes, 128);
  for (blockIdx = blocks; blockIdx-- > 0;) {
    std::memset(emulated_shared, kUnwritten, shared_bytes + beyond.size());
    run_block(kernel, arguments);
    expect(std::ranges::count(beyond, kUnwritten) == beyond.size(), "a block wrote past its shared memory");
  }
  std::fesetenv(&saved);
}

void meet_in_warp(const void* instruction, const void* data, void (*act)(std::span<const void* const, kWarp>)) {
  Warp& warp = warps[threadIdx / kWarp];
  expect(warp.arrived == 0 || warp.instruction == instruction, "the lanes of a warp are at different instructions");
  warp.instruction = instruction;
  warp.data[threadIdx % kWarp] = data;
  if (++warp.arrived < kWarp) return wait();
  warp.arrived = 0;
  act(warp.data);
  for (Thread& lane : std::span(threads).subspan(threadIdx / kWarp * size_t{kWarp}, kWarp)) lane.waiting = false;
}

void* shared_at(uint32_t address, size_t bytes) {
  expect(address % bytes == 0 && address + bytes <= block_shared_bytes, "a shared address is misaligned or outside");
  return emulated_shared + address;
}

extern "C" void __syncthreads() {
  if (++at_barrier < threads.size()) return wait();
  at_barrier = 0;
  for (Thread& thread : threads) thread.waiting = false;
}

extern "C" void emulate_shuffle(unsigned mask, const void* value, void* result, size_t bytes, unsigned source) {
  struct Lane {
    const void* value;
    void* result;
    size_t bytes;
    unsigned source;
  };
  expect(mask == ~0U, "only shuffles of whole warps are emulated");
  const Lane own{value, result, bytes, source < kWarp ? source : threadIdx % kWarp};
  meet_in_warp(__builtin_return_address(0), &own, [](std::span<const void* const, kWarp> lanes) {
    for (const void* each : lanes) {
      const Lane& lane = *static_cast<const Lane*>(each);
      std::memcpy(lane.result, static_cast<const Lane*>(lanes[lane.source])->value, lane.bytes);
    }
  });
}

}  // namespace stand_in
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
