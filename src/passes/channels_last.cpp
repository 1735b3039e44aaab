// Each convolution is wrapped in transposes, and the one after it sinks through the graph until it meets the one before
// the next convolution.

#include "passes/inference.h"
#include "passes/simplify.h"

namespace hotforge::passes {
namespace {

/// An input with fewer channels than this, such as a picture, is read where it is.
constexpr int64_t kFewChannels = 8;

Value wrap_convolution(Builder& b, const Node& node) {
  using namespace ir::conv;
  const int64_t rank = node.type.rank();
  const Dims plain = sequence(0, rank);
  const Dims kernel_order = join({rank - 2}, sequence(0, rank - 2), {rank - 1});
  if (node.list(kOutput) == plain && node.list(kKernel) == kernel_order) return kNoValue;
  ir::Attributes attributes = *node.attributes;
  Values operands = node.operands;
  const int64_t channels = b.dims(operands[0])[node.list(kInput).back()];
  const bool fills_a_word = channels == 4 && ir::byte_size(b.dtype(operands[0])) == 1;
  if (b[operands[0]].op == Op::Transpose || channels >= kFewChannels || fills_a_word)
    operands[0] = b.transpose(operands[0], std::exchange(attributes.lists[kInput], plain));
  operands[1] = b.transpose(operands[1], pick(node.list(kKernel), inverse_permutation(kernel_order)));
  attributes.lists[kKernel] = kernel_order;
  attributes.lists[kOutput] = plain;
  return b.transpose(b.add(Op::Convolution, operands, std::move(attributes), node.type),
                     inverse_permutation(node.list(kOutput)));
}

/// The order of the operand that is the costliest to transpose.
const Dims* leading_order(const Builder& b, const Values& operands) {
  const Node* leader = nullptr;
  for (const Value operand : operands) {
    const Node& node = b[operand];
    if (node.op != Op::Transpose || b[node.operands[0]].op == Op::Broadcast || is_constant(b.graph(), operand))
      continue;
    if (leader == nullptr || node.type.elements() > leader->type.elements()) leader = &node;
  }
  return leader != nullptr ? &leader->list() : nullptr;
}

/// For an elementwise op or a concatenation.
Value sink_through_all(Builder& b, const Node& node) {
  const Dims* order = leading_order(b, node.operands);
  if (order == nullptr) return kNoValue;
  const Dims back = inverse_permutation(*order);
  Values operands;
  for (const Value operand : node.operands) {
    const Node& source = b[operand];
    const Value moved = source.op == Op::Broadcast
                            ? b.broadcast(source.operands[0], pick(source.type.dims, back), pick(*order, source.list()))
                            : b.transpose(operand, back);
    // Hidden from this rule, which would otherwise sink it in turn, and so on without end.
    operands.push_back(b[moved].op == Op::Transpose ? b.add(Op::Reshape, {moved}, std::vector<Dims>{}, b.type(moved))
                                                    : moved);
  }
  const bool joins = node.op == Op::Concatenate;
  return b.transpose(joins ? b.concatenate(operands, (*order)[node.number()]) : b.add_like(node, operands, node.type),
                     *order);
}

/// Axes of a reshape's operand and of its result that hold the same elements.
struct Block {
  Dims from;
  Dims to;
};

std::vector<Block> blocks_of(const Dims& from, const Dims& to) {
  std::vector<Block> blocks(1);
  int64_t source = 0;
  int64_t taken = 1;
  int64_t given = 1;
  for (int64_t axis = 0; axis < length(to); ++axis) {
    if (taken == given && to[axis] > 1) blocks.emplace_back();
    blocks.back().to.push_back(axis);
    for (given *= to[axis]; taken < given; taken *= from[source++]) {
      if (from[source] > 1) blocks.back().from.push_back(source);
    }
  }
  return blocks;
}

/// The blocks stay in their order in memory. Only the axes within one may have to move now.
Value sink_through_reshape(Builder& b, const Node& node, const Node& transpose) {
  const Dims& order = transpose.list();
  if (node.type.dims == transpose.type.dims) return kNoValue;
  std::vector<Block> blocks = blocks_of(transpose.type.dims, node.type.dims);
  std::ranges::stable_sort(blocks, {}, [&](const Block& block) {
    return block.from.empty() ? -1 : std::ranges::min(pick(order, block.from));
  });
  Dims from, to;
  for (const Block& block : blocks) {
    append(from, pick(order, block.from));
    append(to, block.to);
  }
  if (std::ranges::is_sorted(to) && !std::ranges::is_sorted(from)) return kNoValue;
  const Value source = transpose.operands[0];
  const Value gathered =
      std::ranges::is_sorted(from) ? source : b.transpose(source, join(other_axes(length(order), from), from));
  return b.transpose(b.reshape(gathered, pick(node.type.dims, to)), inverse_permutation(to));
}

/// For a gather of whole slices along one axis, by a list of positions.
Value sink_through_gather(Builder& b, const Node& node, const Node& transpose) {
  using namespace ir::indexing;
  const Dims& order = transpose.list();
  const Dims& indexed = node.list(kIndexMap);
  if (b.rank(node.operands[1]) != 1 || node.number(kVectorAxis) != 1 || indexed != node.list(kCollapsed) ||
      !node.list(kOperandBatch).empty() || node.list(kWindowAxes) != other_axes(length(order), indexed))
    return kNoValue;
  const Dims axis = pick(order, indexed);
  return b.transpose(b.add(Op::Gather, {transpose.operands[0], node.operands[1]},
                           {other_axes(length(order), axis),
                            axis,
                            {},
                            {},
                            axis,
                            {1},
                            pick(node.list(kSliceSizes), inverse_permutation(order))}),
                     order);
}

Value sink_through_movement(Builder& b, const Node& node, const Node& transpose) {
  const Dims& order = transpose.list();
  const Value source = transpose.operands[0];
  switch (node.op) {
    case Op::Transpose: return b.transpose(source, pick(order, node.list()));
    case Op::Reshape: return sink_through_reshape(b, node, transpose);
    case Op::Gather: return sink_through_gather(b, node, transpose);
    case Op::Reverse: return b.transpose(b.reverse(source, pick(order, node.list())), order);
    case Op::Broadcast:
      if (node.list() != sequence(0, node.type.rank())) return kNoValue;
      return b.transpose(b.broadcast(source, pick(node.type.dims, inverse_permutation(order)), node.list()), order);
    case Op::Fold: return simplify_movement(b, node);
    case Op::Pad:
    case Op::Slice:
    case Op::Windows: return delay_transpose(b, node);
    default: return kNoValue;
  }
}

Value sink(Builder& b, const Node& node) {
  if (node.operands.empty() || node.type.elements() == 0) return kNoValue;
  if (node.op == Op::Convolution) return wrap_convolution(b, node);
  if (ir::has_trait(node.op, ir::kElementwise) || node.op == Op::Concatenate) return sink_through_all(b, node);
  const Node& inner = b[node.operands[0]];
  return inner.op == Op::Transpose ? sink_through_movement(b, node, inner) : kNoValue;
}

}  // namespace

PassStats put_channels_last(Graph& graph) { return rewrite(graph, sink); }

}  // namespace hotforge::passes
