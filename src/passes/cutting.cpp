#include "passes/cutting.h"

namespace hotforge::passes {
namespace {

using namespace ir::dot;

/// A web may be computed again for a gradient, so its products must be cheap beside the memory that they would fill.
constexpr int64_t kLeastGrowth = 8;
constexpr int64_t kDeepest = 256;

int64_t through_reshape(const Dims& from, const Dims& to, int64_t axis) {
  const int64_t stride = row_major_strides(to)[axis];
  const Dims strides = row_major_strides(from);
  for (int64_t other = 0; other < length(from); ++other) {
    if (from[other] == to[axis] && strides[other] == stride) return other;
  }
  return kLost;
}

int64_t through_product(const Graph& graph, const Node& node, int side, int64_t axis) {
  const Dims& batch = node.list(kLhsBatch + side);
  if (axis < length(batch)) return batch[axis];
  const Dims free = other_axes(graph.type(node.operands[side]).rank(), join(batch, node.list(kLhsContract + side)));
  const int64_t position = axis - (side == 0 ? length(batch) : node.type.rank() - length(free));
  return position >= 0 && position < length(free) ? free[position] : kWhole;
}

/// The inverse of `operand_axis`, or kLost.
int64_t result_axis(const Graph& graph, const Node& node, int64_t operand, int64_t axis) {
  for (int64_t own = 0; own < node.type.rank(); ++own) {
    if (operand_axis(graph, node, operand, own) == axis) return own;
  }
  return kLost;
}

bool is_seed(const Graph& graph, const Node& node, int64_t least_bytes) {
  if (node.op != Op::Dot || node.type.bytes() < least_bytes || !ir::is_float(node.type.dtype)) return false;
  const auto is_small = [&](Value operand) {
    return kLeastGrowth * graph.type(operand).elements() <= node.type.elements();
  };
  return std::ranges::all_of(node.operands, is_small) &&
         product(pick(graph.type(node.operands[0]).dims, node.list(kLhsContract))) <= kDeepest;
}

bool keeps_elements(const Graph& graph, const Node& node) {
  if (ir::is_complex(node.type.dtype)) return false;
  return ir::has_trait(node.op, ir::kElementwise) || node.op == Op::Reshape || node.op == Op::Transpose ||
         (node.op == Op::Broadcast && graph.type(node.operands[0]).elements() == node.type.elements());
}

Cut::Axes axes_of(const Graph& graph, const Node& node, int64_t axis) {
  Cut::Axes axes{axis};
  for (int64_t i = 0; i < length(node.operands); ++i) axes.operands.push_back(operand_axis(graph, node, i, axis));
  return axes;
}

Cut::Axes axes_of_sink(const Graph& graph, const Node& sink, int side, int64_t axis) {
  if (const int64_t own = result_axis(graph, sink, side, axis); own >= 0) return axes_of(graph, sink, own);
  if (sink.op == Op::Fold) return {kWhole, {axis}};
  const int64_t position = index_of(sink.list(kLhsContract + side), axis);
  return {kWhole, {sink.list(kLhsContract)[position], sink.list(kRhsContract)[position]}};
}

}  // namespace

int64_t operand_axis(const Graph& graph, const Node& node, int64_t operand, int64_t axis) {
  if (axis == kWhole || ir::has_trait(node.op, ir::kElementwise)) return axis;
  const Dims& dims = graph.type(node.operands[operand]).dims;
  switch (node.op) {
    case Op::Broadcast: {
      const int64_t source = index_of(node.list(), axis);
      return source >= 0 && dims[source] > 1 ? source : kWhole;
    }
    case Op::Transpose: return node.list()[axis];
    case Op::Reshape: return through_reshape(dims, node.type.dims, axis);
    case Op::Slice: return dims[axis] == node.type.dims[axis] ? axis : kLost;
    case Op::Fold: return node.number(ir::fold::kChunk) == 0 ? other_axes(length(dims), node.list())[axis] : kLost;
    case Op::Dot: return through_product(graph, node, static_cast<int>(operand), axis);
    default: return kLost;
  }
}

std::vector<Web> find_webs(const Graph& graph, int64_t least_bytes) {
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return is_seed(graph, node, least_bytes); })) return {};
  const std::vector<bool> live = find_live(graph);
  // For a member, an earlier one of its web, or itself if it is the first.
  std::vector<Value> links(graph.size(), kNoValue);
  const auto first_of = [&](Value member) {
    while (links[member] != member) member = links[member] = links[links[member]];
    return member;
  };
  for (Value value = 0; value < graph.size(); ++value) {
    if (live[value] && is_seed(graph, graph[value], least_bytes)) links[value] = value;
    if (!live[value] || !keeps_elements(graph, graph[value])) continue;
    for (const Value operand : graph[value].operands) {
      if (links[operand] == kNoValue) continue;
      if (links[value] == kNoValue) links[value] = operand;
      const auto [first, second] = std::minmax({first_of(value), first_of(operand)});
      links[second] = first;
    }
  }
  std::map<Value, Web> webs;
  Values stored = graph.results;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (links[value] != kNoValue) webs[first_of(value)].members.push_back(value);
    if (!live[value] || keeps_elements(graph, node)) continue;
    const bool is_sink =
        links[value] == kNoValue && (node.op == Op::Dot || (node.op == Op::Fold && node.number(ir::fold::kChunk) == 0));
    for (const Value operand : node.operands) {
      if (links[operand] == kNoValue) continue;
      Values& sinks = webs[first_of(operand)].sinks;
      if (!is_sink) stored.push_back(operand);
      if (!contains(sinks, value)) sinks.push_back(value);
    }
  }
  for (const Value value : stored) {
    if (links[value] != kNoValue) webs.erase(first_of(value));
  }
  std::vector<Web> found;
  for (auto& [first, web] : webs) found.push_back(std::move(web));
  return found;
}

std::optional<Cut> follow_axis(const Graph& graph, const Web& web, Value member, int64_t axis) {
  Cut cut{graph.type(member).dims[axis], {{member, axes_of(graph, graph[member], axis)}}};
  const auto is_member = [&](Value value) { return std::ranges::binary_search(web.members, value); };
  // Returns false if an operand was found to have another axis.
  const auto spread = [&](Value value, bool is_sink) {
    const Node& node = graph[value];
    for (int i = 0; i < length(node.operands) && !cut.nodes.contains(value); ++i) {
      if (!is_member(node.operands[i]) || !cut.nodes.contains(node.operands[i])) continue;
      const int64_t given = cut.nodes[node.operands[i]].own;
      const int64_t own = is_sink ? 0 : result_axis(graph, node, i, given);
      if (own < 0) return false;
      cut.nodes[value] = is_sink ? axes_of_sink(graph, node, i, given) : axes_of(graph, node, own);
    }
    for (int i = 0; i < length(node.operands) && cut.nodes.contains(value); ++i) {
      const Value operand = node.operands[i];
      const int64_t wanted = cut.nodes[value].operands[i];
      if (!is_member(operand)) continue;
      if (wanted < 0 ||
          cut.nodes.try_emplace(operand, axes_of(graph, graph[operand], wanted)).first->second.own != wanted)
        return false;
    }
    return true;
  };
  for (size_t known = 0; known < cut.nodes.size();) {
    known = cut.nodes.size();
    const auto spread_member = [&](Value value) { return spread(value, false); };
    if (!std::all_of(web.members.rbegin(), web.members.rend(), spread_member) ||
        !std::ranges::all_of(web.members, spread_member))
      return std::nullopt;
  }
  if (cut.nodes.size() < web.members.size()) return std::nullopt;
  return std::ranges::all_of(web.sinks, [&](Value sink) { return spread(sink, true); }) ? std::optional(cut)
                                                                                        : std::nullopt;
}

Value add_part(Builder& b, const Node& node, const Values& operands, int64_t axis, int64_t count) {
  Type type = node.type;
  if (axis >= 0) type.dims[axis] = count;
  if (node.op != Op::Slice || axis < 0) return b.add_like(node, operands, type);
  Dims limit = node.list(ir::slice::kLimit);
  limit[axis] = count;
  return b.slice(operands[0], node.list(ir::slice::kStart), limit, node.list(ir::slice::kStrides));
}

Op joining_op(const Node& sink) {
  return sink.op == Op::Fold ? static_cast<Op>(sink.number(ir::fold::kCombiner)) : Op::Add;
}

Value join_parts(Builder& b, const Node& sink, int64_t axis, const Values& parts) {
  if (axis >= 0) return b.concatenate(parts, axis);
  Value total = parts[0];
  for (size_t i = 1; i < parts.size(); ++i) total = b.add(joining_op(sink), {total, parts[i]});
  return total;
}

}  // namespace hotforge::passes
