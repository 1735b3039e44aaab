#include "kernel/rare_lanes.h"

#include <atomic>

#include "kernel/math.h"

// The loop has no vector form without FMAs, nor under a sanitizer.
#pragma clang diagnostic ignored "-Wpass-failed"

namespace hotforge::kernel {
namespace {

std::atomic<bool> rare_mark{false};

/// Angles that are large for f32 are common in audio and in long contexts, and are ordinary ones for f64.
/// Returns whether some are too large for that as well.
template <Op kOp>
bool patch_in_double(float* __restrict results, const float* __restrict angles, int64_t count) {
  static const Isa isa = best_isa();
  int32_t any_left = 0;
  with_isa(isa, [&]<int>() HOTFORGE_ALWAYS_INLINE {
    int32_t any = 0;
#pragma clang loop vectorize(assume_safety) vectorize_width(8) interleave(disable)
    for (int64_t i = 0; i < count; ++i) {
      const Direct<float> x{angles[i]};
      const Direct<double> wide{angles[i]};
      const auto result = static_cast<float>(math::evaluate<kOp>(wide, wide).value);
      results[i] = select(math::is_rare<kOp>(x, x), Direct<float>{result}, Direct<float>{results[i]}).value;
      any |= math::is_rare<kOp>(wide, wide).value;
    }
    any_left = any;
  });
  return any_left != 0;
}

template <class T>
void patch_lanes(Op op, void* lanes, int64_t count) {
  T* values = static_cast<T*>(lanes);
  patch_rare_results(op, values, values + count, values + 2 * count, count);
}

}  // namespace

template <class T>
void patch_rare_results(Op op, T* results, const T* x, const T* y, int64_t count) {
  if (!rare_mark.load(std::memory_order_relaxed)) rare_mark.store(true, std::memory_order_relaxed);
  if constexpr (std::is_same_v<T, float>) {
    const auto patch = op == Op::Sin   ? patch_in_double<Op::Sin>
                       : op == Op::Cos ? patch_in_double<Op::Cos>
                                       : patch_in_double<Op::Tan>;
    if (op != Op::Rem && !patch(results, x, count)) return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const bool is_rare = op == Op::Rem ? math::is_rare<Op::Rem>(Direct<T>{x[i]}, Direct<T>{y[i]}).value
                                       : math::is_rare<Op::Sin>(Direct<double>{x[i]}, Direct<double>{x[i]}).value;
    if (is_rare) results[i] = static_cast<T>(math::rare_result(op, x[i], y[i]));
  }
}

template void patch_rare_results(Op, float*, const float*, const float*, int64_t);
template void patch_rare_results(Op, double*, const double*, const double*, int64_t);

bool take_rare_mark() {
  return rare_mark.load(std::memory_order_relaxed) && rare_mark.exchange(false, std::memory_order_relaxed);
}

void patch_rare_lanes(int32_t op, int32_t element_bytes, void* lanes, int32_t count) {
  (element_bytes == 4 ? patch_lanes<float> : patch_lanes<double>)(static_cast<Op>(op), lanes, count);
}

}  // namespace hotforge::kernel
