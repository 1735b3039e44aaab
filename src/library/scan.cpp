#include <array>

#include "kernel/scalar.h"
#include "library/library.h"

namespace hotforge::library {
namespace {

using ir::Op;

constexpr int64_t kColumnBlock = 256;

template <class T, Op kOp>
class ScanRoutine : public kernel::Routine {
 public:
  ScanRoutine(const ir::Type& type, int64_t axis, bool reverse, Isa isa)
      : length_(type.dims[axis]),
        inner_(product(sublist(type.dims, axis + 1, type.rank()))),
        reverse_(reverse),
        isa_(isa) {
    extent = product(sublist(type.dims, 0, axis)) * ceil_div(inner_, kColumnBlock);
    cost = static_cast<double>(type.elements()) * (inner_ < 8 ? 6 : 1);
  }

  std::string name() const override { return fmt::format("scan {} of {}", ir::info(kOp).name, length_); }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    const int64_t blocks = ceil_div(inner_, kColumnBlock);
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t column = unit % blocks * kColumnBlock;
      const int64_t start = (unit / blocks * length_ + (reverse_ ? length_ - 1 : 0)) * inner_ + column;
      const T* from = static_cast<const T*>(buffers[0]) + start;
      T* to = static_cast<T*>(buffers[1]) + start;
      if (inner_ == 1) {
        along_row(from, to);
      } else {
        with_isa(isa_, [&]<int>()
                           HOTFORGE_ALWAYS_INLINE { down_columns(from, to, std::min(kColumnBlock, inner_ - column)); });
      }
    }
  }

 private:
  /// A running f32 sum would lose accuracy with its length.
  using Total = std::conditional_t<std::is_same_v<T, float> && kOp == Op::Add, double, T>;

  void along_row(const T* from, T* to) const {
    const int64_t step = reverse_ ? -1 : 1;
    const int64_t end = length_ * step;
    Total total = to[0] = from[0];
    for (int64_t i = step; i != end; i += step)
      to[i] = static_cast<T>(total = kernel::scalar::apply<kOp, Total>(total, from[i]));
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

  int64_t length_;
  int64_t inner_;
  bool reverse_;
  Isa isa_;
};

}  // namespace

RoutinePointer make_scan(const ir::Type& type, int64_t axis, Op combiner, bool reverse, Isa isa) {
  return kernel::with_type(type.dtype, [&]<class T>(T) -> RoutinePointer {
    if constexpr (sizeof(T) >= 4 && !std::is_unsigned_v<T>) {
      if (combiner == Op::Add) return std::make_unique<ScanRoutine<T, Op::Add>>(type, axis, reverse, isa);
      if (combiner == Op::Mul) return std::make_unique<ScanRoutine<T, Op::Mul>>(type, axis, reverse, isa);
      if (combiner == Op::Max) return std::make_unique<ScanRoutine<T, Op::Max>>(type, axis, reverse, isa);
      if (combiner == Op::Min) return std::make_unique<ScanRoutine<T, Op::Min>>(type, axis, reverse, isa);
    }
    bug("a scan of {} by {} was not expanded", type, ir::info(combiner).name);
  });
}

}  // namespace hotforge::library
