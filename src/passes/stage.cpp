#include "passes/stage.h"

namespace hotforge::passes {
namespace {

bool is_cheap(const Node& node) {
  // Complex arrays are by now only in memory, and nothing can slice them.
  if (ir::is_complex(node.type.dtype) || node.op == Op::Real || node.op == Op::Imag) return false;
  return ir::has_trait(node.op, ir::kElementwise) || node.op == Op::Broadcast || node.op == Op::Reshape ||
         node.op == Op::Transpose || node.op == Op::Slice;
}

/// Where a part starts, and how long it is.
struct Window {
  Builder& b;
  std::optional<int64_t> fixed;
  Value start;
  int64_t count;

  Value of(Value x, int64_t axis) const {
    if (axis == kWhole) return x;
    if (fixed) return b.slice_axis(x, axis, *fixed, *fixed + count);
    Dims dims = b.dims(x);
    dims[axis] = count;
    Values operands(dims.size() + 1, b.splat({DType::I32, {}}, 0));
    operands[0] = x;
    operands[axis + 1] = start;
    return b.add(Op::DynamicSlice, operands, std::vector{dims});
  }

  Value counter(Type type, int64_t axis) const {
    type.dims[axis] = count;
    const Expr from_zero{&b, b.iota(type.with(DType::I32), axis)};
    return (from_zero + from_zero.wrap(b.broadcast(start, type.dims))).to(type.dtype);
  }
};

}  // namespace

Stage::Stage(const Graph& graph, const Web& web, Cut cut)
    : graph_(graph), web_(web), cut_(std::move(cut)), late_(graph.size()), synthetic_(graph.size()) {
  for (Value value = 0; value <= web.sinks.back(); ++value) {
    const Node& node = graph[value];
    synthetic_[value] = node.op == Op::Iota || node.op == Op::Constant || node.op == Op::Broadcast ||
                        (is_cheap(node) && std::ranges::all_of(node.operands, [&](Value x) { return synthetic_[x]; }));
    late_[value] = std::ranges::any_of(node.operands, [&](Value x) { return late_[x]; });
    // What waits for the stage moves behind it, and that may not change the order of these.
    if (late_[value] && (ir::has_effects(node) || node.op == Op::Barrier)) break;
    if (contains(web.sinks, value)) try_to_add(value);
  }
  for (const auto& [need, operands] : needs_) {
    if (!operands && graph[need.first].op != Op::Constant && !contains(inputs_, need.first))
      inputs_.push_back(need.first);
  }
}

std::optional<Dims> Stage::recipe(Need need) const {
  const auto [value, axis] = need;
  const Node& node = graph_[value];
  if (const auto found = cut_.nodes.find(value); found != cut_.nodes.end()) {
    const bool is_computed = !contains(web_.sinks, value) || contains(sinks_, value);
    return is_computed && axis != kWhole && axis == found->second.own ? std::optional(found->second.operands)
                                                                      : std::nullopt;
  }
  // A product should find its narrow operands, and not a copy in the type of its sum.
  const bool widens = node.op == Op::Convert && graph_.type(node.operands[0]).bytes() < node.type.bytes();
  const bool follows = late_[value] && (is_cheap(node) || node.op == Op::Fold);
  if (node.op == Op::Constant || ir::is_complex(node.type.dtype) || !(synthetic_[value] || widens || follows))
    return std::nullopt;
  Dims axes;
  for (int64_t i = 0; i < length(node.operands); ++i) axes.push_back(operand_axis(graph_, node, i, axis));
  return contains(axes, kLost) ? std::nullopt : std::optional(axes);
}

void Stage::try_to_add(Value sink) {
  const Cut::Axes& axes = cut_.nodes.at(sink);
  Needs more = {{{sink, axes.own}, axes.operands}};
  // Operands come before their users, so a walk from the end meets each need that it adds.
  for (auto next = more.rbegin(); next != more.rend(); ++next) {
    const auto& [need, operands] = *next;
    if (!operands && (late_[need.first] || std::ranges::binary_search(web_.members, need.first))) return;
    for (size_t i = 0; operands && i < operands->size(); ++i) {
      const Need inner{graph_[need.first].operands[i], (*operands)[i]};
      const bool is_total = inner.second == kWhole && contains(sinks_, inner.first);
      if (is_total) return;
      if (!needs_.contains(inner)) more.try_emplace(inner, recipe(inner));
    }
  }
  needs_.merge(more);
  sinks_.push_back(sink);
  late_[sink] = true;
}

Stage::Part Stage::part(std::optional<int64_t> start, int64_t count) const {
  const Type index{DType::I32, {}};
  std::vector<Type> types = graph_.types(inputs_);
  if (!start) types.push_back(index);
  Builder b(types, nullptr, Builder::Duplicates::Keep);
  const Window window{b, start,
                      start ? b.splat(index, static_cast<double>(*start)) : static_cast<Value>(inputs_.size()), count};
  std::map<Need, Value> built;
  for (const auto& [need, axes] : needs_) {
    const auto [value, axis] = need;
    const Node& node = graph_[value];
    b.location = node.location;
    if (!axes) {
      built[need] =
          window.of(node.op == Op::Constant ? b.insert(node) : static_cast<Value>(index_of(inputs_, value)), axis);
    } else if (node.op == Op::Iota && node.number() == axis) {
      built[need] = window.counter(node.type, axis);
    } else {
      Values operands;
      for (size_t i = 0; i < axes->size(); ++i) operands.push_back(built.at({node.operands[i], (*axes)[i]}));
      built[need] = add_part(b, node, operands, axis, count);
    }
  }
  Part part;
  for (const auto& [value, axes] : cut_.nodes) {
    const Need need{value, axes.own};
    if (built.contains(need) && needs_.at(need)) part.places[value] = built[need];
  }
  Values results;
  for (const Value sink : sinks_) results.push_back(part.places.at(sink));
  part.graph = b.finish(std::move(results));
  return part;
}

}  // namespace hotforge::passes
