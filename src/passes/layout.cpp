#include <unordered_map>

#include "passes/passes.h"
#include "passes/simplify.h"

namespace hotforge::passes {
namespace {

constexpr int64_t kLeastElements = 1024;

/// A product's last axis should be the last one of its transpose. Swapping the operands may arrange that.
Value swap_operands(Builder& b, const Node& transpose, const Node& dot) {
  using namespace ir::dot;
  const int64_t batch = length(dot.list(kLhsBatch));
  const int64_t middle = b.rank(dot.operands[0]) - length(dot.list(kLhsContract));
  const int64_t rank = dot.type.rank();
  if (transpose.list().back() != middle - 1 || middle == batch || middle == rank || dot.type.dims[middle - 1] < 8)
    return kNoValue;
  ir::Attributes attributes = *dot.attributes;
  attributes.lists = {dot.list(kRhsBatch), dot.list(kLhsBatch), dot.list(kRhsContract), dot.list(kLhsContract)};
  const Value swapped = b.add(Op::Dot, {dot.operands[1], dot.operands[0]}, std::move(attributes), dot.type);
  return b.transpose(
      swapped, pick(inverse_permutation(join(sequence(0, batch), sequence(middle, rank), sequence(batch, middle))),
                    transpose.list()));
}

/// The permutation of a transpose that is worth delaying. One of an argument is not: it costs the same anywhere.
const Dims* delayed_order(const Builder& b, Value value) {
  const Node& node = b[value];
  const bool worthwhile = node.op == Op::Transpose && node.type.elements() >= kLeastElements &&
                          b[node.operands[0]].op != Op::Parameter && b[node.operands[0]].op != Op::Result &&
                          b[node.operands[0]].op != Op::Windows;
  return worthwhile ? &node.list() : nullptr;
}

Value delay_past_elementwise(Builder& b, const Node& node) {
  const Dims* order = nullptr;
  for (const Value operand : node.operands) {
    if (b[operand].op == Op::Broadcast) continue;
    const Dims* own = delayed_order(b, operand);
    if (own == nullptr || (order != nullptr && *order != *own)) return kNoValue;
    order = own;
  }
  if (order == nullptr) return kNoValue;
  Values operands;
  const Dims dims = pick(node.type.dims, inverse_permutation(*order));
  for (const Value operand : node.operands) {
    const Node& source = b[operand];
    operands.push_back(source.op == Op::Transpose ? source.operands[0]
                                                  : b.broadcast(source.operands[0], dims, pick(*order, source.list())));
  }
  return b.transpose(b.add_like(node, operands, node.type), *order);
}

/// Elementwise work between a transpose and its inverse needs neither, even if the first is that of an argument.
class Cancellation {
 public:
  Cancellation(Builder& b, const Node& transpose)
      : b_(b), order_(transpose.list()), undone_(inverse_permutation(order_)) {}

  Value run(Value root) { return find(root) && has_transpose_ ? rebuild(root) : kNoValue; }

 private:
  static constexpr size_t kMostNodes = 64;

  bool find(Value value) {
    const Node& node = b_[value];
    if (!rebuilt_.try_emplace(value, kNoValue).second || node.op == Op::Broadcast) return true;
    if (node.op == Op::Transpose) return has_transpose_ = node.list() == undone_;
    return ir::has_trait(node.op, ir::kElementwise) && rebuilt_.size() <= kMostNodes &&
           std::ranges::all_of(node.operands, [&](Value operand) { return find(operand); });
  }

  Value rebuild(Value value) {
    const Node& node = b_[value];
    if (node.op == Op::Transpose) return node.operands[0];
    if (node.op == Op::Broadcast)
      return b_.broadcast(node.operands[0], pick(node.type.dims, order_), pick(undone_, node.list()));
    if (rebuilt_[value] != kNoValue) return rebuilt_[value];
    Values operands;
    for (const Value operand : node.operands) operands.push_back(rebuild(operand));
    return rebuilt_[value] = b_.add_like(node, operands, node.type);
  }

  Builder& b_;
  Dims order_;
  Dims undone_;
  std::unordered_map<Value, Value> rebuilt_;
  bool has_transpose_ = false;
};

Value improve(Builder& b, const Node& node) {
  if (node.operands.empty() || ir::is_complex(node.type.dtype)) return kNoValue;
  const Node& inner = b[node.operands[0]];
  if (node.op == Op::Transpose && inner.op == Op::Transpose) return merge_transposes(b, node);
  if (node.op == Op::Transpose && inner.op == Op::Dot) return swap_operands(b, node, inner);
  if (node.op == Op::Transpose && node.type.elements() >= kLeastElements)
    return Cancellation(b, node).run(node.operands[0]);
  if (ir::has_trait(node.op, ir::kElementwise)) return delay_past_elementwise(b, node);
  if (node.op == Op::Fold) return simplify_movement(b, node);
  const bool per_axis = node.op == Op::Pad || node.op == Op::Slice || node.op == Op::Windows;
  return per_axis && delayed_order(b, node.operands[0]) != nullptr ? delay_transpose(b, node) : kNoValue;
}

}  // namespace

Value merge_transposes(Builder& b, const Node& node) {
  const Node& inner = b[node.operands[0]];
  return b.transpose(inner.operands[0], pick(inner.list(), node.list()));
}

Value delay_transpose(Builder& b, const Node& node) {
  const Dims& order = b[node.operands[0]].list();
  std::vector<Dims> lists = node.attributes->lists;
  for (Dims& list : lists) list = pick(list, inverse_permutation(order));
  Values operands = node.operands;
  operands[0] = b[operands[0]].operands[0];
  Dims result_order = order;
  for (size_t i = 0; node.op == Op::Windows && i < order.size(); ++i) result_order.push_back(length(order) + order[i]);
  return b.transpose(b.add(node.op, operands, lists), result_order);
}

PassStats improve_layout(Graph& graph) { return rewrite(graph, improve); }

}  // namespace hotforge::passes
