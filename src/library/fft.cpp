#include <array>
#include <atomic>
#include <optional>

#include "library/library.h"
#include "library/matrix_fft.h"
#include "library/strided.h"
#include "support/thread_pool.h"

namespace hotforge::library {
namespace {

/// Shares each loop of one long transform between threads.
struct SharedLoops {
  Isa isa;
  int threads;
  std::byte* workspace;  ///< For a MatrixFft.

  template <class Body>
  void operator()(int64_t count, const Body& body) const {
    // A butterfly is several elements.
    const int64_t shares = std::clamp<int64_t>(count / (kernel::kLeastShare / 4), 1, threads);
    parallel_for(threads, shares, [&](int64_t share) {
      with_isa(isa, [&]<int>() HOTFORGE_ALWAYS_INLINE { body(count * share / shares, count * (share + 1) / shares); });
    });
  }
};

/// The transforms along one axis of an array, a vector of them at a time.
template <class T>
class AxisTransform {
 public:
  AxisTransform(ir::FftType kind, int64_t outer, int64_t length, int64_t inner)
      : kind_(kind),
        length_(length),
        inner_(inner),
        lines_(outer * inner),
        halved_(kind >= ir::kRealFft && length % 2 == 0),
        matrix_(matrix_for(FftPlan<T>::size_for(halved_ ? length / 2 : length))),
        plan_(halved_ ? length / 2 : length, !matrix_) {
    for (int64_t k = 0; halved_ && k <= length / 2; ++k) roots_.push_back(unit_root(k, length).as<T>());
  }

  int64_t workspace_bytes(Isa isa) const {
    return bytes_for(lanes_for(isa, 1)) + (matrix_ ? matrix_->workspace_bytes() : 0);
  }

  /// `from` may be `to` for a complex transform.
  void run(const T* from, T* to, Isa isa, const kernel::CallContext& context) const {
    const int threads = context.threads;
    const int64_t lanes = lanes_for(isa, threads);
    const int64_t groups = ceil_div(lines_, lanes);
    // A few long lines take turns, each on all threads.
    const bool in_turn = matrix_ && lines_ < 4 * int64_t{threads} && length_ >= threads * kernel::kLeastShare;
    const int64_t tasks = lines_ * length_ < 4096 || in_turn ? 1 : std::min<int64_t>(groups, 4 * int64_t{threads});
    parallel_for(threads, tasks, [&](int64_t task) {
      const int64_t room = this->room();
      const kernel::RoutineMemory memory(context, bytes_for(lanes));
      for (int64_t group = groups * task / tasks; group < groups * (task + 1) / tasks; ++group) {
        if (lanes == 1) {
          const SharedLoops loops{isa, static_cast<int>(std::max<int64_t>(1, threads / tasks)),
                                  context.workspace != nullptr ? context.workspace + bytes_for(1) : nullptr};
          transform<1>(from, to, group, memory.as<Pair<T>>(), room, loops);
          continue;
        }
        with_isa(isa, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
          constexpr int kLanes = kBytes / sizeof(T);
          transform<kLanes>(from, to, group * kLanes, memory.as<Pair<Vector<T, kLanes>>>(), room, InlineLoops{});
        });
      }
    });
  }

 private:
  /// Vectors across lines need several lines, and lines that fit in cache together.
  std::optional<MatrixFft<T>> matrix_for(int64_t size) const {
    const bool suits = lines_ < numerics::kFewFftLines ? size >= numerics::kShortestFftMatrix
                                                       : size > numerics::kLongestFftInLanes && inner_ == 1;
    if (!suits || MatrixFft<T>::rows_for(size) == 0) return std::nullopt;
    return MatrixFft<T>(size);
  }

  /// With a thread for each long line, vectors across lines would leave most threads idle.
  int64_t lanes_for(Isa isa, int threads) const {
    const bool alone = matrix_ || lines_ < 3 || (lines_ <= threads && length_ >= kernel::kLeastShare);
    return alone ? 1 : vector_bytes(isa) / static_cast<int64_t>(sizeof(T));
  }

  /// The elements of each of two arrays, both of which start at a cache line.
  int64_t room() const { return round_up((matrix_ ? matrix_->room() : plan_.room()) + 1, 8); }
  int64_t bytes_for(int64_t lanes) const { return 4 * room() * lanes * static_cast<int64_t>(sizeof(T)); }

  /// Moves `count` numbers of each line between memory and the lanes of `vectors`, which are `step` apart.
  template <int kLanes, bool kLoad, class Memory, class Loops>
  HOTFORGE_INLINE void move(Memory* memory, int64_t first_line, int64_t count, T* vectors, int64_t step,
                            const Loops& loops) const {
    const int64_t lanes = std::min<int64_t>(kLanes, lines_ - first_line);
    std::array<int64_t, kLanes> starts;
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t line = first_line + std::min(lane, lanes - 1);
      starts[lane] = inner_ == 1 ? line * count : line / inner_ * count * inner_ + line % inner_ * 2;
    }
    int64_t done = 0;
    if (kLanes == 1 && inner_ == 1 && step == 1) {
      return loops(count, [&](int64_t begin, int64_t end) HOTFORGE_ALWAYS_INLINE {
        if constexpr (kLoad) std::copy(memory + starts[0] + begin, memory + starts[0] + end, vectors + begin);
        if constexpr (!kLoad) std::copy(vectors + begin, vectors + end, memory + starts[0] + begin);
      });
    }
    if constexpr (kLanes > 1)
      done = inner_ == 1 ? move_rows<kLanes, kLoad>(memory, starts, count, vectors, step)
                         : move_columns<kLanes, kLoad>(memory, starts, count, vectors);
    for_each_index(loops, count - done, [&](int64_t left) HOTFORGE_ALWAYS_INLINE {
      const int64_t i = done + left;
      const int64_t offset = inner_ == 1 ? i : i / 2 * 2 * inner_ + i % 2;
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        if constexpr (kLoad) {
          vectors[i * step + lane] = memory[starts[lane] + offset];
        } else {
          memory[starts[lane] + offset] = vectors[i * step + lane];
        }
      }
    });
  }

  template <int kLanes, bool kLoad, class Memory>
  HOTFORGE_INLINE static int64_t move_rows(Memory* memory, const std::array<int64_t, kLanes>& starts, int64_t count,
                                           T* vectors, int64_t step) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      Vector<T, kLanes> square[kLanes];
#pragma unroll
      for (int k = 0; k < kLanes; ++k)
        square[k] = load_vector<kLanes, T>(kLoad ? memory + starts[k] + i : vectors + (i + k) * step);
      transpose_square<kLanes>(square);
#pragma unroll
      for (int k = 0; k < kLanes; ++k) {
        if constexpr (kLoad) {
          store_vector(vectors + (i + k) * step, square[k]);
        } else {
          store_vector(memory + starts[k] + i, square[k]);
        }
      }
    }
    return i;
  }

  template <int kLanes, bool kLoad, class Memory>
  HOTFORGE_INLINE int64_t move_columns(Memory* memory, const std::array<int64_t, kLanes>& starts, int64_t count,
                                       T* vectors) const {
    // Lanes past the last line repeat it, which can make up for a jump between two batches.
    if (starts.back() != starts[0] + 2 * (kLanes - 1) || starts.back() == starts[kLanes - 2]) return 0;
    for (int64_t i = 0; i < count; i += 2) {
      Memory* row = memory + starts[0] + i * inner_;
      if constexpr (kLoad) {
        const auto both = load_vector<2 * kLanes, T>(row);
        store_vector(vectors + i * kLanes, Vector<T, kLanes>(both.even));
        store_vector(vectors + (i + 1) * kLanes, Vector<T, kLanes>(both.odd));
      } else {
        Vector<T, 2 * kLanes> both;
        both.even = load_vector<kLanes>(vectors + i * kLanes);
        both.odd = load_vector<kLanes>(vectors + (i + 1) * kLanes);
        store_vector(row, both);
      }
    }
    return count;
  }

  /// Turns the transform of the even and odd samples, packed as one complex line, into that of the real line; or, on
  /// conjugated data, the other way round.
  template <class V, class Loops>
  HOTFORGE_INLINE void untangle(const Pair<V>* x, Pair<V>* y, const Loops& loops) const {
    const int64_t half = length_ / 2;
    for_each_index(loops, half + 1, [&](int64_t k) HOTFORGE_ALWAYS_INLINE {
      const Pair<V> mirror = x[half - k].conjugate();
      y[k] = ((x[k] + mirror) + (x[k] - mirror).times_minus_i() * roots_[k]).scaled(T{0.5});
    });
  }

  template <int kLanes, class V, class Loops>
  HOTFORGE_INLINE Pair<V>* run_plan(Pair<V>* x, Pair<V>* spare, const Loops& loops) const {
    if constexpr (kLanes == 1) {
      if (matrix_) {
        return plan_.run_around(x, loops, [&](Pair<T>* data) {
          matrix_->run(data, spare, data, false, loops.isa, loops.threads, loops.workspace);
        });
      }
    }
    return plan_.run(x, spare, loops);
  }

  template <int kLanes, class V, class Loops>
  HOTFORGE_INLINE void transform(const T* from, T* to, int64_t line, Pair<V>* x, int64_t room,
                                 const Loops& loops) const {
    Pair<V>* const memory = x;
    const auto other = [&](const Pair<V>* used) { return used == memory ? memory + room : memory; };
    const int64_t size = halved_ ? length_ / 2 : length_;
    const int64_t spectrum = length_ / 2 + 1;
    const bool inverse = kind_ == ir::kInverseFft || kind_ == ir::kInverseRealFft;
    const bool from_real = kind_ == ir::kRealFft;
    const bool to_real = kind_ == ir::kInverseRealFft;
    if constexpr (kLanes == 1) {
      if (matrix_ && inner_ == 1 && !from_real && !to_real && plan_.room() == size) {
        return matrix_->run(reinterpret_cast<const Pair<T>*>(from) + line * size, x,
                            reinterpret_cast<Pair<T>*>(to) + line * size, inverse, loops.isa, loops.threads,
                            loops.workspace);
      }
    }
    if (from_real && !halved_) std::fill_n(x, size, Pair<V>{});
    move<kLanes, true>(from, line, from_real ? length_ : 2 * (to_real ? spectrum : length_), reinterpret_cast<T*>(x),
                       from_real && !halved_ ? 2 * kLanes : kLanes, loops);
    if (to_real) {
      x[0].im = 0;
      if (halved_) x[size].im = 0;
      for (int64_t k = spectrum; !halved_ && k < size; ++k) x[k] = x[size - k].conjugate();
    }
    if (inverse)
      for_each_index(loops, to_real && halved_ ? spectrum : size,
                     [x](int64_t k) HOTFORGE_ALWAYS_INLINE { x[k] = x[k].conjugate(); });
    if (to_real && halved_) untangle(std::exchange(x, other(x)), other(memory), loops);
    x = run_plan<kLanes>(x, other(x), loops);
    if (from_real && halved_) {
      x[size] = x[0];
      untangle(x, other(x), loops);
      x = other(x);
    }
    const T scale = T{1} / static_cast<T>(size);
    if (inverse)
      for_each_index(loops, size,
                     [x, scale](int64_t k) HOTFORGE_ALWAYS_INLINE { x[k] = x[k].conjugate().scaled(scale); });
    move<kLanes, false>(to, line, to_real ? length_ : 2 * (from_real ? spectrum : length_), reinterpret_cast<T*>(x),
                        to_real && !halved_ ? 2 * kLanes : kLanes, loops);
  }

  ir::FftType kind_;
  int64_t length_;
  int64_t inner_;
  int64_t lines_;
  bool halved_;  ///< A real line of even length runs as a complex one of half the length.
  std::optional<MatrixFft<T>> matrix_;
  FftPlan<T> plan_;
  std::vector<Pair<T>> roots_;
};

template <class T>
class FftRoutine : public kernel::Routine {
 public:
  FftRoutine(const kernel::Fourier& fourier, Isa isa)
      : kind_(fourier.kind),
        spectrum_(fourier.spectrum),
        lengths_(fourier.lengths),
        inner_axes_(fourier.inner_axes),
        isa_(isa) {}
  ~FftRoutine() override { delete axes_.load(); }

  int64_t workspace_bytes() const override {
    int64_t most = 0;
    for (const AxisTransform<T>& axis : axes()) most = std::max(most, axis.workspace_bytes(isa_));
    return between_bytes() + most;
  }

  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext& context) const override {
    const kernel::RoutineMemory between(context, between_bytes());
    kernel::CallContext rest = context;
    if (rest.workspace != nullptr) rest.workspace += between_bytes();
    const T* from = static_cast<const T*>(buffers[0]);
    for (const AxisTransform<T>& axis : axes()) {
      T* to = between_bytes() > 0 && &axis != &axes().back() ? between.as<T>() : static_cast<T*>(buffers[1]);
      axis.run(std::exchange(from, to), to, isa_, rest);
    }
  }

 private:
  using Axes = std::vector<AxisTransform<T>>;

  /// A real result has no room for the spectrum between two axes.
  int64_t between_bytes() const {
    return kind_ == ir::kInverseRealFft && lengths_.size() > 1 ? round_up(spectrum_.bytes(), kAlignment) : 0;
  }

  /// Their tables are made at the first use, since a program may be planned and never run.
  const Axes& axes() const {
    const Axes* known = axes_.load(std::memory_order_acquire);
    if (known != nullptr) return *known;
    auto fresh = std::make_unique<const Axes>(plan());
    return axes_.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }

  Axes plan() const {
    const Dims& dims = spectrum_.dims;
    const int64_t rank = length(dims);
    Axes axes;
    for (int64_t i = 0; i < length(lengths_); ++i) {
      // The real transform is along the last axis: first on the way in, and last on the way out.
      const int64_t from_end = kind_ == ir::kInverseRealFft ? length(lengths_) - 1 - i : i;
      const int64_t axis = rank - inner_axes_ - 1 - from_end;
      const auto kind = static_cast<ir::FftType>(from_end == 0 ? kind_ : kind_ % 2);
      axes.emplace_back(kind, product(sublist(dims, 0, axis)), lengths_[length(lengths_) - 1 - from_end],
                        product(sublist(dims, axis + 1, rank)));
    }
    return axes;
  }

  ir::FftType kind_;
  ir::Type spectrum_;
  Dims lengths_;
  int64_t inner_axes_;
  Isa isa_;
  mutable std::atomic<const Axes*> axes_{nullptr};
};

}  // namespace

RoutinePointer make_routine(const kernel::Fourier& fourier, Isa isa) {
  if (ir::real_type(fourier.spectrum.dtype) == ir::DType::F32) return std::make_unique<FftRoutine<float>>(fourier, isa);
  return std::make_unique<FftRoutine<double>>(fourier, isa);
}

}  // namespace hotforge::library
