#include "library/product.h"

#include <array>
#include <utility>

#include "ir/numerics.h"
#include "ir/packing.h"
#include "library/multiply.h"
#include "library/strided.h"

namespace hotforge::library {
namespace {

using kernel::TiledProduct;

constexpr int64_t kRowBlock = TiledProduct::kRowBlock;
/// Columns that are packed in one go: whole panels of every ISA.
constexpr int64_t kPackedColumns = 256;

std::vector<int64_t> all_offsets(const ir::Axes& axes) {
  std::vector<int64_t> offsets(axes.elements());
  list_offsets(axes, 0, length(offsets), offsets.data());
  return offsets;
}

template <class T>
class WideProduct : public ProductRoutine {
 public:
  WideProduct(const TiledProduct& product, Isa isa) : ProductRoutine(product, isa), multiply_(multiply_for<T>(isa)) {
    const int64_t unit = column_unit_;
    const int64_t cached = packs_rhs_ ? kPackedBytes : TiledProduct::kCachedBytes;
    column_block_ = std::max<int64_t>(1, cached / (chain_ * unit * kSize)) * unit;
    if (packs_rhs_) reserve(std::min(column_block_, round_up(columns_, unit)) * chain_ * kSize);
    if (!should_gather_rows()) return;
    gathered_ = all_offsets({{chain_}, {1}});
    const int64_t rows = std::min(rows_, kRowBlock);
    append(gathered_, all_offsets({{rows}, {gathered_stride()}}));
    gathered_at_ = reserve(rows * gathered_stride() * kSize);
  }

 private:
  static constexpr int64_t kSize = sizeof(T);
  /// What is packed here is read once or a few times, straight away.
  static constexpr int64_t kPackedBytes = 256 << 10;

  /// Each step along the depth of a transposed operand is in another cache line, and often in the same set.
  bool should_gather_rows() const {
    const ir::Axes& depth = p_.lhs.depth;
    return !depth.sizes.empty() && std::abs(depth.strides.back()) * kSize >= 512 && chain_ >= 64 && columns_ >= 64 &&
           rows_ >= 8;
  }

  int64_t gathered_stride() const { return round_up(chain_, 64 / kSize) | 64 / kSize; }

  void multiply(const Part& part) const override {
    if (p_.panel == 0 || part.rows == 1 || part.rows > kMostStreamingRows || !gathered_.empty() ||
        depth_ * columns_ * kSize <= TiledProduct::kCachedBytes)
      return multiply_columns(part, false);
    Part panel = part;
    for (; panel.first_column < part.end_column; panel.first_column += p_.panel) {
      panel.end_column = std::min(panel.first_column + p_.panel, part.end_column);
      multiply_columns(panel, true);
    }
  }

  void multiply_columns(const Part& part, bool streams) const {
    for (int64_t k = 0; k < depth_; k += chain_) {
      const Lines rows = rows_of(part, k, std::min(chain_, depth_ - k));
      Block<T> block{.rows = rows.count,
                     .depth = rows.depth,
                     .a = reinterpret_cast<const T*>(rows.data),
                     .row_offsets = rows.line_offsets,
                     .depth_offsets = rows.depth_offsets,
                     .c_stride = columns_,
                     .combine = k == 0 ? Combine::Assign : Combine::Add,
                     .is_padded = packs_rhs_ || (p_.panel > 0 && p_.panel * kSize % vector_bytes(isa_) == 0)};
      if (!gathered_.empty()) {
        gather_lines(rows, part.workspace + gathered_at_, gathered_stride() * kSize, isa_);
        block.a = reinterpret_cast<const T*>(part.workspace + gathered_at_);
        block.depth_offsets = gathered_.data();
        block.row_offsets = gathered_.data() + chain_;
      }
      for (int64_t column = part.first_column; column < part.end_column; column += column_block_) {
        block.columns = std::min(column_block_, part.end_column - column);
        block.c = reinterpret_cast<T*>(part.c) + column;
        find_columns(part, column, k, block);
        if (streams) block.next_b = block.b + block.depth * block.b_stride;
        multiply_(block);
      }
    }
  }

  void find_columns(const Part& part, int64_t column, int64_t k, Block<T>& block) const {
    if (packs_rhs_) {
      block.b_stride = block.panel = product_tile_vectors(vector_bytes(isa_)) * vector_bytes(isa_) / kSize;
      block.panel_stride = block.panel * block.depth;
      block.b = reinterpret_cast<const T*>(part.workspace);
      return pack(part, column, block.columns, k, block.depth, block.panel, part.workspace);
    }
    block.b_stride = p_.rhs.depth.strides.empty() ? 0 : p_.rhs.depth.strides[0];
    block.panel = p_.panel > 0 ? p_.panel : block.columns;
    block.panel_stride = p_.panel * depth_;
    block.b = reinterpret_cast<const T*>(part.b) + (p_.panel > 0 ? column * depth_ : column) + k * block.b_stride;
  }

  MultiplyFunction<T> multiply_;
  int64_t column_block_ = 0;
  /// The offsets along the depth of rows that were gathered, and then those of the rows.
  std::vector<int64_t> gathered_;
  int64_t gathered_at_ = 0;
};

class PackRoutine : public kernel::Routine {
 public:
  PackRoutine(const kernel::Packing& packing, Isa isa)
      : p_(packing.source), panel_(packing.panel), isa_(isa), depth_offsets_(all_offsets(p_.depth)) {}

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    const int64_t at_once = std::max<int64_t>(1, kPackedColumns / panel_);
    SmallVector<int64_t, kPackedColumns> offsets(at_once * panel_, boost::container::default_init);
    const int64_t depth = length(depth_offsets_);
    const int64_t panels = ceil_div(p_.free.elements(), panel_);
    for (int64_t unit = begin; unit < end;) {
      const int64_t first = unit % panels * panel_;
      const int64_t columns = std::min(std::min(at_once, end - unit) * panel_, p_.free.elements() - first);
      list_offsets(p_.free, first, columns, offsets.data());
      const int64_t start = (p_.offset + offset_of(p_.batch, unit / panels)) * ir::byte_size(p_.dtype);
      pack_panels({static_cast<const std::byte*>(buffers[0]) + start, p_.dtype, offsets.data(), columns,
                   depth_offsets_.data(), depth},
                  static_cast<std::byte*>(buffers[1]) + unit * panel_bytes(p_.dtype, depth, panel_), panel_, isa_);
      unit += ceil_div(columns, panel_);
    }
  }

 private:
  TiledProduct::Operand p_;
  int64_t panel_;
  Isa isa_;
  std::vector<int64_t> depth_offsets_;
};

}  // namespace

ProductRoutine::ProductRoutine(const TiledProduct& product, Isa isa)
    : p_(product),
      isa_(isa),
      rows_(product.lhs.free.elements()),
      columns_(product.rhs.free.elements()),
      depth_(product.lhs.depth.elements()),
      chain_(ceil_div(depth_, ceil_div(depth_, numerics::kDeepestProductBlock))),
      packs_rhs_(product.packs_rhs()),
      column_unit_(product.column_unit()),
      lhs_offsets_(all_offsets(product.lhs.depth)),
      units_(product.range().extent / product.lhs.batch.elements()) {
  if (packs_rhs_) rhs_offsets_ = all_offsets(product.rhs.depth);
}

int64_t ProductRoutine::reserve(int64_t bytes) {
  return std::exchange(workspace_bytes_, workspace_bytes_ + round_up(bytes, kAlignment));
}

void ProductRoutine::run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext& context) const {
  const kernel::RoutineMemory memory(context, workspace_bytes_);
  const int64_t row_bytes = columns_ * ir::byte_size(p_.dtype);
  std::array<int64_t, kRowBlock> row_offsets;
  // The matrices of a batch have the same rows.
  std::pair<int64_t, int64_t> listed;
  for (int64_t batch = begin / units_; batch * units_ < end; ++batch) {
    const auto matrix = [&](int index, const TiledProduct::Operand& x) {
      return static_cast<const std::byte*>(buffers[index]) +
             (x.offset + offset_of(x.batch, batch)) * ir::byte_size(x.dtype);
    };
    std::byte* c = static_cast<std::byte*>(buffers[p_.codes.bits > 0 ? 4 : 2]) + batch * rows_ * row_bytes;
    const auto cover = [&](int64_t first_row, int64_t end_row, int64_t first_unit, int64_t end_unit) {
      for (int64_t row = first_row; row < end_row; row += row_block_) {
        const int64_t rows = std::min(row_block_, end_row - row);
        if (std::exchange(listed, {row, rows}) != std::pair(row, rows))
          list_offsets(p_.lhs.free, row, rows, row_offsets.data());
        multiply({buffers, matrix(0, p_.lhs), matrix(1, p_.rhs), c + row * row_bytes, row_offsets.data(), rows,
                  first_unit * column_unit_, std::min(end_unit * column_unit_, columns_), memory.as<std::byte>()});
      }
    };
    const int64_t first = std::max<int64_t>(begin - batch * units_, 0);
    const int64_t last = std::min(end - batch * units_, units_);
    if (p_.bands == 0) cover(first, last, 0, columns_);
    if (p_.bands == 1) cover(0, rows_, first, last);
    for (int64_t unit = first; p_.bands > 1 && unit < last; ++unit) {
      const int64_t band = unit % p_.bands;
      cover(rows_ * band / p_.bands, rows_ * (band + 1) / p_.bands, unit / p_.bands, unit / p_.bands + 1);
    }
  }
}

void ProductRoutine::pack(const Part& part, int64_t column, int64_t columns, int64_t first_k, int64_t depth,
                          int64_t panel, std::byte* to) const {
  std::array<int64_t, kPackedColumns> offsets;
  for (int64_t done = 0; done < columns; done += kPackedColumns) {
    const int64_t count = std::min(kPackedColumns, columns - done);
    list_offsets(p_.rhs.free, column + done, count, offsets.data());
    pack_panels({part.b, p_.rhs.dtype, offsets.data(), count, rhs_offsets_.data() + first_k, depth},
                to + done / panel * panel_bytes(p_.rhs.dtype, depth, panel), panel, isa_);
  }
}

RoutinePointer make_routine(const TiledProduct& product, Isa isa) {
  if (product.is_narrow()) return make_narrow_product(product, isa);
  if (product.dtype == ir::DType::F32) return std::make_unique<WideProduct<float>>(product, isa);
  if (product.dtype == ir::DType::F64) return std::make_unique<WideProduct<double>>(product, isa);
  // Sums wrap, so signs make no difference.
  if (ir::byte_size(product.dtype) == 4) return std::make_unique<WideProduct<uint32_t>>(product, isa);
  return std::make_unique<WideProduct<uint64_t>>(product, isa);
}

RoutinePointer make_routine(const kernel::Packing& packing, Isa isa) {
  return std::make_unique<PackRoutine>(packing, isa);
}

}  // namespace hotforge::library
