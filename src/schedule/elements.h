#pragma once

#include <deque>

#include "kernel/builder.h"
#include "schedule/nests.h"
#include "support/function_ref.h"

namespace hotforge::schedule {

/// A position in an array: one entry for each axis.
using Index = SmallVector<kernel::Affine, 4>;
using Regs = SmallVector<kernel::Reg, 4>;

kernel::Affine flat_index(const Index& index, const Dims& dims);

/// A kernel's buffer holds a value, or one result of a node that has several.
struct BufferSource {
  ir::Value value;
  int32_t result = -1;
  /// The addresses that the kernel uses, in elements of `element_bytes`.
  std::vector<kernel::Affine> addresses;
  int64_t element_bytes = 0;
};

/// Emits the code for single elements of graph values: movement becomes index arithmetic, inlined nodes become
/// instructions, and the rest become loads.
class Elements {
 public:
  Elements(const ir::Graph& graph, const Fusion& fusion, const Nest& nest, kernel::Builder& builder);

  kernel::Reg get(ir::Value value, const Index& index) { return get(value, intern(index, graph_.type(value).dims)); }
  /// Applies a region on scalars.
  Regs call(const ir::Graph& region, const Regs& arguments);
  /// Combines an element into a running total. A product is fused into its sum.
  kernel::Reg accumulate(ir::Op combiner, kernel::Reg total, ir::Value value, const Index& index);
  /// The two factors of an element that is an inlined float product, or nothing.
  Regs factors(ir::Value value, const Index& index);

  /// Where a gather reads or a scatter writes, for one position of its result or updates.
  struct Destination {
    Index index;
    kernel::Reg in_bounds;
  };
  Destination indexed_position(const ir::Node& node, const Index& position);
  /// The clamped start of a dynamic slice or update with these sizes.
  Index dynamic_start(const ir::Node& node, const Dims& sizes);

  /// The buffer of a value, noting that the kernel uses it at `address`.
  int32_t buffer(ir::Value value, int32_t result, const kernel::Affine& address);
  std::vector<BufferSource>& sources() { return sources_; }

 private:
  using IndexId = int32_t;

  IndexId intern(Index index, const Dims& dims);
  kernel::Reg get(ir::Value value, IndexId id);
  kernel::Reg compute(ir::Value value, IndexId id);
  kernel::Reg elementwise(const ir::Graph& graph, const ir::Node& node, const Regs& operands);
  kernel::Reg load(ir::Value value, ir::DType dtype, const kernel::Affine& address);
  Index operand_index(const ir::Node& node, const Index& index);
  Index reshaped(const Index& index, const Dims& from, const Dims& to);
  kernel::Reg pad(const ir::Node& node, Index index);
  kernel::Reg concatenate(const ir::Node& node, const Index& index);
  kernel::Reg overlay(const ir::Node& node, const Index& index);
  kernel::Reg unrolled_fold(const ir::Node& node, const Index& index);
  kernel::Reg choose(kernel::Reg test, FunctionRef<kernel::Reg()> yes, FunctionRef<kernel::Reg()> no);
  bool is_computed_here(ir::Value value) const;

  const ir::Graph& graph_;
  const Fusion& fusion_;
  kernel::Builder& b_;
  std::vector<ir::Value> own_roots_;
  std::deque<Index> indices_;
  IdTable index_table_;
  struct Memo {
    ir::Value value;
    IndexId index;
    kernel::Reg reg;
  };
  std::vector<Memo> memos_;
  IdTable memo_table_;
  std::vector<BufferSource> sources_;
  IdTable source_table_;
};

}  // namespace hotforge::schedule
