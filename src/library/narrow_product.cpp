// A product by a narrow operand takes a block of rows at a time. It gathers them, which is where a convolution's
// patches come to be, and gives them the form that its multiplier reads, unless that takes them where they are. Nothing
// is ever converted whole.

#include "ir/numerics.h"
#include "library/narrow.h"
#include "library/product.h"

namespace hotforge::library {
namespace {

using ir::DType;
using kernel::TiledProduct;

static_assert(TiledProduct::kRowBlock <= NarrowBlock::kMostRows);

/// A block of rows and a block of packed columns share a second-level cache of 512 KB, the smallest in common use.
constexpr int64_t kRowsBytes = 192 << 10;
constexpr int64_t kColumnsBytes = 192 << 10;
/// Rows are gathered this many at a time, and prepared while they are in the first-level cache.
constexpr int64_t kGatheredRows = 16;

Multipliers multipliers_for(const TiledProduct& p, Isa isa) {
  if (p.dtype == DType::I32) return byte_multipliers(p.lhs.dtype, p.rhs.dtype, isa);
  if (p.lhs.dtype == DType::BF16 && p.rhs.dtype == DType::BF16) return bf16_multipliers(isa);
  const bool has_runs =
      p.codes.block % numerics::kRoundedRun == 0 && p.lhs.depth.elements() % numerics::kRoundedRun == 0;
  if (p.codes.allows_bytes && p.codes.bits == 4 && p.lhs.dtype == DType::F32 && has_runs)
    return nibble_multipliers(isa);
  return widening_multipliers(p.lhs.dtype, p.rhs.dtype, p.codes.bits, isa);
}

class NarrowProduct : public ProductRoutine {
 public:
  NarrowProduct(const TiledProduct& product, Isa isa)
      : ProductRoutine(product, isa),
        multipliers_(multipliers_for(product, isa)),
        given_bytes_(ir::byte_size(p_.lhs.dtype)),
        bits_(p_.codes.bits > 0 ? p_.codes.bits : 8 * ir::byte_size(p_.rhs.dtype)),
        whole_chain_(round_up(chain_, kDepthMultiple)) {
    const int64_t bytes = std::max(element_bytes(multipliers_.few), element_bytes(multipliers_.many));
    if (row_block_ * bytes * whole_chain_ > kRowsBytes) row_block_ /= 2;
    const int64_t rows = std::min(rows_, row_block_);
    // A few rows take the whole depth at once, so that each panel streams from memory in one piece.
    const int64_t row_bytes = std::min(kRowsBytes / rows, NarrowBlock::kLongestRowBytes);
    const int64_t chains = packs_rhs_ ? 1 : row_bytes / (bytes * whole_chain_);
    step_ = std::min(whole_chain_ * std::max<int64_t>(chains, 1), round_up(depth_, kDepthMultiple));
    column_block_ = std::clamp<int64_t>(kColumnsBytes * 8 / (step_ * bits_) / column_unit_ * column_unit_, column_unit_,
                                        NarrowBlock::kMostColumns);
    reserve(NarrowBlock::kScratchBytes);
    rows_at_ = reserve(round_up(rows, kRowMultiple) * (step_ * bytes + kRowMargin));
    gathered_at_ = reserve(std::min(rows, kGatheredRows) * step_ * given_bytes_);
    if (packs_rhs_) packed_at_ = reserve(column_block_ * step_ * bits_ / 8);
  }

 private:
  int64_t element_bytes(const Multiplier& multiplier) const {
    return multiplier.prepare != nullptr ? multiplier.prepared_bytes : given_bytes_;
  }

  /// Returns their stride.
  int64_t prepare_rows(const Multiplier& multiplier, const Lines& all, std::byte* workspace) const {
    const int64_t filled = round_up(all.depth, kDepthMultiple);
    const int64_t stride = filled * element_bytes(multiplier) + kRowMargin;
    const int64_t at_once = multiplier.prepare != nullptr ? kGatheredRows : all.count;
    for (int64_t first = 0; first < all.count; first += at_once) {
      Lines some = all;
      some.line_offsets += first;
      some.count = std::min(at_once, all.count - first);
      std::byte* row = workspace + rows_at_ + first * stride;
      std::byte* given = multiplier.prepare != nullptr ? workspace + gathered_at_ : row;
      const int64_t given_stride = multiplier.prepare != nullptr ? filled * given_bytes_ : stride;
      gather_lines(some, given, given_stride, isa_);
      for (int64_t i = 0; i < some.count; ++i, given += given_stride, row += stride) {
        if (filled > all.depth) std::memset(given + all.depth * given_bytes_, 0, (filled - all.depth) * given_bytes_);
        if (multiplier.prepare != nullptr) multiplier.prepare(given, row, filled);
      }
    }
    return stride;
  }

  void find_columns(const Part& part, int64_t column, int64_t k, NarrowBlock& block) const {
    if (packs_rhs_) {
      block.panel_stride = ir::packed_words(p_.rhs.dtype, block.depth) * kNarrowPanel;
      block.b = reinterpret_cast<const uint32_t*>(part.workspace + packed_at_);
      return pack(part, column, block.columns, k, block.depth, kNarrowPanel, part.workspace + packed_at_);
    }
    block.panel_stride = ir::packed_words(DType::U8, depth_ * bits_ / 8) * kNarrowPanel;
    block.b = reinterpret_cast<const uint32_t*>(part.b) + column / kNarrowPanel * block.panel_stride +
              k * bits_ / 32 * kNarrowPanel;
    if (p_.codes.bits == 0) return;
    const int64_t blocks = ceil_div(depth_, p_.codes.block);
    block.scales = {static_cast<const float*>(part.buffers[2]) + column * blocks,
                    static_cast<const float*>(part.buffers[3]) + (p_.codes.one_zero ? 0 : column * blocks),
                    p_.codes.one_zero,
                    blocks,
                    p_.codes.block,
                    k};
  }

  const Multiplier& multiplier_for(const Part& part) const {
    if (part.rows < multipliers_.fewest_of_many) return multipliers_.few;
    if (packs_rhs_ || multipliers_.has_small_weights == nullptr) return multipliers_.many;
    NarrowBlock first{};
    find_columns(part, part.first_column, 0, first);
    return multipliers_.has_small_weights(first.b, ceil_div(depth_, 4)) ? multipliers_.by_small_weights
                                                                        : multipliers_.many;
  }

  void multiply(const Part& part) const override {
    const Multiplier& multiplier = multiplier_for(part);
    const ir::Axes& depth = p_.lhs.depth;
    const bool in_place = multiplier.reads_in_place && !packs_rhs_ && !depth.sizes.empty() &&
                          depth.strides.back() == 1 && depth.sizes.back() % 4 == 0;
    const int64_t step = in_place ? depth_ : step_;
    NarrowBlock block{.rows = part.rows,
                      .a = part.workspace + rows_at_,
                      .c_stride = columns_,
                      .chain = whole_chain_,
                      .scratch = part.workspace};
    const bool streams = !packs_rhs_ && rows_ > 1 && rows_ <= kMostStreamingRows && step >= depth_;
    const int64_t at_once = streams || step > step_ ? column_unit_ : column_block_;
    for (int64_t k = 0; k < depth_; k += step) {
      block.depth = std::min(step, depth_ - k);
      const Lines rows = rows_of(part, k, block.depth);
      if (in_place) {
        std::tie(block.a, block.row_offsets, block.depth_offsets, block.run) =
            std::tie(rows.data, rows.line_offsets, rows.depth_offsets, depth.sizes.back());
      } else {
        block.a_stride = prepare_rows(multiplier, rows, part.workspace);
      }
      block.adds = k > 0;
      for (int64_t column = part.first_column; column < part.end_column; column += at_once) {
        block.columns = std::min(at_once, part.end_column - column);
        block.c = reinterpret_cast<uint32_t*>(part.c) + column;
        find_columns(part, column, k, block);
        if (streams) block.next_b = block.words(at_once);
        multiplier.multiply(block);
      }
    }
  }

  Multipliers multipliers_;
  int64_t given_bytes_;
  int64_t bits_;
  int64_t whole_chain_;
  /// The depth of a block. Unlike that of a chain, it changes no bit.
  int64_t step_ = 0;
  int64_t column_block_ = 0;
  int64_t rows_at_ = 0;
  int64_t gathered_at_ = 0;
  int64_t packed_at_ = 0;
};

}  // namespace

RoutinePointer make_narrow_product(const TiledProduct& product, Isa isa) {
  return std::make_unique<NarrowProduct>(product, isa);
}

}  // namespace hotforge::library
