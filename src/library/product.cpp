#include <array>
#include <vector>

#include "library/library.h"
#include "library/multiply.h"
#include "library/strided.h"

namespace hotforge::library {
namespace {

constexpr int64_t kDeepestBlock = 512;
constexpr int64_t kRowBlock = 192;
constexpr int64_t kLeastRows = 24;
/// The part of the right operand that is kept in the second-level cache.
constexpr int64_t kCachedBytes = 512 << 10;
constexpr int64_t kColumnGrainBytes = 256;

/// Blocks are summed apart and then added, so their depth fixes the bits and must follow from the shape alone.
int64_t block_depth(int64_t depth) { return ceil_div(depth, ceil_div(depth, kDeepestBlock)); }

int64_t rhs_bytes(const Product& product) {
  return product.depth.elements() * product.columns * ir::byte_size(product.dtype);
}

template <class T>
class ProductRoutine : public kernel::Routine {
 public:
  ProductRoutine(const Product& product, Isa isa, int threads)
      : p_(product),
        multiply_(multiply_for<T>(isa)),
        by_rows_(splits_rows(product, threads)),
        rows_(product.rows.elements()),
        depth_offsets_(product.depth.elements()) {
    for (ir::Axes* axes : {&p_.lhs_batch, &p_.rows, &p_.depth, &p_.rhs_batch}) *axes = axes->merged();
    list_offsets(p_.depth, 0, depth(), depth_offsets_.data());
    column_unit_ = p_.panel > 0 ? p_.panel : kColumnGrainBytes / static_cast<int64_t>(sizeof(T));
    column_block_ =
        std::max<int64_t>(1, kCachedBytes / (block_depth(depth()) * column_unit_ * static_cast<int64_t>(sizeof(T)))) *
        column_unit_;
    const int64_t batch = p_.lhs_batch.elements();
    units_ = by_rows_ ? rows_ : ceil_div(p_.columns, column_unit_);
    extent = batch * units_;
    if (by_rows_) {
      const int64_t wanted =
          rhs_bytes(p_) > kCachedBytes
              ? std::clamp(extent / threads / kLeastRows, int64_t{1}, kRowBlock / kLeastRows) * kLeastRows
              : kLeastRows;
      grain = rows_ < 2 * wanted && batch >= threads ? rows_ : wanted;
    }
    const auto vectors = static_cast<double>(ceil_div(p_.columns * static_cast<int64_t>(sizeof(T)), 64));
    cost = static_cast<double>(batch) *
           (static_cast<double>(rows_ + 2) * static_cast<double>(depth() + 4) * vectors * 1.5 + 100);
  }

  std::string name() const override {
    return fmt::format("product {}x{}x{}x{}", p_.lhs_batch.elements(), rows_, p_.columns, depth());
  }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    for (int64_t batch = begin / units_; batch * units_ < end; ++batch) {
      const int64_t first = std::max<int64_t>(begin - batch * units_, 0);
      const int64_t last = std::min(end - batch * units_, units_);
      const T* a = static_cast<const T*>(buffers[0]) + p_.lhs_offset + offset_of(p_.lhs_batch, batch);
      const T* b = static_cast<const T*>(buffers[1]) + p_.rhs_offset + offset_of(p_.rhs_batch, batch);
      T* c = static_cast<T*>(buffers[2]) + batch * rows_ * p_.columns;
      if (by_rows_) {
        multiply(a, b, c, first, last, 0, p_.columns);
      } else {
        multiply(a, b, c, 0, rows_, first * column_unit_, std::min(last * column_unit_, p_.columns));
      }
    }
  }

 private:
  int64_t depth() const { return length(depth_offsets_); }

  void multiply(const T* a, const T* b, T* c, int64_t first_row, int64_t end_row, int64_t first_column,
                int64_t end_column) const {
    std::array<int64_t, kRowBlock> row_offsets;
    const bool packed = p_.panel > 0;
    const int64_t b_stride = packed ? p_.panel : p_.rhs_depth_stride;
    for (int64_t row = first_row; row < end_row; row += kRowBlock) {
      const int64_t rows = std::min(kRowBlock, end_row - row);
      list_offsets(p_.rows, row, rows, row_offsets.data());
      for (int64_t column = first_column; column < end_column; column += column_block_) {
        const int64_t columns = std::min(column_block_, end_column - column);
        for (int64_t k = 0; k < depth(); k += step_) {
          multiply_({rows, columns, std::min(step_, depth() - k), a, row_offsets.data(), depth_offsets_.data() + k,
                     b + (packed ? column * depth() : column) + k * b_stride, b_stride, packed ? p_.panel : columns,
                     p_.panel * depth(), c + row * p_.columns + column, p_.columns,
                     k == 0 ? Combine::Assign : Combine::Add});
        }
      }
    }
  }

  Product p_;
  MultiplyFunction<T> multiply_;
  bool by_rows_;
  int64_t rows_;
  std::vector<int64_t> depth_offsets_;
  int64_t step_ = block_depth(depth());
  int64_t column_unit_ = 0;
  int64_t column_block_ = 0;
  int64_t units_ = 0;  ///< Of the range, in one batch.
};

template <class T>
class PackRoutine : public kernel::Routine {
 public:
  PackRoutine(const Packing& packing, Isa isa)
      : p_(packing), isa_(isa), panels_(ceil_div(packing.columns.elements(), packing.panel)) {
    for (ir::Axes* axes : {&p_.batch, &p_.depth, &p_.columns}) *axes = axes->merged();
    extent = p_.batch.elements() * panels_;
    cost = static_cast<double>(extent) *
           static_cast<double>(p_.depth.elements() * p_.panel * static_cast<int64_t>(sizeof(T))) / 8;
  }

  std::string name() const override {
    return fmt::format("pack {}x{}x{}", p_.batch.elements(), p_.depth.elements(), p_.columns.elements());
  }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    SmallVector<int64_t, 64> offsets(p_.panel);
    const int64_t depth = p_.depth.elements();
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t first = unit % panels_ * p_.panel;
      const int64_t columns = std::min(p_.panel, p_.columns.elements() - first);
      list_offsets(p_.columns, first, columns, offsets.data());
      const T* from = static_cast<const T*>(buffers[0]) + p_.offset + offset_of(p_.batch, unit / panels_);
      T* to = static_cast<T*>(buffers[1]) + unit * depth * p_.panel;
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
    const int64_t panel = p_.panel;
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

  Packing p_;
  Isa isa_;
  int64_t panels_;
};

}  // namespace

bool splits_rows(const Product& product, int threads) {
  const int64_t rows = product.rows.elements();
  return product.lhs_batch.elements() * rows >= kLeastRows * threads ||
         product.columns * ir::byte_size(product.dtype) <= kColumnGrainBytes;
}

RoutinePointer make_product(const Product& product, Isa isa, int threads) {
  if (product.dtype == ir::DType::F32) return std::make_unique<ProductRoutine<float>>(product, isa, threads);
  return std::make_unique<ProductRoutine<double>>(product, isa, threads);
}

RoutinePointer make_pack(const Packing& packing, Isa isa) {
  if (packing.dtype == ir::DType::F32) return std::make_unique<PackRoutine<float>>(packing, isa);
  return std::make_unique<PackRoutine<double>>(packing, isa);
}

}  // namespace hotforge::library
