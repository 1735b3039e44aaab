// StableHLO transforms only the last axes, so JAX transposes before and after a transform along any others. The routine
// takes a vector of columns as easily as one of rows, which saves both transposes.

#include "ir/numerics.h"
#include "passes/expand.h"
#include "passes/passes.h"
#include "passes/simplify.h"

namespace hotforge::passes {
namespace {

/// Fewer columns do not fill a vector of AVX2.
constexpr int64_t kFewestColumns = 4;

Value transform_in_place(Builder& b, const Node& fft) {
  const Value operand = fft.operands[0];
  const Node& transpose = b[b[operand].op == Op::Convert ? b[operand].operands[0] : operand];
  const Dims& lengths = fft.list(ir::fft::kLength);
  if (transpose.op != Op::Transpose || fft.number(ir::fft::kType) > ir::kInverseFft) return kNoValue;
  // A long line, or one of a few, is transformed as a matrix, and has to lie in one piece for that.
  const int64_t longest = std::ranges::max(lengths);
  if (longest > numerics::kLongestFftInLanes || fft.type.elements() < numerics::kFewFftLines * longest) return kNoValue;
  const Dims& order = transpose.list();
  const Dims axes = sublist(order, length(order) - length(lengths), length(order));
  const int64_t end = axes.back() + 1;
  const Value source = transpose.operands[0];
  if (axes != sequence(end - length(axes), end) ||
      product(sublist(b.dims(source), end, length(order))) < kFewestColumns)
    return kNoValue;
  const Value columns = b.add(Op::ColumnFft, {b.convert(source, fft.type.dtype)},
                              {{fft.number(ir::fft::kType)}, lengths, {length(order) - end}});
  return b.transpose(columns, order);
}

}  // namespace

Value expand_column_fft(Builder& b, const Node& node) {
  const Dims& lengths = node.list(ir::fft::kLength);
  const int64_t end = node.type.rank() - node.number(ir::fft::kInnerAxes);
  const Dims axes = sequence(end - length(lengths), end);
  const Dims order = join(other_axes(node.type.rank(), axes), axes);
  const Value rows = b.add(Op::Fft, {b.transpose(node.operands[0], order)}, {{node.number(ir::fft::kType)}, lengths});
  return b.transpose(rows, inverse_permutation(order));
}

PassStats transform_columns(Graph& graph) {
  return rewrite(graph, [](Builder& b, const Node& node) {
    if (node.op == Op::Fft) return transform_in_place(b, node);
    return node.op == Op::Transpose && b[node.operands[0]].op == Op::Transpose ? merge_transposes(b, node) : kNoValue;
  });
}

}  // namespace hotforge::passes
