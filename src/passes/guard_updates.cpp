// A batched loop or branch computes every member's next state, and then selects between that and the old one. If the
// next state only updates a few elements, the select would still pass over the whole array. Here the test moves into
// the updates, so that they stay in place.

#include "passes/simplify.h"

namespace hotforge::passes {
namespace {

using namespace ir::indexing;

/// Bounds the search for an array that both sides update.
constexpr int64_t kLongestChain = 8;

/// The test as a value over the scatter's indices, if it is the same for all that one index can reach.
std::optional<Dims> axes_in_indices(const Builder& b, Value test, const Node& scatter) {
  if (b[test].op != Op::Broadcast) return std::nullopt;
  Dims axes;
  for (const int64_t axis : b[test].list()) {
    const int64_t position = index_of(scatter.list(kOperandBatch), axis);
    if (position < 0) return std::nullopt;
    axes.push_back(scatter.list(kIndexBatch)[position]);
  }
  return axes;
}

/// The array that `value` is a small update of, if the test can move into that update.
Value updated_array(const Builder& b, Value test, Value value) {
  const Node& node = b[value];
  if (node.op == Op::DynamicUpdate) return node.operands[0];
  if (node.op != Op::Result) return kNoValue;
  const Node& scatter = b[node.operands[0]];
  const bool fits = scatter.op == Op::Scatter && scatter.results().size() == 1 && !scatter.list(kIndexMap).empty() &&
                    ir::is_signed(b.dtype(scatter.operands[1])) && axes_in_indices(b, test, scatter) &&
                    2 * b.type(scatter.operands[2]).elements() <= node.type.elements();
  return fits ? scatter.operands[0] : kNoValue;
}

/// `value`, what it updates, what that updates, and so on.
Values chain_of(const Builder& b, Value test, Value value) {
  Values chain;
  for (; value != kNoValue && length(chain) <= kLongestChain; value = updated_array(b, test, value))
    chain.push_back(value);
  return chain;
}

/// Applies an update to `target` instead, where the test gives `wanted`.
Value guarded(Builder& b, Value update, Value target, Value test, bool wanted) {
  const auto choose = [&](Value where, Value own, Value other) {
    return b.add(Op::Select, {where, wanted ? own : other, wanted ? other : own});
  };
  const Node& node = b[update];
  if (node.op == Op::DynamicUpdate) {
    const Values starts = sublist(node.operands, 2, length(node.operands));
    const auto window = [&](Value x) {
      return b.add(Op::DynamicSlice, concat({x}, starts), std::vector<Dims>{b.dims(node.operands[1])});
    };
    const Value where = window(test);
    return b.add(Op::DynamicUpdate, concat({target, choose(where, node.operands[1], window(target))}, starts));
  }
  // A scatter drops what is out of bounds.
  const Node& scatter = b[node.operands[0]];
  const Type& type = b.type(scatter.operands[1]);
  const Value where = b.broadcast(b[test].operands[0], type.dims, axes_in_indices(b, test, scatter).value_or(Dims{}));
  const Value indices = choose(where, scatter.operands[1], b.splat_bits(type, ir::lowest_bits(type.dtype)));
  return b.result(b.add_like(scatter, {target, indices, scatter.operands[2]}, {}), 0);
}

}  // namespace

Value guard_updates(Builder& b, const Node& select) {
  const Value test = select.operands[0];
  const Values if_true = chain_of(b, test, select.operands[1]);
  const Values if_false = chain_of(b, test, select.operands[2]);
  const auto common = std::ranges::find_first_of(if_true, if_false);
  if (common == if_true.end()) return kNoValue;
  Value result = *common;
  for (const Values* chain : {&if_true, &if_false}) {
    for (int64_t i = index_of(*chain, *common) - 1; i >= 0; --i)
      result = guarded(b, (*chain)[i], result, test, chain == &if_true);
  }
  return result;
}

}  // namespace hotforge::passes
