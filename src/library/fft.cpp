#include <array>
#include <cmath>
#include <mutex>

#include "library/fft_plan.h"
#include "library/library.h"
#include "library/strided.h"
#include "support/thread_pool.h"

namespace hotforge::library {
namespace {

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
        plan_(halved_ ? length / 2 : length) {
    for (int64_t k = 0; halved_ && k <= length / 2; ++k) {
      const Pair<double> root = unit_root(k, length);
      roots_.push_back({static_cast<T>(root.re), static_cast<T>(root.im)});
    }
  }

  /// `from` may be `to` for a complex transform.
  void run(const T* from, T* to, Isa isa, int threads) const {
    const int64_t lanes = lines_ < 3 ? 1 : vector_bytes(isa) / static_cast<int64_t>(sizeof(T));
    const int64_t groups = ceil_div(lines_, lanes);
    const int64_t tasks = lines_ * length_ < 4096 ? 1 : std::min<int64_t>(groups, 4 * int64_t{threads});
    parallel_for(threads, tasks, [&](int64_t task) {
      const int64_t room = plan_.room() + 1;
      const Allocation memory(4 * room * lanes * static_cast<int64_t>(sizeof(T)));
      with_isa(isa, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
        constexpr int kLanes = kBytes / sizeof(T);
        for (int64_t group = groups * task / tasks; group < groups * (task + 1) / tasks; ++group) {
          if (lanes == 1) {
            transform<1>(from, to, group, memory.as<Pair<T>>(), room);
          } else {
            transform<kLanes>(from, to, group * kLanes, memory.as<Pair<Vector<T, kLanes>>>(), room);
          }
        }
      });
    });
  }

 private:
  /// Moves `count` numbers of each line between memory and the lanes of `vectors`, which are `step` apart.
  template <int kLanes, bool kLoad, class Memory>
  HOTFORGE_INLINE void move(Memory* memory, int64_t first_line, int64_t count, T* vectors, int64_t step) const {
    const int64_t lanes = std::min<int64_t>(kLanes, lines_ - first_line);
    std::array<int64_t, kLanes> starts;
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t line = first_line + std::min(lane, lanes - 1);
      starts[lane] = inner_ == 1 ? line * count : line / inner_ * count * inner_ + line % inner_ * 2;
    }
    int64_t done = 0;
    if constexpr (kLanes > 1)
      done = inner_ == 1 ? move_rows<kLanes, kLoad>(memory, starts, count, vectors, step)
                         : move_columns<kLanes, kLoad>(memory, starts, count, vectors);
    for (int64_t i = done; i < count; ++i) {
      const int64_t offset = inner_ == 1 ? i : i / 2 * 2 * inner_ + i % 2;
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        if constexpr (kLoad) {
          vectors[i * step + lane] = memory[starts[lane] + offset];
        } else {
          memory[starts[lane] + offset] = vectors[i * step + lane];
        }
      }
    }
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
  template <class V>
  HOTFORGE_INLINE void untangle(const Pair<V>* x, Pair<V>* y) const {
    const int64_t half = length_ / 2;
    for (int64_t k = 0; k <= half; ++k) {
      const Pair<V> mirror = x[half - k].conjugate();
      y[k] = ((x[k] + mirror) + (x[k] - mirror).times_minus_i() * roots_[k]).scaled(T{0.5});
    }
  }

  template <int kLanes, class V>
  HOTFORGE_INLINE void transform(const T* from, T* to, int64_t line, Pair<V>* x, int64_t room) const {
    Pair<V>* const memory = x;
    const auto other = [&](const Pair<V>* used) { return used == memory ? memory + room : memory; };
    const int64_t size = halved_ ? length_ / 2 : length_;
    const int64_t spectrum = length_ / 2 + 1;
    const bool inverse = kind_ == ir::kInverseFft || kind_ == ir::kInverseRealFft;
    const bool from_real = kind_ == ir::kRealFft;
    const bool to_real = kind_ == ir::kInverseRealFft;
    if (from_real && !halved_) std::fill_n(x, size, Pair<V>{});
    move<kLanes, true>(from, line, from_real ? length_ : 2 * (to_real ? spectrum : length_), reinterpret_cast<T*>(x),
                       from_real && !halved_ ? 2 * kLanes : kLanes);
    if (to_real) {
      x[0].im = 0;
      if (halved_) x[size].im = 0;
      for (int64_t k = spectrum; !halved_ && k < size; ++k) x[k] = x[size - k].conjugate();
    }
    for (int64_t k = 0; inverse && k < (to_real && halved_ ? spectrum : size); ++k) x[k] = x[k].conjugate();
    if (to_real && halved_) untangle(std::exchange(x, other(x)), other(memory));
    x = plan_.run(x, other(x));
    if (from_real && halved_) {
      x[size] = x[0];
      untangle(x, other(x));
      x = other(x);
    }
    for (int64_t k = 0; inverse && k < size; ++k) x[k] = x[k].conjugate().scaled(T{1} / static_cast<T>(size));
    move<kLanes, false>(to, line, to_real ? length_ : 2 * (from_real ? spectrum : length_), reinterpret_cast<T*>(x),
                        to_real && !halved_ ? 2 * kLanes : kLanes);
  }

  ir::FftType kind_;
  int64_t length_;
  int64_t inner_;
  int64_t lines_;
  bool halved_;  ///< A real line of even length runs as a complex one of half the length.
  FftPlan<T> plan_;
  std::vector<Pair<T>> roots_;
};

template <class T>
class FftRoutine : public kernel::Routine {
 public:
  FftRoutine(ir::FftType kind, const ir::Type& input, const ir::Type& output, Dims lengths, Isa isa)
      : kind_(kind), spectrum_(kind == ir::kInverseRealFft ? input : output), lengths_(std::move(lengths)), isa_(isa) {
    cost = static_cast<double>(spectrum_.elements()) * (4 + std::log2(product(lengths_)));
  }

  std::string name() const override { return fmt::format("fft {}", lengths_); }

  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext& context) const override {
    std::call_once(planned_, [&] { plan(); });
    const bool needs_room = kind_ == ir::kInverseRealFft && axes_.size() > 1;
    const Allocation room(needs_room ? spectrum_.bytes() : 0);
    const T* from = static_cast<const T*>(buffers[0]);
    for (const AxisTransform<T>& axis : axes_) {
      T* to = needs_room && &axis != &axes_.back() ? room.as<T>() : static_cast<T*>(buffers[1]);
      axis.run(std::exchange(from, to), to, isa_, context.threads);
    }
  }

 private:
  void plan() const {
    const Dims& dims = spectrum_.dims;
    const int64_t rank = length(dims);
    axes_.clear();
    for (int64_t i = 0; i < length(lengths_); ++i) {
      // The real transform is along the last axis: first on the way in, and last on the way out.
      const int64_t from_end = kind_ == ir::kInverseRealFft ? length(lengths_) - 1 - i : i;
      const int64_t axis = rank - 1 - from_end;
      const auto kind = static_cast<ir::FftType>(from_end == 0 ? kind_ : kind_ % 2);
      axes_.emplace_back(kind, product(sublist(dims, 0, axis)), lengths_[length(lengths_) - 1 - from_end],
                         product(sublist(dims, axis + 1, rank)));
    }
  }

  ir::FftType kind_;
  ir::Type spectrum_;
  Dims lengths_;
  Isa isa_;
  mutable std::once_flag planned_;
  mutable std::vector<AxisTransform<T>> axes_;
};

}  // namespace

RoutinePointer make_fft(ir::FftType kind, const ir::Type& input, const ir::Type& output, const Dims& lengths, Isa isa) {
  if (ir::real_type(input.dtype) == ir::DType::F32)
    return std::make_unique<FftRoutine<float>>(kind, input, output, lengths, isa);
  return std::make_unique<FftRoutine<double>>(kind, input, output, lengths, isa);
}

}  // namespace hotforge::library
