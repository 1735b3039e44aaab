#include "pjrt/pace.h"

#include <unistd.h>

#include <cstring>

namespace hotforge::pjrt {
namespace {

/// Long beside waking another thread and being woken by it, and too short for a caller to overlap much with.
constexpr double kMomentNanoseconds = 2e6;
/// Of one unit of a step's cost: usually, and in the interpreter at its worst.
constexpr double kUsualNanoseconds = 0.5;
constexpr double kMostNanoseconds = 20;
/// Of a foreign routine, for each byte that it touches. Most are LAPACK's.
constexpr double kForeignCostPerByte = 50;

/// A call that does not fit fails at once, and its error is of most use where it was made.
bool fits_in_memory(const kernel::Plan& plan) {
  auto bytes = static_cast<double>(plan.arena_bytes);
  for (const kernel::StorageId id : plan.results) bytes += static_cast<double>(plan.storages[id].bytes);
  static const double kMemory =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  return bytes <= kMemory;
}

}  // namespace

Pace::Pace(const runtime::Executable& executable)
    : may_be_queued_(executable.program() != nullptr && !executable.graph().has_effects) {
  double cost = kernel::expected_time(executable.plan(), executable.options().threads);
  bool has_open_loop = false;
  bool has_foreign_call = false;
  kernel::for_each_step(executable.plan().steps, [&](const kernel::Step& step) {
    has_open_loop |= step.kind == kernel::Step::Kind::While && !step.trips;
    const auto* call = std::get_if<kernel::ForeignCall>(step.work.get());
    if (call == nullptr) return;
    has_foreign_call = true;
    may_be_queued_ &= !call->is_transfer();
    for (const kernel::Access& access : step.accesses) cost += kForeignCostPerByte * static_cast<double>(access.bytes);
  });
  looks_long_ = cost * kUsualNanoseconds >= kMomentNanoseconds && fits_in_memory(executable.plan());
  is_always_brief_ = !has_open_loop && !has_foreign_call && cost * kMostNanoseconds < kMomentNanoseconds;
  for (ir::Value i = 0; has_open_loop && may_be_queued_ && i < executable.graph().parameter_count; ++i) {
    const ir::Type& type = executable.graph().type(i);
    if (type.rank() == 0 && ir::is_signed(type.dtype)) counts_.emplace_back(i, type.dtype);
  }
}

double Pace::size_of(std::span<const runtime::Argument> arguments) const {
  double largest = 1;
  for (const auto& [index, dtype] : counts_) {
    uint64_t bits = 0;
    std::memcpy(&bits, arguments[index].data, ir::byte_size(dtype));
    largest = std::max(largest, ir::decode(dtype, bits));
  }
  return largest;
}

bool Pace::will_take_long(double size) const {
  const auto last = static_cast<double>(last_nanoseconds());
  return last == 0 ? looks_long_ : last * size / last_size_.load(std::memory_order_relaxed) >= kMomentNanoseconds;
}

void Pace::record(int64_t nanoseconds, double size) const {
  last_nanoseconds_.store(std::max<int64_t>(nanoseconds, 1), std::memory_order_relaxed);
  last_size_.store(size, std::memory_order_relaxed);
}

}  // namespace hotforge::pjrt
