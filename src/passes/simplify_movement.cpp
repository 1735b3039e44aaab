#include "ir/view.h"
#include "passes/simplify.h"

namespace hotforge::passes {
namespace {

/// The axes whose size is not 1.
Dims long_axes(const Dims& dims) {
  Dims axes;
  for (int64_t axis = 0; axis < length(dims); ++axis) {
    if (dims[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

/// Broadcasts the operand of `broadcast` to `dims`, where each of its long result axes has moved to `moved[axis]`.
Value rebroadcast(Builder& b, const Node& broadcast, const Dims& moved, const Dims& dims) {
  const Value source = broadcast.operands[0];
  const Dims kept = long_axes(b.dims(source));
  return b.broadcast(b.reshape(source, pick(b.dims(source), kept)), dims, pick(moved, pick(broadcast.list(), kept)));
}

Value simplify_reshape(Builder& b, const Node& node, const Node& inner) {
  if (inner.type == node.type) return node.operands[0];
  if (inner.op == Op::Reshape) return b.reshape(inner.operands[0], node.type.dims);
  if (inner.op == Op::Constant) return b.add_like(inner, {}, node.type);
  if (inner.op != Op::Broadcast || !same_but_for_ones(inner.type.dims, node.type.dims)) return kNoValue;
  Dims moved(inner.type.rank());
  const Dims from = long_axes(inner.type.dims);
  for (size_t i = 0; i < from.size(); ++i) moved[from[i]] = long_axes(node.type.dims)[i];
  return rebroadcast(b, inner, moved, node.type.dims);
}

/// In the normal form a broadcast's operand has no axis of size 1, and is not a broadcast.
Value simplify_broadcast(Builder& b, const Node& node, const Node& inner) {
  if (inner.type.elements() == 1 && inner.type.rank() == 0 && node.type.rank() > 0) return kNoValue;
  if (contains(inner.type.dims, 1)) return rebroadcast(b, node, sequence(0, node.type.rank()), node.type.dims);
  if (inner.type.elements() == node.type.elements() && std::ranges::is_sorted(node.list()))
    return b.reshape(node.operands[0], node.type.dims);
  return inner.op == Op::Broadcast ? rebroadcast(b, inner, node.list(), node.type.dims) : kNoValue;
}

Value simplify_transpose(Builder& b, const Node& node, const Node& inner) {
  if (std::ranges::is_sorted(pick(node.list(), long_axes(node.type.dims))))
    return b.reshape(node.operands[0], node.type.dims);
  if (inner.op == Op::Transpose) return merge_transposes(b, node);
  if (inner.op == Op::Iota) return b.iota(node.type, index_of(node.list(), inner.number()));
  if (inner.op != Op::Broadcast) return kNoValue;
  const Dims moved = inverse_permutation(node.list());
  return std::ranges::is_sorted(pick(moved, inner.list())) ? rebroadcast(b, inner, moved, node.type.dims) : kNoValue;
}

Value simplify_slice(Builder& b, const Node& node, const Node& inner) {
  using namespace ir::slice;
  if (inner.type == node.type) return node.operands[0];
  Dims start = node.list(kStart);
  Dims limit = node.list(kLimit);
  Dims strides = node.list(kStrides);
  if (inner.op == Op::Slice) {
    for (size_t axis = 0; axis < start.size(); ++axis) {
      start[axis] = inner.list(kStart)[axis] + start[axis] * inner.list(kStrides)[axis];
      strides[axis] = node.type.dims[axis] > 1 ? strides[axis] * inner.list(kStrides)[axis] : 1;
      limit[axis] = start[axis] + (node.type.dims[axis] - 1) * strides[axis] + 1;
    }
    return b.slice(inner.operands[0], start, limit, strides);
  }
  if (inner.op == Op::Broadcast && pick(inner.type.dims, inner.list()) == b.dims(inner.operands[0])) {
    const Dims& axes = inner.list();
    return b.broadcast(b.slice(inner.operands[0], pick(start, axes), pick(limit, axes), pick(strides, axes)),
                       node.type.dims, axes);
  }
  constexpr size_t kLongestSearch = 64;
  if (inner.op != Op::Concatenate || inner.operands.size() > kLongestSearch) return kNoValue;
  const int64_t axis = inner.number();
  for (const Value piece : inner.operands) {
    const int64_t size = b.dims(piece)[axis];
    if (start[axis] >= 0 && limit[axis] <= size) return b.slice(piece, start, limit, strides);
    start[axis] -= size;
    limit[axis] -= size;
  }
  return kNoValue;
}

/// A fold needs no transposed operand: it can take other axes, and transpose its smaller result.
Value simplify_fold(Builder& b, const Node& node, const Node& inner) {
  if (inner.op != Op::Transpose || node.number(ir::fold::kChunk) != 0) return kNoValue;
  const Dims kept = pick(inner.list(), other_axes(inner.type.rank(), node.list()));
  const Dims reduced = pick(inner.list(), node.list());
  const Dims ascending = other_axes(inner.type.rank(), reduced);
  Dims order;
  for (const int64_t axis : kept) order.push_back(index_of(ascending, axis));
  return b.transpose(b.fold(static_cast<Op>(node.number(ir::fold::kCombiner)), inner.operands[0], reduced), order);
}

}  // namespace

bool same_but_for_ones(const Dims& a, const Dims& b) { return pick(a, long_axes(a)) == pick(b, long_axes(b)); }

Value simplify_movement(Builder& b, const Node& node) {
  if (node.operands.empty() || node.type.elements() == 0) return kNoValue;
  const Node& inner = b[node.operands[0]];
  const bool only_moves = ir::is_reindexing(node.op) || node.op == Op::DynamicSlice || node.op == Op::Gather;
  if (only_moves && inner.op == Op::Broadcast && inner.list().empty())
    return b.broadcast(inner.operands[0], node.type.dims);
  switch (node.op) {
    case Op::Reshape: return simplify_reshape(b, node, inner);
    case Op::Broadcast: return simplify_broadcast(b, node, inner);
    case Op::Transpose: return simplify_transpose(b, node, inner);
    case Op::Slice: return simplify_slice(b, node, inner);
    case Op::Fold: return simplify_fold(b, node, inner);
    case Op::Reverse: return product(pick(node.type.dims, node.list())) == 1 ? node.operands[0] : kNoValue;
    case Op::Concatenate: return node.operands.size() == 1 ? node.operands[0] : kNoValue;
    case Op::Pad: return all_equal(join(node.list(0), node.list(1), node.list(2)), 0) ? node.operands[0] : kNoValue;
    case Op::Reinterpret: return inner.op == Op::Reinterpret ? b.reinterpret(inner.operands[0], node.type) : kNoValue;
    default: return kNoValue;
  }
}

}  // namespace hotforge::passes
