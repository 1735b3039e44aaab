// Writes the kernel IR for one element of a value, at a symbolic index. An inlined node asks for the elements of its
// operands, and movement only changes the index on the way: element [i, j] of `transpose(x) + 1` is a load of x[j, i]
// and an addition. A root or an opaque node ends the descent with a load from its buffer.

#include "schedule/elements.h"

#include <utility>

#include "schedule/progression.h"

namespace hotforge::schedule {

using ir::DType;
using ir::Node;
using ir::Op;
using ir::Value;
using kernel::Affine;
using kernel::kNoReg;
using kernel::Reg;

namespace {

/// An index that is a progression and never out of bounds needs no lookup, and its loads need no gather.
std::optional<Affine> known_start(const ir::Graph& graph, const Node& node, const Index& lookup, int64_t component,
                                  int64_t last_start) {
  const Value indices = node.operands[node.operands.size() / 2];
  const std::optional<Progression> progression =
      progression_of_indices(graph, indices, node.number(ir::indexing::kVectorAxis), component);
  if (!progression) return std::nullopt;
  if (const auto [low, high] = progression->extremes(graph.type(indices).dims); low < 0 || high > last_start)
    return std::nullopt;
  Affine start = progression->first;
  for (size_t axis = 0; axis < lookup.size(); ++axis) start = start + lookup[axis] * progression->steps[axis];
  return start;
}

}  // namespace

Affine flat_index(const Index& index, const Dims& dims) {
  Affine flat;
  for (size_t axis = 0; axis < dims.size(); ++axis) flat = flat * dims[axis] + index[axis];
  return flat;
}

Elements::Elements(const ir::Graph& graph, const Fusion& fusion, const Nest& nest, kernel::Builder& builder)
    : graph_(graph), fusion_(fusion), b_(builder) {
  for (const Task& task : nest.tasks) own_roots_.push_back(task.root);
  std::ranges::sort(own_roots_);
}

Elements::IndexId Elements::intern(Index index, const Dims& dims) {
  uint64_t hash = index.size();
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (dims[axis] == 1) index[axis] = 0;
    hash = mix(hash, index[axis].constant);
    for (const kernel::Term& term : index[axis].terms) hash = mix(mix(hash, term.reg), term.scale);
  }
  const auto fresh = static_cast<IndexId>(indices_.size());
  const IndexId id = index_table_.find_or_insert(hash, fresh, [&](IndexId other) { return indices_[other] == index; });
  if (id == fresh) indices_.push_back(std::move(index));
  return id;
}

int32_t Elements::buffer(Value value, int32_t result, const Affine& address) {
  const auto fresh = static_cast<int32_t>(sources_.size());
  const int32_t id = source_table_.find_or_insert(mix(mix(1, value), result), fresh, [&](int32_t other) {
    return sources_[other].value == value && sources_[other].result == result;
  });
  if (id == fresh) {
    const ir::Type& type = result < 0 ? graph_.type(value) : graph_[value].results()[result];
    b_.add_buffer(type.bytes());
    sources_.push_back({value, result, {}, ir::byte_size(ir::real_type(type.dtype))});
  }
  sources_[id].addresses.push_back(address);
  return id;
}

Reg Elements::load(Value value, DType dtype, const Affine& address) {
  return b_.load(buffer(value, -1, address), kernel::register_type(dtype), address);
}

bool Elements::is_computed_here(Value value) const {
  return fusion_.placement.places[value] == Place::Inline || std::ranges::binary_search(own_roots_, value);
}

Reg Elements::get(Value value, IndexId id) {
  const auto fresh = static_cast<int32_t>(memos_.size());
  const int32_t slot = memo_table_.find_or_insert(mix(mix(1, value), id), fresh, [&](int32_t other) {
    return memos_[other].value == value && memos_[other].index == id;
  });
  if (slot != fresh) return memos_[slot].reg;
  memos_.push_back({value, id, kNoReg});
  const ir::Type& type = graph_.type(value);
  Reg reg = kNoReg;
  if (const std::optional<uint64_t> bits = ir::splat_bits(graph_, value)) {
    reg = b_.constant(kernel::register_type(type.dtype), *bits);
  } else {
    reg = is_computed_here(value) ? compute(value, id) : load(value, type.dtype, flat_index(indices_[id], type.dims));
  }
  return memos_[slot].reg = reg;
}

Reg Elements::elementwise(const ir::Graph& graph, const Node& node, const Regs& operands) {
  const DType type = kernel::register_type(node.type.dtype);
  const Reg x = operands[0];
  if (node.op == Op::Convert) return b_.convert(x, graph.type(node.operands[0]).dtype, node.type.dtype);
  const Reg result = b_.compute(node.op, type, x, operands.size() > 1 ? operands[1] : kNoReg,
                                operands.size() > 2 ? operands[2] : kNoReg);
  if (node.op != Op::Floor && node.op != Op::Ceil) return result;
  // The hardware reads a subnormal as zero, so its bits are tested instead.
  const DType word = ir::unsigned_type(ir::info(type).bits);
  const uint64_t least = (node.op == Op::Floor ? ir::encode(type, -0.0) : 0) + 1;
  const Reg above_least = b_.apply(Op::Sub, b_.compute(Op::Bitcast, word, x), b_.constant(word, least));
  const Reg subnormal = b_.apply(Op::Lt, above_least, b_.constant(word, uint64_t{1} << ir::info(type).mantissa_bits));
  return b_.select(subnormal, b_.constant(type, ir::encode(type, node.op == Op::Floor ? -1 : 1)), result);
}

Regs Elements::call(const ir::Graph& region, const Regs& arguments) {
  std::vector<Reg> regs(arguments.begin(), arguments.end());
  for (Value value = region.parameter_count; value < region.size(); ++value) {
    const Node& node = region[value];
    Regs operands;
    for (const Value operand : node.operands) operands.push_back(regs[operand]);
    if (const std::optional<uint64_t> bits = ir::splat_bits(region, value)) {
      regs.push_back(b_.constant(kernel::register_type(node.type.dtype), *bits));
    } else if (node.op == Op::Barrier) {
      // No back end rewrites arithmetic, so its work is done once the passes have run.
      regs.emplace_back();
    } else if (node.op == Op::Result) {
      regs.push_back(regs[region[node.operands[0]].operands[node.number()]]);
    } else if (ir::has_trait(node.op, ir::kElementwise) && !ir::is_complex(node.type.dtype)) {
      regs.push_back(elementwise(region, node, operands));
    } else {
      bug("{} is left in a region on scalars", ir::info(node.op).name);
    }
  }
  Regs results;
  for (const Value result : region.results) results.push_back(regs[result]);
  return results;
}

Regs Elements::factors(Value value, const Index& index) {
  const Node& node = graph_[value];
  if (node.op != Op::Mul || !ir::is_float(node.type.dtype) || fusion_.placement.places[value] != Place::Inline)
    return {};
  const Reg first = get(node.operands[0], index);
  return {first, get(node.operands[1], index)};
}

Reg Elements::accumulate(Op combiner, Reg total, Value value, const Index& index) {
  const Regs product = combiner == Op::Add ? factors(value, index) : Regs{};
  return product.empty() ? b_.apply(combiner, total, get(value, index))
                         : b_.compute(Op::Fma, b_[total].type, product[0], product[1], total);
}

Reg Elements::compute(Value value, IndexId id) {
  const Node& node = graph_[value];
  const Index& index = indices_[id];
  if (node.op == Op::Real || node.op == Op::Imag) {
    return load(node.operands[0], node.type.dtype,
                flat_index(index, node.type.dims) * 2 + static_cast<int>(node.op == Op::Imag));
  }
  if (ir::has_trait(node.op, ir::kElementwise)) {
    Regs operands;
    for (const Value operand : node.operands) operands.push_back(get(operand, id));
    return elementwise(graph_, node, operands);
  }
  switch (node.op) {
    case Op::Iota: {
      const Reg position = b_.value_of(index[node.number()]);
      return b_.convert(position, b_[position].type, node.type.dtype);
    }
    case Op::Pad: return pad(node, index);
    case Op::Concatenate: return concatenate(node, index);
    case Op::DynamicUpdate: return overlay(node, index);
    case Op::Fold: return unrolled_fold(node, index);
    case Op::Gather: return get(node.operands[0], indexed_position(node, index).index);
    default: return get(node.operands[0], operand_index(node, index));
  }
}

Index Elements::reshaped(const Index& index, const Dims& from, const Dims& to) {
  Index result(to.size());
  // Each run of axes whose sizes have the same product on both sides is reshaped on its own.
  for (size_t source = 0, target = 0; target < to.size();) {
    const size_t first = target;
    int64_t span = to[target++];
    Affine flat;
    for (int64_t covered = 1; covered != span;) {
      if (covered > span) {
        span *= to[target++];
      } else {
        flat = flat * from[source] + index[source];
        covered *= from[source++];
      }
    }
    flat = b_.recombined(flat);
    for (size_t axis = first; axis < target; ++axis) {
      span /= to[axis];
      const Affine quotient = b_.divide(flat, span);
      result[axis] = axis == first ? quotient : b_.modulo(quotient, to[axis]);
    }
  }
  return result;
}

Index Elements::dynamic_start(const Node& node, const Dims& sizes) {
  const Dims& dims = graph_.type(node.operands[0]).dims;
  Index start;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    start.push_back(
        b_.clamped(get(node.operands[node.operands.size() - dims.size() + axis], Index{}), dims[axis] - sizes[axis]));
  }
  return start;
}

Index Elements::operand_index(const Node& node, const Index& index) {
  const Dims& dims = graph_.type(node.operands[0]).dims;
  const int64_t rank = length(dims);
  if (node.op == Op::Reshape) return reshaped(index, node.type.dims, dims);
  if (node.op == Op::Broadcast) return pick(index, node.list());
  if (node.op == Op::Transpose) return pick(index, inverse_permutation(node.list()));
  Index moved = node.op == Op::DynamicSlice ? dynamic_start(node, node.type.dims) : Index(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Affine& at = index[axis];
    switch (node.op) {
      case Op::DynamicSlice: moved[axis] = moved[axis] + at; break;
      case Op::Reverse: moved[axis] = contains(node.list(), axis) ? Affine(dims[axis] - 1) - at : at; break;
      case Op::Slice:
        moved[axis] = at * node.list(ir::slice::kStrides)[axis] + node.list(ir::slice::kStart)[axis];
        break;
      case Op::Windows:
        moved[axis] =
            at * node.list(ir::window::kStrides)[axis] + index[rank + axis] * node.list(ir::window::kDilations)[axis];
        break;
      default: bug("{} cannot be computed in a kernel", ir::info(node.op).name);
    }
  }
  return moved;
}

Reg Elements::choose(Reg test, FunctionRef<Reg()> yes, FunctionRef<Reg()> no) {
  if (b_[test].kind == kernel::Kind::Constant) return b_[test].immediate != 0 ? yes() : no();
  const Reg first = yes();
  return b_.select(test, first, no());
}

Reg Elements::pad(const Node& node, Index index) {
  const Dims& dims = graph_.type(node.operands[0]).dims;
  Reg inside = b_.constant(DType::Bool, 1);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const int64_t step = node.list(ir::pad::kInterior)[axis] + 1;
    const int64_t low = node.list(ir::pad::kLow)[axis];
    if (low == 0 && step == 1 && node.list(ir::pad::kHigh)[axis] <= 0) continue;
    const Affine shifted = index[axis] - low;
    inside = b_.apply(Op::And, inside, b_.within(shifted, 0, (dims[axis] - 1) * step + 1));
    inside = b_.apply(Op::And, inside, b_.within(b_.modulo(shifted, step), 0, 1));
    index[axis] = b_.divide(shifted, step);
  }
  return choose(inside, [&] { return get(node.operands[0], index); }, [&] { return get(node.operands[1], Index{}); });
}

Reg Elements::concatenate(const Node& node, const Index& index) {
  const int64_t axis = node.number();
  const kernel::Range range = b_.range(index[axis]);
  Reg result = kNoReg;
  int64_t end = 0;
  for (const Value piece : node.operands) {
    const int64_t begin = std::exchange(end, end + graph_.type(piece).dims[axis]);
    const bool last_resort = result == kNoReg && end == node.type.dims[axis];
    if ((range.high < begin || range.low >= end) && !last_resort) continue;
    Index shifted = index;
    shifted[axis] = index[axis] - begin;
    const Reg element = get(piece, shifted);
    result =
        result == kNoReg ? element : b_.select(b_.within(index[axis], begin, node.type.dims[axis]), element, result);
  }
  return result;
}

Reg Elements::overlay(const Node& node, const Index& index) {
  const Dims& sizes = graph_.type(node.operands[1]).dims;
  Index inner = dynamic_start(node, sizes);
  Reg inside = b_.constant(DType::Bool, 1);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    inner[axis] = index[axis] - inner[axis];
    if (sizes[axis] != node.type.dims[axis]) inside = b_.apply(Op::And, inside, b_.within(inner[axis], 0, sizes[axis]));
  }
  return choose(inside, [&] { return get(node.operands[1], inner); }, [&] { return get(node.operands[0], index); });
}

Reg Elements::unrolled_fold(const Node& node, const Index& index) {
  const Value operand = node.operands[0];
  const Dims& dims = graph_.type(operand).dims;
  const Dims& axes = node.list(ir::fold::kAxes);
  const auto combiner = static_cast<Op>(node.number(ir::fold::kCombiner));
  Index position(dims.size());
  const Dims kept = other_axes(length(dims), axes);
  for (size_t i = 0; i < kept.size(); ++i) position[kept[i]] = index[i];
  Reg total = combiner == Op::Add ? b_.constant(node.type.dtype, 0) : kNoReg;
  for (int64_t step = 0; step < fold_length(graph_, node); ++step) {
    for (int64_t i = length(axes) - 1, rest = step; i >= 0; rest /= dims[axes[i--]])
      position[axes[i]] = rest % dims[axes[i]];
    total = total == kNoReg ? get(operand, position) : accumulate(combiner, total, operand, position);
  }
  return total;
}

Elements::Destination Elements::indexed_position(const Node& node, const Index& position) {
  using namespace ir::indexing;
  const bool is_gather = node.op == Op::Gather;
  const Value indices = node.operands[node.operands.size() / 2];
  const Dims& dims = graph_.type(node.operands[0]).dims;
  const Dims& window_axes = node.list(kWindowAxes);
  const int64_t vector_axis = node.number(kVectorAxis);
  Index lookup = pick(position, other_axes(length(position), window_axes));
  const bool has_vector_axis = vector_axis < graph_.type(indices).rank();
  if (has_vector_axis) lookup.insert(lookup.begin() + vector_axis, Affine());

  Destination destination{Index(dims.size()), b_.constant(DType::Bool, 1)};
  Dims sizes(dims.size(), 1);
  const Dims spanned = other_axes(length(dims), join(node.list(kCollapsed), node.list(kOperandBatch)));
  for (size_t i = 0; i < spanned.size(); ++i) {
    destination.index[spanned[i]] = position[window_axes[i]];
    sizes[spanned[i]] = (is_gather ? node.type : graph_.type(node.operands.back())).dims[window_axes[i]];
  }
  for (size_t i = 0; i < node.list(kOperandBatch).size(); ++i)
    destination.index[node.list(kOperandBatch)[i]] = lookup[node.list(kIndexBatch)[i]];
  for (int64_t i = 0; i < length(node.list(kIndexMap)); ++i) {
    const int64_t axis = node.list(kIndexMap)[i];
    const int64_t last_start = dims[axis] - sizes[axis];
    if (has_vector_axis) lookup[vector_axis] = i;
    if (const std::optional<Affine> known = known_start(graph_, node, lookup, i, last_start)) {
      destination.index[axis] = destination.index[axis] + *known;
      continue;
    }
    const Reg start = get(indices, lookup);
    destination.index[axis] = destination.index[axis] + b_.clamped(start, last_start);
    if (is_gather) continue;
    const DType type = b_[start].type;
    const DType word = ir::unsigned_type(ir::info(type).bits);
    const Reg limit = b_.constant(word, std::min<uint64_t>(last_start, ir::highest_bits(type)));
    destination.in_bounds =
        b_.apply(Op::And, destination.in_bounds, b_.apply(Op::Le, b_.compute(Op::Bitcast, word, start), limit));
  }
  return destination;
}

}  // namespace hotforge::schedule
