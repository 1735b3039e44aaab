#include "library/matrix_lanes.h"

#include <array>
#include <numeric>

#include "ir/numerics.h"
#include "library/strided.h"

namespace hotforge::library {
namespace {

using namespace numerics::factorisation;

/// The matrices from `first` on that share vectors. Lanes past the last of them repeat it.
template <class T, int kBytes>
struct Group {
  static constexpr int kLanes = kBytes / sizeof(T);
  using V = Vector<T, kLanes>;

  int64_t first;
  int64_t count;

  template <bool kLoad>
  HOTFORGE_INLINE void move(void* buffer, int64_t elements, V* vectors) const {
    T* matrices[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      matrices[lane] = static_cast<T*>(buffer) + (first + std::min<int64_t>(lane, count - 1)) * elements;
    for (int64_t i = 0; elements < kLanes && i < elements; ++i) {
      for (int lane = 0; lane < kLanes; ++lane) {
        if constexpr (kLoad) vectors[i][lane] = matrices[lane][i];
        if constexpr (!kLoad) matrices[lane][i] = vectors[i][lane];
      }
    }
    // The last square overlaps the one before it.
    for (int64_t next = 0; elements >= kLanes && next < elements; next += kLanes) {
      const int64_t i = std::min(next, elements - kLanes);
      V square[kLanes];
#pragma unroll
      for (int k = 0; k < kLanes; ++k) square[k] = kLoad ? load_vector<kLanes>(matrices[k] + i) : vectors[i + k];
      transpose_square<kLanes>(square);
#pragma unroll
      for (int k = 0; k < kLanes; ++k) {
        if constexpr (kLoad) vectors[i + k] = square[k];
        if constexpr (!kLoad) store_vector(matrices[k] + i, square[k]);
      }
    }
  }
  HOTFORGE_INLINE void load(void* buffer, int64_t elements, V* to) const { move<true>(buffer, elements, to); }
  HOTFORGE_INLINE void store(void* buffer, int64_t elements, V* from) const { move<false>(buffer, elements, from); }
};

template <class V>
HOTFORGE_INLINE void subtract_row(V* row, V factor, const V* other, int64_t begin, int64_t end) {
#pragma clang loop unroll(disable)
  for (int64_t j = begin; j < end; ++j) row[j] = __builtin_elementwise_fma(-factor, other[j], row[j]);
}

int64_t vectors_for(const kernel::Cholesky& work) { return work.size * work.size; }
int64_t vectors_for(const kernel::Lu& work) { return work.rows * work.columns; }
int64_t vectors_for(const kernel::Substitution& work) { return work.size * (work.size + work.columns); }

template <class T, int kBytes, class V>
HOTFORGE_INLINE void run_group(const kernel::Cholesky& work, Group<T, kBytes> group, void* const* buffers, V* u) {
  const int64_t size = work.size;
  group.load(buffers[0], size * size, u);
  for (int64_t k = 0; k < size; ++k) {
    V* row = u + k * size;
    row[k] = __builtin_elementwise_sqrt(row[k]);
    for (int64_t j = k + 1; j < size; ++j) row[j] /= row[k];
    for (int64_t i = k + 1; i < size; ++i) subtract_row(u + i * size, row[i], row, i, size);
  }
  // A failure anywhere reaches the last pivot.
  const auto positive = u[size * size - 1] > 0;
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j < size; ++j)
      u[i * size + j] = j < i ? V{} : positive ? u[i * size + j] : V(std::numeric_limits<T>::quiet_NaN());
  }
  group.store(buffers[1], size * size, u);
}

template <class T, int kBytes, class V>
HOTFORGE_INLINE void run_group(const kernel::Substitution& work, Group<T, kBytes> group, void* const* buffers, V* a) {
  const int64_t size = work.size;
  const int64_t columns = work.columns;
  V* x = a + size * size;
  group.load(buffers[0], size * size, a);
  group.load(buffers[1], size * columns, x);
  for (int64_t step = 0; step < size; ++step) {
    const int64_t k = work.lower ? step : size - 1 - step;
    for (int64_t j = 0; j < columns; ++j) {
      V& entry = x[k * columns + j];
      const V known = entry = work.unit_diagonal ? entry : entry / a[k * size + k];
#pragma clang loop unroll(disable)
      for (int64_t i = work.lower ? k + 1 : 0; i < (work.lower ? size : k); ++i)
        x[i * columns + j] = __builtin_elementwise_fma(-a[i * size + k], known, x[i * columns + j]);
    }
  }
  group.store(buffers[2], size * columns, x);
}

template <class T, int kBytes, class V>
HOTFORGE_INLINE void run_group(const kernel::Lu& work, Group<T, kBytes> group, void* const* buffers, V* a) {
  const int64_t rows = work.rows;
  const int64_t columns = work.columns;
  const int64_t steps = std::min(rows, columns);
  int32_t* swaps = static_cast<int32_t*>(buffers[2]) + group.first * steps;
  group.load(buffers[0], rows * columns, a);
  for (int64_t k = 0; k < steps; ++k) {
    V* top = a + k * columns;
    V best = static_cast<T>(k);
    V heaviest = __builtin_elementwise_abs(top[k]);
    for (int64_t i = k + 1; i < rows; ++i) {
      const V weight = __builtin_elementwise_abs(a[i * columns + k]);
      best = weight > heaviest ? V(static_cast<T>(i)) : best;
      heaviest = weight > heaviest ? weight : heaviest;
    }
    uint32_t chosen = 0;
    for (int lane = 0; lane < group.count; ++lane)
      chosen |= 1U << (swaps[lane * steps + k] = static_cast<int32_t>(best[lane]));
    for (chosen &= ~(1U << k); chosen != 0; chosen &= chosen - 1) {
      V* other = a + std::countr_zero(chosen) * columns;
      const auto here = best == static_cast<T>(std::countr_zero(chosen));
      for (int64_t j = 0; j < columns; ++j) {
        const V kept = top[j];
        top[j] = here ? other[j] : kept;
        other[j] = here ? kept : other[j];
      }
    }
    const V pivot = top[k] == 0 ? V(1) : top[k];
    for (V* row = top + columns; row != a + rows * columns; row += columns)
      subtract_row(row, row[k] /= pivot, top, k + 1, columns);
  }
  group.store(buffers[1], rows * columns, a);
  for (int64_t lane = 0; lane < group.count; ++lane) {
    int32_t* order = static_cast<int32_t*>(buffers[3]) + (group.first + lane) * rows;
    std::iota(order, order + rows, 0);
    for (int64_t k = 0; k < steps; ++k) std::swap(order[k], order[swaps[lane * steps + k]]);
  }
}

template <class T, class Work>
class LaneRoutine : public kernel::Routine {
 public:
  LaneRoutine(const Work& work, Isa isa) : work_(work), isa_(isa) {}

  int64_t workspace_bytes() const override { return vectors_for(work_) * vector_bytes(isa_); }

  /// A range takes the groups that start in it, so that ranges of any length fill their vectors.
  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext& context) const override {
    thread_local Scratch own;
    std::byte* memory = context.workspace != nullptr ? context.workspace : own.get<std::byte>(workspace_bytes());
    with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
      using G = Group<T, kBytes>;
      for (int64_t first = round_up(begin, G::kLanes); first < end; first += G::kLanes) {
        run_group(work_, G{first, std::min<int64_t>(G::kLanes, work_.batch - first)}, buffers,
                  reinterpret_cast<typename G::V*>(memory));
      }
    });
  }

 private:
  Work work_;
  Isa isa_;
};

template <class Work>
RoutinePointer make_if(bool is_small, const Work& work, Isa isa) {
  if (!is_small || work.batch < kLeastBatch || ir::is_complex(work.dtype)) return nullptr;
  if (work.dtype == ir::DType::F32) return std::make_unique<LaneRoutine<float, Work>>(work, isa);
  return std::make_unique<LaneRoutine<double, Work>>(work, isa);
}

}  // namespace

RoutinePointer make_routine_in_lanes(const kernel::Cholesky& cholesky, Isa isa) {
  return make_if(cholesky.size <= kLargestInLanes, cholesky, isa);
}

RoutinePointer make_routine_in_lanes(const kernel::Lu& lu, Isa isa) {
  return make_if(std::max(lu.rows, lu.columns) <= kLargestLuInLanes, lu, isa);
}

/// Eight columns fill a vector by themselves.
RoutinePointer make_routine_in_lanes(const kernel::Substitution& solve, Isa isa) {
  return make_if(solve.size <= kLargestInLanes && solve.columns < 8, solve, isa);
}

}  // namespace hotforge::library
