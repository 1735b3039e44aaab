#include <array>

#include "kernel/scalar.h"
#include "library/library.h"
#include "support/thread_pool.h"

namespace hotforge::library {
namespace {

using ir::Op;

constexpr int64_t kColumnBlock = kernel::RunningFold::kColumnBlock;
/// With fewer, two threads would write to one cache line.
constexpr int64_t kLeastColumns = 16;
/// Short enough that in normally distributed data few blocks round.
constexpr int64_t kFloatBlock = 256;

/// What decides whether some f32 can be added to an f64 in any order: no sum rounds if all are multiples of a power of
/// two, and stay below 2^53 times that.
struct FloatSum {
  static constexpr int kNoBit = 1 << 12;

  double total;
  double magnitude;  ///< The sum of the absolute values.
  int lowest_bit;    ///< The least exponent of a set bit in any of them.

  HOTFORGE_INLINE static FloatSum of(const float* x, int64_t count) {
    constexpr int kLanes = 8;
    using Integers = Vector<int32_t, kLanes>;
    using Floats = Vector<float, kLanes>;
    Vector<double, kLanes> totals = -0.0;
    Vector<double, kLanes> magnitudes = 0;
    Integers lowest = kNoBit;
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats some = i + kLanes <= count
                              ? load_vector<kLanes>(x + i)
                              : __builtin_masked_load(first_lanes<kLanes>(count - i), x + i, Floats(-0.0F));
      const auto wide = __builtin_convertvector(some, Vector<double, kLanes>);
      totals += wide;
      magnitudes += __builtin_elementwise_abs(wide);
      const auto bits = __builtin_bit_cast(Integers, some);
      const Integers exponent = bits >> 23 & 0xff;
      const Integers mantissa = bits | 1 << 23;
      // A power of two, converted, shows its position as its exponent. Both exponents are biased.
      const Integers position =
          __builtin_bit_cast(Integers, __builtin_convertvector(mantissa & -mantissa, Floats)) >> 23;
      // Subnormals count as zero.
      lowest = exponent == 0 ? lowest : __builtin_elementwise_min(lowest, exponent + position - (2 * 127 + 23));
    }
    FloatSum sum{-0.0, 0, __builtin_reduce_min(lowest)};
    for (int lane = 0; lane < kLanes; ++lane) sum.total += totals[lane], sum.magnitude += magnitudes[lane];
    return sum;
  }

  bool is_exact_from(double start) const {
    const auto bits = std::bit_cast<uint64_t>(start);
    const int own =
        start == 0 ? kNoBit
                   : static_cast<int>(bits >> 52 & 0x7ff) + std::countr_zero(bits | uint64_t{1} << 52) - (1023 + 52);
    const int limit = std::min({own, lowest_bit, 900}) + 53;
    // The factor covers the rounding of these sums themselves. Infinities and NaN fail the test.
    return (std::abs(start) + magnitude) * (1 + 0x1p-40) <
           std::bit_cast<double>(static_cast<uint64_t>(limit + 1023) << 52);
  }
};

template <class T, Op kOp>
class ScanRoutine : public kernel::Routine {
 public:
  ScanRoutine(const kernel::RunningFold& scan, Isa isa)
      : outer_(scan.outer), length_(scan.length), inner_(scan.inner), reverse_(scan.reverse), isa_(isa) {}

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext& context) const override {
    // Short rows would spend their time finding out that threads cannot share them.
    if (inner_ == 1 && length_ < kernel::kLeastShare) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t start = row * length_ + (reverse_ ? length_ - 1 : 0);
        const T* from = static_cast<const T*>(buffers[0]) + start;
        T* to = static_cast<T*>(buffers[1]) + start;
        walk(to[0] = from[0], from, to, 1, length_);
      }
      return;
    }
    const int64_t blocks = ceil_div(inner_, kColumnBlock);
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t column = unit % blocks * kColumnBlock;
      const int64_t start = (unit / blocks * length_ + (reverse_ ? length_ - 1 : 0)) * inner_ + column;
      const T* from = static_cast<const T*>(buffers[0]) + start;
      T* to = static_cast<T*>(buffers[1]) + start;
      if (inner_ == 1) {
        along_row(from, to, context.threads);
      } else {
        const int64_t width = std::min(kColumnBlock, inner_ - column);
        const int64_t shares =
            std::clamp<int64_t>(std::min(context.threads / (outer_ * blocks), length_ * width / kernel::kLeastShare), 1,
                                ceil_div(width, kLeastColumns));
        const int64_t each = round_up(ceil_div(width, shares), kLeastColumns);
        parallel_for(context.threads, ceil_div(width, each), [&](int64_t share) {
          const int64_t first = share * each;
          with_isa(isa_, [&]<int>() HOTFORGE_ALWAYS_INLINE {
            down_columns(from + first, to + first, std::min(each, width - first));
          });
        });
      }
    }
  }

 private:
  /// A running f32 sum would lose accuracy with its length.
  using Total = std::conditional_t<std::is_same_v<T, float> && kOp == Op::Add, double, T>;

  /// Other sums and products of floats round at every element, so they have to be taken one after another.
  static constexpr bool kAnyOrder = std::is_integral_v<T> || kOp == Op::Max || kOp == Op::Min;
  static constexpr bool kWidened = !std::is_same_v<Total, T>;

  /// Scans the elements from position `begin` up to `end`, counted in the direction of the scan.
  Total walk(Total total, const T* from, T* to, int64_t begin, int64_t end) const {
    const int64_t step = reverse_ ? -1 : 1;
    for (int64_t i = begin * step; i != end * step; i += step)
      to[i] = static_cast<T>(total = kernel::scalar::apply<kOp, Total>(total, from[i]));
    return total;
  }

  void along_row(const T* from, T* to, int threads) const {
    const Total first = to[0] = from[0];
    const int64_t shares = std::min(threads / outer_, length_ / (4 * kernel::kLeastShare));
    if constexpr (kAnyOrder || kWidened) {
      if (shares > 1) return in_blocks(first, from, to, shares, threads);
    }
    walk(first, from, to, 1, length_);
  }

  /// Threads sum up blocks; one thread finds what each block starts from; and then threads scan the blocks. A block of
  /// a float sum in which something rounds is scanned by the one thread, so the bits are those of a plain walk.
  void in_blocks(Total total, const T* from, T* to, int64_t shares, int threads) const {
    struct Block {
      std::conditional_t<kWidened, FloatSum, Total> sum;
      Total start;
      bool is_done;
    };
    const int64_t size = kWidened ? kFloatBlock : ceil_div(length_, shares);
    const int64_t count = ceil_div(length_ - 1, size);
    const Allocation memory(count * static_cast<int64_t>(sizeof(Block)));
    Block* blocks = memory.as<Block>();
    const auto end_of = [&](int64_t block) { return std::min(length_, 1 + (block + 1) * size); };
    const auto for_blocks = [&](const auto& body) {
      parallel_for(threads, shares, [&](int64_t share) {
        for (int64_t block = count * share / shares; block < count * (share + 1) / shares; ++block)
          body(blocks[block], 1 + block * size, end_of(block));
      });
    };
    for_blocks([&](Block& block, int64_t begin, int64_t end) {
      const T* lowest = reverse_ ? from - (end - 1) : from + begin;
      with_isa(isa_, [&]<int>() HOTFORGE_ALWAYS_INLINE { block.sum = sum_up(lowest, end - begin); });
    });
    for (int64_t i = 0; i < count; ++i) {
      Block& block = blocks[i];
      block.start = total;
      if constexpr (kWidened) {
        block.is_done = !block.sum.is_exact_from(total);
        total = block.is_done ? walk(total, from, to, 1 + i * size, end_of(i)) : total + block.sum.total;
      } else {
        block.is_done = false;
        total = kernel::scalar::apply<kOp, Total>(total, block.sum);
      }
    }
    for_blocks([&](const Block& block, int64_t begin, int64_t end) {
      if (!block.is_done) walk(block.start, from, to, begin, end);
    });
  }

  HOTFORGE_INLINE static auto sum_up(const T* x, int64_t count) {
    if constexpr (kWidened) {
      return FloatSum::of(x, count);
    } else {
      constexpr int kLanes = 16;
      std::array<T, kLanes> lanes;
      lanes.fill(kOp == Op::Add ? T{0} : kOp == Op::Mul ? T{1} : x[0]);
      int64_t i = 0;
      for (; i + kLanes <= count; i += kLanes) {
        for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = kernel::scalar::apply<kOp, T>(lanes[lane], x[i + lane]);
      }
      for (; i < count; ++i) lanes[0] = kernel::scalar::apply<kOp, T>(lanes[0], x[i]);
      for (int lane = 1; lane < kLanes; ++lane) lanes[0] = kernel::scalar::apply<kOp, T>(lanes[0], lanes[lane]);
      return lanes[0];
    }
  }

  HOTFORGE_INLINE void down_columns(const T* from, T* to, int64_t width) const {
    const int64_t step = reverse_ ? -inner_ : inner_;
    std::array<Total, kColumnBlock> totals;
    for (int64_t j = 0; j < width; ++j) totals[j] = to[j] = from[j];
    for (int64_t i = step; i != length_ * step; i += step) {
      for (int64_t j = 0; j < width; ++j)
        to[i + j] = static_cast<T>(totals[j] = kernel::scalar::apply<kOp, Total>(totals[j], from[i + j]));
    }
  }

  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  bool reverse_;
  Isa isa_;
};

}  // namespace

RoutinePointer make_routine(const kernel::RunningFold& scan, Isa isa) {
  const Op combiner = scan.combiner;
  return kernel::with_type(scan.dtype, [&]<class T>(T) -> RoutinePointer {
    if constexpr (sizeof(T) >= 4 && !std::is_unsigned_v<T>) {
      if (combiner == Op::Add) return std::make_unique<ScanRoutine<T, Op::Add>>(scan, isa);
      if (combiner == Op::Mul) return std::make_unique<ScanRoutine<T, Op::Mul>>(scan, isa);
      if (combiner == Op::Max) return std::make_unique<ScanRoutine<T, Op::Max>>(scan, isa);
      if (combiner == Op::Min) return std::make_unique<ScanRoutine<T, Op::Min>>(scan, isa);
    }
    bug("a scan of {} by {} was not expanded", scan.dtype, ir::info(combiner).name);
  });
}

}  // namespace hotforge::library
