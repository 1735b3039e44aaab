#include <array>
#include <vector>

#include "ir/numerics.h"
#include "library/library.h"
#include "library/multiply.h"
#include "library/strided.h"

namespace hotforge::library {
namespace {

using kernel::TiledProduct;

constexpr int64_t kRowBlock = TiledProduct::kRowBlock;

int64_t block_depth(int64_t depth) { return ceil_div(depth, ceil_div(depth, numerics::kDeepestProductBlock)); }

template <class T>
class ProductRoutine : public kernel::Routine {
 public:
  ProductRoutine(const TiledProduct& product, Isa isa)
      : p_(product),
        multiply_(multiply_for<T>(isa)),
        rows_(product.lhs.free.elements()),
        columns_(product.rhs.free.elements()),
        depth_offsets_(product.lhs.depth.elements()),
        column_unit_(product.column_unit()),
        units_(product.range().extent / product.lhs.batch.elements()) {
    list_offsets(p_.lhs.depth, 0, depth(), depth_offsets_.data());
    const int64_t unit_bytes = step_ * column_unit_ * static_cast<int64_t>(sizeof(T));
    column_block_ = std::max<int64_t>(1, TiledProduct::kCachedBytes / unit_bytes) * column_unit_;
  }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    for (int64_t batch = begin / units_; batch * units_ < end; ++batch) {
      const int64_t first = std::max<int64_t>(begin - batch * units_, 0);
      const int64_t last = std::min(end - batch * units_, units_);
      const T* a = static_cast<const T*>(buffers[0]) + p_.lhs.offset + offset_of(p_.lhs.batch, batch);
      const T* b = static_cast<const T*>(buffers[1]) + p_.rhs.offset + offset_of(p_.rhs.batch, batch);
      T* c = static_cast<T*>(buffers[2]) + batch * rows_ * columns_;
      if (p_.bands == 0) {
        multiply(a, b, c, first, last, 0, columns_);
      } else if (p_.bands == 1) {
        multiply(a, b, c, 0, rows_, first * column_unit_, std::min(last * column_unit_, columns_));
      } else {
        for (int64_t unit = first; unit < last; ++unit) {
          const int64_t band = unit % p_.bands;
          const int64_t column = unit / p_.bands * column_unit_;
          multiply(a, b, c, rows_ * band / p_.bands, rows_ * (band + 1) / p_.bands, column,
                   std::min(column + column_unit_, columns_));
        }
      }
    }
  }

 private:
  int64_t depth() const { return length(depth_offsets_); }

  void multiply(const T* a, const T* b, T* c, int64_t first_row, int64_t end_row, int64_t first_column,
                int64_t end_column) const {
    std::array<int64_t, kRowBlock> row_offsets;
    const bool packed = p_.panel > 0;
    const int64_t b_stride = p_.rhs.depth.strides.empty() ? 0 : p_.rhs.depth.strides[0];
    for (int64_t row = first_row; row < end_row; row += kRowBlock) {
      const int64_t rows = std::min(kRowBlock, end_row - row);
      list_offsets(p_.lhs.free, row, rows, row_offsets.data());
      for (int64_t column = first_column; column < end_column; column += column_block_) {
        const int64_t columns = std::min(column_block_, end_column - column);
        for (int64_t k = 0; k < depth(); k += step_) {
          multiply_({rows, columns, std::min(step_, depth() - k), a, row_offsets.data(), depth_offsets_.data() + k,
                     b + (packed ? column * depth() : column) + k * b_stride, b_stride, packed ? p_.panel : columns,
                     p_.panel * depth(), c + row * columns_ + column, columns_,
                     k == 0 ? Combine::Assign : Combine::Add});
        }
      }
    }
  }

  TiledProduct p_;
  MultiplyFunction<T> multiply_;
  int64_t rows_;
  int64_t columns_;
  std::vector<int64_t> depth_offsets_;
  int64_t step_ = block_depth(depth());
  int64_t column_unit_;
  int64_t units_;  ///< Of the range, in one batch.
  int64_t column_block_ = 0;
};

template <class T>
class PackRoutine : public kernel::Routine {
 public:
  PackRoutine(const kernel::Packing& packing, Isa isa)
      : p_(packing.source), panel_(packing.panel), isa_(isa), panels_(ceil_div(p_.free.elements(), panel_)) {}

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    SmallVector<int64_t, 64> offsets(panel_);
    const int64_t depth = p_.depth.elements();
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t first = unit % panels_ * panel_;
      const int64_t columns = std::min(panel_, p_.free.elements() - first);
      list_offsets(p_.free, first, columns, offsets.data());
      const T* from = static_cast<const T*>(buffers[0]) + p_.offset + offset_of(p_.batch, unit / panels_);
      T* to = static_cast<T*>(buffers[1]) + unit * depth * panel_;
      with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
        pack<kBytes / sizeof(T)>(from, offsets.data(), columns, depth, to);
      });
    }
  }

 private:
  /// The columns past the last one stay unwritten: a product never reads them.
  template <int kLanes>
  HOTFORGE_INLINE void pack(const T* from, const int64_t* offsets, int64_t columns, int64_t depth, T* to) const {
    const int64_t run = p_.depth.sizes.empty() ? 1 : p_.depth.sizes.back();
    const int64_t stride = p_.depth.sizes.empty() ? 0 : p_.depth.strides.back();
    const int64_t panel = panel_;
    bool contiguous = true;
    for (int64_t j = 1; j < columns; ++j) contiguous &= offsets[j] == offsets[0] + j;
    for (int64_t first = 0; first < depth; first += run) {
      const T* source = from + offset_of(p_.depth, first);
      if (stride == 1 && !contiguous) {
        transpose_block<kLanes>(source, offsets, run, columns, to + first * panel, panel);
        continue;
      }
      for (T* row = to + first * panel; row != to + (first + run) * panel; row += panel, source += stride) {
        int64_t j = 0;
        for (; contiguous && j + kLanes <= columns; j += kLanes)
          store_vector(row + j, load_vector<kLanes>(source + offsets[0] + j));
#pragma clang loop vectorize(disable)
        for (; j < columns; ++j) row[j] = source[offsets[j]];
      }
    }
  }

  TiledProduct::Operand p_;
  int64_t panel_;
  Isa isa_;
  int64_t panels_;
};

}  // namespace

RoutinePointer make_routine(const TiledProduct& product, Isa isa) {
  if (product.dtype == ir::DType::F32) return std::make_unique<ProductRoutine<float>>(product, isa);
  return std::make_unique<ProductRoutine<double>>(product, isa);
}

RoutinePointer make_routine(const kernel::Packing& packing, Isa isa) {
  if (packing.source.dtype == ir::DType::F32) return std::make_unique<PackRoutine<float>>(packing, isa);
  return std::make_unique<PackRoutine<double>>(packing, isa);
}

}  // namespace hotforge::library
