#include "kernel/rare_lanes.h"

#include <atomic>

#include "kernel/large_angles.h"

// The loop has no vector form without FMAs, nor under a sanitizer.
#pragma clang diagnostic ignored "-Wpass-failed"

namespace hotforge::kernel {
namespace {

std::atomic<bool> rare_mark{false};

using Double = Direct<double>;

template <class Body>
void with_best_isa(const Body& body) {
  static const Isa isa = best_isa();
  with_isa(isa, body);
}

/// Returns whether some angles are too large for f64 as well.
template <Op kOp>
HOTFORGE_INLINE bool patch_in_double(float* __restrict results, const float* __restrict angles, int64_t count) {
  int32_t any_left = 0;
#pragma clang loop vectorize(assume_safety) vectorize_width(8) interleave(disable)
  for (int64_t i = 0; i < count; ++i) {
    const Direct<float> x{angles[i]};
    results[i] = select(math::is_rare<kOp>(x, x), math::of_large_angle(kOp, x), Direct<float>{results[i]}).value;
    any_left |= (abs(x) > math::Format<Double>::kLargeAngle).value;
  }
  return any_left != 0;
}

/// Without `has_usual`, the results hold nothing yet.
template <Op kOp, class T>
void patch(T* __restrict results, const T* x, const T* y, int64_t count, bool has_usual) {
  using V = Direct<T>;
  bool any_left = true;
  with_best_isa([&]<int>() HOTFORGE_ALWAYS_INLINE {
    int32_t any_usual = 0;
#pragma clang loop vectorize_width(8) interleave(disable)
    for (int64_t i = 0; i < count; ++i) any_usual |= (~math::is_rare<kOp>(V{x[i]}, V{y[i]})).value;
    if (any_usual != 0 && !has_usual) {
#pragma clang loop vectorize(assume_safety) vectorize_width(8) interleave(disable)
      for (int64_t i = 0; i < count; ++i) results[i] = math::evaluate<kOp>(V{x[i]}, V{y[i]}).value;
    }
    if constexpr (std::is_same_v<T, float> && kOp != Op::Rem) any_left = patch_in_double<kOp>(results, x, count);
  });
  for (int64_t i = 0; any_left && i < count; ++i) {
    const bool is_rare = kOp == Op::Rem ? math::is_rare<kOp>(V{x[i]}, V{y[i]}).value
                                        : math::is_rare<kOp>(Double{x[i]}, Double{x[i]}).value;
    if (is_rare) results[i] = static_cast<T>(math::rare_result(kOp, x[i], y[i]));
  }
}

template <class T>
void patch_any(Op op, T* results, const T* x, const T* y, int64_t count, bool has_usual) {
  if (!rare_mark.load(std::memory_order_relaxed)) rare_mark.store(true, std::memory_order_relaxed);
  if (op == Op::Sin) return patch<Op::Sin>(results, x, y, count, has_usual);
  if (op == Op::Cos) return patch<Op::Cos>(results, x, y, count, has_usual);
  (op == Op::Tan ? patch<Op::Tan, T> : patch<Op::Rem, T>)(results, x, y, count, has_usual);
}

template <class T>
void patch_lanes(Op op, void* lanes, int64_t count) {
  T* values = static_cast<T*>(lanes);
  patch_any(op, values, values + count, values + 2 * count, count, false);
}

}  // namespace

template <class T>
void patch_rare_results(Op op, T* results, const T* x, const T* y, int64_t count) {
  patch_any(op, results, x, y, count, true);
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
