// The gradient of a loop that reads table[i] adds, on each trip, an array of zeros with one row set to a running total.
// That is quadratic. Here the row is added to the total in place.
//
// Adding +0 changes only -0, and a sum is -0 only if all its terms are. So this holds for a total that starts at +0.

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

/// Bounds the search through a tree of sums, which may share its branches.
constexpr int kDeepestSum = 8;
/// Clearing and adding this many elements takes about a microsecond.
constexpr int64_t kLargeTotal = 4096;

bool is_zeros(const Graph& graph, Value value) { return ir::splat_bits(graph, value) == 0; }

bool is_sparse(const Graph& graph, Value value, int depth = 0) {
  const Node& node = graph[value];
  if (node.op == Op::Add) {
    return depth < kDeepestSum && is_sparse(graph, node.operands[0], depth + 1) &&
           is_sparse(graph, node.operands[1], depth + 1);
  }
  if (node.op == Op::Reshape) return depth < kDeepestSum && is_sparse(graph, node.operands[0], depth + 1);
  if (node.op == Op::Result && graph[node.operands[0]].op == Op::Case) {
    // A second branch then holds the sum, and repeats whatever work that shares with the other results.
    const Node& branch = graph[node.operands[0]];
    return depth < kDeepestSum && node.type.elements() >= kLargeTotal && !ir::has_effects(branch) &&
           std::ranges::all_of(
               branch.attributes->regions,
               [&](const ir::Region& region) {
                 const Value result = region->results[node.number()];
                 return is_zeros(*region, result) || is_sparse(*region, result, depth + 1);
               });
  }
  if (node.op == Op::Pad) {
    const Dims edges = join(node.list(ir::pad::kLow), node.list(ir::pad::kHigh));
    return node.type.elements() >= kLargeTotal && is_zeros(graph, node.operands[1]) && std::ranges::min(edges) >= 0 &&
           std::ranges::max(edges) <= INT32_MAX && all_equal(node.list(ir::pad::kInterior), 0) &&
           2 * graph.type(node.operands[0]).elements() < node.type.elements();
  }
  if (node.op == Op::DynamicUpdate) return is_zeros(graph, node.operands[0]);
  if (node.op != Op::Result) return false;
  const Node& scatter = graph[node.operands[0]];
  if (scatter.op != Op::Scatter || scatter.operands.size() != 3) return false;
  // A narrow total would swallow small updates that only count together.
  const bool may_collide = graph.type(scatter.operands[1]).elements() > length(scatter.list(ir::indexing::kIndexMap));
  return is_zeros(graph, scatter.operands[0]) && ir::combiner_of(scatter.region()) == Op::Add &&
         !(may_collide && ir::is_narrow_float(node.type.dtype));
}

Value add_sparse(Builder& b, Value total, Value term) {
  const Node& node = b[term];
  if (node.op == Op::Add) return add_sparse(b, add_sparse(b, total, node.operands[0]), node.operands[1]);
  if (is_zeros(b.graph(), term)) return total;
  if (node.op == Op::Reshape)
    return b.reshape(add_sparse(b, b.reshape(total, b.dims(node.operands[0])), node.operands[0]), node.type.dims);
  if (node.op == Op::Result && b[node.operands[0]].op == Op::Case) {
    const Node& branch = b[node.operands[0]];
    const Values operands = concat(branch.operands, {total});
    const std::vector<Type> types = b.graph().types(sublist(operands, 1, length(operands)));
    ir::Attributes attributes;
    for (const ir::Region& region : branch.attributes->regions) {
      attributes.regions.push_back(b.region(types, [&](Builder& inner, const Values& all) {
        const Values results = inner.inline_call(*region, sublist(all, 0, length(all) - 1));
        return Values{add_sparse(inner, all.back(), results[node.number()])};
      }));
    }
    return b.result(b.add(Op::Case, operands, std::move(attributes), {}), 0);
  }
  if (node.op == Op::Result) {
    const Node& scatter = b[node.operands[0]];
    return b.result(b.add_like(scatter, {total, scatter.operands[1], scatter.operands[2]}, {}), 0);
  }
  const Value patch = node.operands[node.op == Op::Pad ? 0 : 1];
  Values starts = sublist(node.operands, 2, length(node.operands));
  for (int64_t axis = 0; node.op == Op::Pad && axis < node.type.rank(); ++axis)
    starts.push_back(b.splat({DType::I32, {}}, static_cast<double>(node.list(ir::pad::kLow)[axis])));
  const Value old = b.add(Op::DynamicSlice, concat({total}, starts), std::vector<Dims>{b.dims(patch)});
  return b.add(Op::DynamicUpdate, concat({total, b.add(Op::Add, {old, patch})}, starts));
}

/// For each value of a loop's body, whether it is a carry that starts at +0 and is only added to, or one such plus
/// more.
std::vector<bool> find_totals(const Builder& b, const Node& loop) {
  const Graph& body = loop.region(1);
  std::vector<Value> carry_of(body.size(), kNoValue);
  for (Value value = 0; value < body.size(); ++value) {
    if (value < length(body.results) && is_zeros(b.graph(), loop.operands[value])) carry_of[value] = value;
    if (body[value].op == Op::Add)
      carry_of[value] = std::max(carry_of[body[value].operands[0]], carry_of[body[value].operands[1]]);
  }
  std::vector<bool> totals(body.size());
  for (Value value = 0; value < body.size(); ++value)
    totals[value] = carry_of[value] != kNoValue && carry_of[body.results[carry_of[value]]] == carry_of[value];
  return totals;
}

Value rebuild_loop(Builder& b, const Node& loop) {
  const Graph& body = loop.region(1);
  const std::vector<bool> totals = find_totals(b, loop);
  const auto side_of_total = [&](const Node& node) {
    for (int side = 0; node.op == Op::Add && side < 2; ++side) {
      if (totals[node.operands[side]] && is_sparse(body, node.operands[1 - side])) return side;
    }
    return -1;
  };
  if (std::ranges::none_of(body.nodes, [&](const Node& node) { return side_of_total(node) >= 0; })) return kNoValue;
  Builder inner(body.parameter_types());
  Values mapped = inner.parameters();
  for (Value value = body.parameter_count; value < body.size(); ++value) {
    Node node = body[value];
    const int side = side_of_total(node);
    for (Value& operand : node.operands) operand = mapped[operand];
    inner.location = node.location;
    mapped.push_back(side < 0 ? inner.insert(std::move(node))
                              : add_sparse(inner, node.operands[side], node.operands[1 - side]));
  }
  Values results = body.results;
  for (Value& result : results) result = mapped[result];
  return b.insert(
      with_regions(loop, {loop.attributes->regions[0], std::make_shared<const Graph>(inner.finish(results))}));
}

}  // namespace

PassStats add_sparse_sums(Graph& graph) {
  return rewrite(graph,
                 [](Builder& b, const Node& node) { return node.op == Op::While ? rebuild_loop(b, node) : kNoValue; });
}

}  // namespace hotforge::passes
