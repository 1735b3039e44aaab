#include <array>

#include "library/library.h"
#include "library/strided.h"

namespace hotforge::library {
namespace {

constexpr int64_t kColumnBlock = 256;

template <class T>
class TransposeRoutine : public kernel::Routine {
 public:
  TransposeRoutine(int64_t offset, const ir::Axes& axes, Isa isa) : offset_(offset), isa_(isa) {
    const int64_t unit = index_of(axes.strides, 1);
    const int64_t rank = length(axes.sizes);
    rows_ = unit < 0 ? 1 : axes.sizes[unit];
    outer_ = {sublist(axes.sizes, 0, std::max<int64_t>(unit, 0)), sublist(axes.strides, 0, std::max<int64_t>(unit, 0))};
    columns_ = {sublist(axes.sizes, unit + 1, rank), sublist(axes.strides, unit + 1, rank)};
  }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    const int64_t columns = columns_.elements();
    std::array<int64_t, kColumnBlock> offsets;
    for (int64_t column = 0; column < columns; column += kColumnBlock) {
      const int64_t width = std::min(kColumnBlock, columns - column);
      list_offsets(columns_, column, width, offsets.data());
      for (int64_t row = begin, count = 0; row < end; row += count) {
        count = std::min(end - row, rows_ - row % rows_);
        const T* from = static_cast<const T*>(buffers[0]) + offset_ + offset_of(outer_, row / rows_) + row % rows_;
        T* to = static_cast<T*>(buffers[1]) + row * columns + column;
        with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
          // Narrow elements take squares of 16 bytes, side by side so that a store still fills a vector.
          constexpr int kWidth = kBytes / sizeof(T);
          constexpr int kSide = sizeof(T) < 4 ? 16 / sizeof(T) : kWidth;
          transpose_block<kSide, kWidth>(from, offsets.data(), count, width, to, columns);
        });
      }
    }
  }

 private:
  int64_t offset_;
  Isa isa_;
  ir::Axes outer_;
  int64_t rows_;
  ir::Axes columns_;
};

}  // namespace

RoutinePointer make_routine(const kernel::TiledTranspose& transpose, Isa isa) {
  const auto& [element_bytes, offset, axes] = transpose;
  if (element_bytes == 1) return std::make_unique<TransposeRoutine<uint8_t>>(offset, axes, isa);
  if (element_bytes == 2) return std::make_unique<TransposeRoutine<uint16_t>>(offset, axes, isa);
  if (element_bytes == 4) return std::make_unique<TransposeRoutine<uint32_t>>(offset, axes, isa);
  return std::make_unique<TransposeRoutine<uint64_t>>(offset, axes, isa);
}

}  // namespace hotforge::library
