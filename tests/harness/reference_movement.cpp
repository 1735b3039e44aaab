#include <map>

#include "harness/tensor.h"

namespace hotforge::tests {
namespace {

using ir::Node;
using ir::Op;
using namespace ir::indexing;

int64_t index_value(ir::DType dtype, const Element& x) {
  constexpr int64_t kFar = int64_t{1} << 60;
  return dtype == ir::DType::U64 ? static_cast<int64_t>(std::min<uint64_t>(x.bits, kFar))
                                 : std::clamp(ir::integer_value(dtype, x.bits), -kFar, kFar);
}

/// Where a dynamic slice of `sizes` starts. Its indices are the last operands.
std::optional<Dims> clamped_start(const Operands& operands, const Dims& sizes) {
  Dims start;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Tensor& index = *operands[operands.size() - sizes.size() + axis];
    if (index.elements[0].is_any()) return std::nullopt;
    start.push_back(std::clamp<int64_t>(index_value(index.type.dtype, index.elements[0]), 0,
                                        operands[0]->type.dims[axis] - sizes[axis]));
  }
  return start;
}

/// Where the window of a gather or a scatter starts, for one position among the indices.
std::optional<Dims> window_start(const Node& node, const Tensor& indices, const Dims& position, int64_t rank) {
  const int64_t vector_axis = node.number(kVectorAxis);
  Dims at = placed(Dims(indices.type.rank()), other_axes(indices.type.rank(), {vector_axis}), position);
  Dims start = placed(Dims(rank), node.list(kOperandBatch), pick(at, node.list(kIndexBatch)));
  for (int64_t i = 0; i < length(node.list(kIndexMap)); ++i) {
    if (vector_axis < length(at)) at[vector_axis] = i;
    if (indices[at].is_any()) return std::nullopt;
    start[node.list(kIndexMap)[i]] = index_value(indices.type.dtype, indices[at]);
  }
  return start;
}

Dims spanned_axes(const Node& node, int64_t rank) {
  return other_axes(rank, join(node.list(kCollapsed), node.list(kOperandBatch)));
}

Dims plus(Dims a, const Dims& b) {
  for (size_t axis = 0; axis < a.size(); ++axis) a[axis] += b[axis];
  return a;
}

Tensor gather(const Node& node, const Tensor& x, const Tensor& indices) {
  const int64_t rank = x.type.rank();
  const Dims batch_axes = other_axes(node.type.rank(), node.list(kWindowAxes));
  const Dims spanned = spanned_axes(node, rank);
  return tabulate(node.type, [&](const Dims& index) {
    std::optional<Dims> start = window_start(node, indices, pick(index, batch_axes), rank);
    if (!start || x.elements.empty()) return Element::any();
    for (const int64_t axis : node.list(kIndexMap))
      (*start)[axis] = std::clamp<int64_t>((*start)[axis], 0, x.type.dims[axis] - node.list(kSliceSizes)[axis]);
    return x[plus(*start, placed(Dims(rank), spanned, pick(index, node.list(kWindowAxes))))];
  });
}

Element padded(const Node& node, const Tensor& x, const Element& fill, Dims index) {
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const int64_t step = node.list(ir::pad::kInterior)[axis] + 1;
    index[axis] -= node.list(ir::pad::kLow)[axis];
    if (index[axis] % step != 0) return fill;
    index[axis] /= step;
  }
  return x.has(index) ? x[index] : fill;
}

}  // namespace

Tensor evaluate_movement(const Node& node, const Operands& operands) {
  const Tensor& x = *operands[0];
  const Dims& dims = x.type.dims;
  /// `source(index, axis)` is the operand's index along that axis.
  const auto moved = [&](auto source) {
    Dims at(dims.size());
    return tabulate(node.type, [&](const Dims& index) {
      for (int64_t axis = 0; axis < length(dims); ++axis) at[axis] = source(index, axis);
      return x[at];
    });
  };
  switch (node.op) {
    case Op::Reshape: {
      Tensor result = x;
      result.type = node.type;
      return result;
    }
    case Op::Broadcast:
      return moved([&](const Dims& index, int64_t axis) { return dims[axis] == 1 ? 0 : index[node.list()[axis]]; });
    case Op::Transpose:
      return moved([&](const Dims& index, int64_t axis) { return index[index_of(node.list(), axis)]; });
    case Op::Reverse:
      return moved([&](const Dims& index, int64_t axis) {
        return contains(node.list(), axis) ? dims[axis] - 1 - index[axis] : index[axis];
      });
    case Op::Slice:
      return moved([&](const Dims& index, int64_t axis) {
        return node.list(ir::slice::kStart)[axis] + index[axis] * node.list(ir::slice::kStrides)[axis];
      });
    case Op::Pad:
      return tabulate(node.type, [&](const Dims& index) { return padded(node, x, operands[1]->elements[0], index); });
    case Op::Concatenate:
      return tabulate(node.type, [&](Dims index) {
        const Tensor* const* piece = operands.data();
        for (; !(*piece)->has(index); ++piece) index[node.number()] -= (*piece)->type.dims[node.number()];
        return (**piece)[index];
      });
    case Op::DynamicSlice: {
      const std::optional<Dims> start = clamped_start(operands, node.list());
      if (!start) return Tensor(node.type, Element::any());
      return moved([&](const Dims& index, int64_t axis) { return (*start)[axis] + index[axis]; });
    }
    case Op::DynamicUpdate: {
      const Tensor& update = *operands[1];
      const std::optional<Dims> start = clamped_start(operands, update.type.dims);
      if (!start) return Tensor(node.type, Element::any());
      Tensor result = x;
      for_each_index(update.type.dims, [&](const Dims& index) { result[plus(*start, index)] = update[index]; });
      return result;
    }
    case Op::Gather: return gather(node, x, *operands[1]);
    default: bug("the reference has no {}", ir::info(node.op).name);
  }
}

// As in XLA, which JAX relies on, a window that does not fit is dropped whole. Windows apply in the order of the
// indices, except that a plain combiner may take its terms in any order.
Tensors evaluate_scatter(const Node& node, const Operands& operands) {
  const size_t count = operands.size() / 2;
  Tensors results;
  for (size_t i = 0; i < count; ++i) results.push_back(*operands[i]);
  const ir::Type& type = operands[0]->type;
  const Dims& updates = operands.back()->type.dims;
  const Dims& window_axes = node.list(kWindowAxes);
  const Dims batch_axes = other_axes(length(updates), window_axes);
  const Dims spanned = spanned_axes(node, type.rank());
  const Dims window = pick(updates, window_axes);
  const Dims reach = plus(placed(Dims(type.rank(), 1), spanned, window), Dims(type.rank(), -1));
  const std::optional<Op> combiner = ir::combiner_of(node.region());
  std::map<int64_t, Total> totals;
  bool lost = false;
  for_each_index(pick(updates, batch_axes), [&](const Dims& position) {
    const std::optional<Dims> start = window_start(node, *operands[count], position, type.rank());
    lost |= !start;
    if (lost || !results[0].has(*start) || !results[0].has(plus(*start, reach))) return;
    for_each_index(window, [&](const Dims& inside) {
      const int64_t to = results[0].offset(plus(*start, placed(Dims(type.rank()), spanned, inside)));
      const Dims from = placed(placed(updates, batch_axes, position), window_axes, inside);
      if (combiner) {
        const auto [total, fresh] = totals.try_emplace(to, *combiner, type.dtype, ir::real_type(type.dtype));
        if (fresh) total->second.add(results[0].elements[to]);
        return total->second.add((*operands[2])[from]);
      }
      Elements pairs;
      for (const Tensor& result : results) pairs.push_back(result.elements[to]);
      for (size_t i = 0; i < count; ++i) pairs.push_back((*operands[count + 1 + i])[from]);
      const Elements combined = call(node.region(), pairs);
      for (size_t i = 0; i < count; ++i) results[i].elements[to] = combined[i];
    });
  });
  for (const auto& [to, total] : totals) results[0].elements[to] = total.result();
  for (size_t i = 0; lost && i < count; ++i) std::ranges::fill(results[i].elements, Element::any());
  return results;
}

}  // namespace hotforge::tests
