#pragma once

#include <vector>

#include "library/gather.h"
#include "library/library.h"

namespace hotforge::library {

/// What products of all types share: which results a part of the range stands for, and where the operands' elements
/// are.
class ProductRoutine : public kernel::Routine {
 public:
  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext& context) const final;
  int64_t workspace_bytes() const final { return workspace_bytes_; }

 protected:
  /// Some columns of a block of rows, in one matrix of the batch.
  struct Part {
    void* const* buffers;
    const std::byte* a;
    const std::byte* b;
    std::byte* c;  ///< At its first row and column 0.
    const int64_t* row_offsets;
    int64_t rows;
    int64_t first_column;
    int64_t end_column;
    std::byte* workspace;
  };

  /// So few rows would wait for their weights much of the time. They take one panel after another as those lie in
  /// memory, and fetch the next meanwhile.
  static constexpr int64_t kMostStreamingRows = 128;

  ProductRoutine(const kernel::TiledProduct& product, Isa isa);
  virtual void multiply(const Part& part) const = 0;

  Lines rows_of(const Part& part, int64_t first_k, int64_t depth) const {
    return {part.a, p_.lhs.dtype, part.row_offsets, part.rows, lhs_offsets_.data() + first_k, depth};
  }
  /// Packs a block of the right operand, if `packs_rhs_`.
  void pack(const Part& part, int64_t column, int64_t columns, int64_t first_k, int64_t depth, int64_t panel,
            std::byte* to) const;
  /// Returns the offset of that many more bytes of the workspace.
  int64_t reserve(int64_t bytes);

  const kernel::TiledProduct p_;
  const Isa isa_;
  const int64_t rows_;
  const int64_t columns_;
  const int64_t depth_;
  /// The depth of one chain of FMAs.
  const int64_t chain_;
  const bool packs_rhs_;
  const int64_t column_unit_;
  /// The most rows of a Part.
  int64_t row_block_ = kernel::TiledProduct::kRowBlock;

 private:
  std::vector<int64_t> lhs_offsets_;
  std::vector<int64_t> rhs_offsets_;
  int64_t units_;  ///< Of the range, in one batch.
  int64_t workspace_bytes_ = 0;
};

/// For a right operand of 8 or 16 bits, or of codes.
RoutinePointer make_narrow_product(const kernel::TiledProduct& product, Isa isa);

}  // namespace hotforge::library
