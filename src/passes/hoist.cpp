#include <unordered_map>

#include "ir/view.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

/// An array this large is not stored just to save a little arithmetic.
constexpr int64_t kLargeArray = 16384;
/// A chain of cheap ops that costs this much in all, as a random generator's does, is no longer little.
constexpr int kCostlyChain = 24;

/// Rebuilds a loop or a branch around a new list of captured values.
class Recapture {
 public:
  Recapture(Builder& outer, const Node& node)
      : outer_(outer), node_(node), first_operand_(node.op == Op::Case ? 1 : 0) {
    for (int64_t i = 0; node.op == Op::While && i < length(node.results()); ++i) {
      if (node.region(1).results[i] != i) carries_.push_back(i);
    }
  }

  Value run() {
    std::vector<std::vector<Value>> outside;
    for (const ir::Region& region : node_.attributes->regions) outside.push_back(move_out(*region));
    Values operands = concat(pick(node_.operands, carries_), captured_);
    ir::Attributes attributes;
    for (size_t i = 0; i < outside.size(); ++i) {
      Builder inner(outer_.graph().types(operands));
      const Values results = rebuild(inner, node_.region(static_cast<int64_t>(i)), outside[i]);
      attributes.regions.push_back(std::make_shared<const Graph>(
          inner.finish(node_.op == Op::While && i == 1 ? pick(results, carries_) : results)));
    }
    if (node_.op == Op::Case)
      return outer_.add(Op::Case, concat({node_.operands[0]}, operands), std::move(attributes), {});
    const Value loop = outer_.add(Op::While, operands, std::move(attributes), {});
    Values results = sublist(node_.operands, 0, length(node_.results()));
    for (int64_t i = 0; i < length(carries_); ++i) results[carries_[i]] = outer_.result(loop, i);
    return outer_.tuple(results);
  }

 private:
  /// Whether the outer value costs nothing to make again inside a region, given its operand.
  bool is_free(Value value) const {
    const Node& node = outer_[value];
    return node.op == Op::Constant || node.op == Op::Iota || (ir::is_reindexing(node.op) && node.op != Op::Transpose);
  }

  /// Arithmetic on a few constants stays in the region. It is folded there, in time for the rules that need to know it.
  bool is_small_constant(Value value, int depth = 0) const {
    const Node& node = outer_[value];
    const bool plain = ir::has_trait(node.op, ir::kElementwise) || ir::has_trait(node.op, ir::kMovement);
    if (!(plain || node.op == Op::Constant) || node.type.elements() > kFewConstants || node.operands.size() > 3 ||
        depth > kLongestChain || ir::is_complex(node.type.dtype))
      return false;
    return std::ranges::all_of(node.operands, [&](Value operand) {
      return is_small_constant(operand, depth + (node.operands.size() > 1 ? 2 : 1));
    });
  }

  bool may_move(const Node& node, bool leads_to_much) const {
    if (node_.op != Op::While || node.op == Op::While || node.op == Op::Case || node.op == Op::CustomCall ||
        node.op == Op::Barrier)
      return false;
    // The other members of a group may never come to this loop, unless the partitioner chose them.
    if (ir::is_collective(node.op)) return node.op == Op::AllGather && node.number(1) != 0;
    // A padded constant is only a test of the index.
    if (node.op == Op::Pad && ir::splat_bits(outer_.graph(), node.operands[0])) return false;
    if (!ir::has_trait(node.op, ir::kElementwise) || node.type.elements() < kLargeArray) return true;
    return leads_to_much || ir::info(node.op).cost > 2 || std::ranges::any_of(node.operands, [&](Value operand) {
             return outer_[operand].op != Op::Broadcast && outer_[operand].op != Op::Iota;
           });
  }

  void capture(Value value) {
    for (int depth = 0; is_free(value) && depth < kLongestChain; ++depth) {
      if (outer_[value].operands.empty()) return;
      value = outer_[value].operands[0];
    }
    if (is_small_constant(value)) return;
    if (positions_.try_emplace(value, carries_.size() + captured_.size()).second) captured_.push_back(value);
  }

  /// Marks the invariant nodes that are part of a costly chain.
  static std::vector<bool> find_costly_chains(const Graph& region, const std::vector<Value>& outside) {
    constexpr int kChanges = -1;
    std::vector<int> costs(region.size());
    for (Value value = 0; value < region.size(); ++value) {
      int longest = 0;
      bool changes = value < region.parameter_count && outside[value] == kNoValue;
      for (const Value operand : region[value].operands) {
        changes |= costs[operand] == kChanges;
        longest = std::max(longest, costs[operand]);
      }
      costs[value] = changes ? kChanges : std::min(longest + ir::info(region[value].op).cost, kCostlyChain);
    }
    std::vector<bool> costly(region.size());
    for (Value value = region.size() - 1; value >= 0; --value) {
      if (!costly[value] && costs[value] < kCostlyChain) continue;
      costly[value] = true;
      for (const Value operand : region[value].operands) costly[operand] = true;
    }
    return costly;
  }

  /// Copies the invariant nodes to the outer graph, and captures those that the rest read.
  std::vector<Value> move_out(const Graph& region) {
    std::vector<Value> outside(region.size(), kNoValue);
    for (Value i = 0; i < region.parameter_count; ++i) outside[i] = node_.operands[first_operand_ + i];
    for (const int64_t carry : carries_) outside[carry] = kNoValue;
    const std::vector<bool> costly = find_costly_chains(region, outside);
    for (Value value = region.parameter_count; value < region.size(); ++value) {
      Node node = region[value];
      for (Value& operand : node.operands) operand = outside[operand];
      if (!contains(node.operands, kNoValue) && may_move(node, costly[value])) {
        outside[value] = outer_.insert(std::move(node));
        continue;
      }
      for (const Value operand : node.operands) {
        if (operand != kNoValue) capture(operand);
      }
    }
    for (const Value result : region.results) {
      if (outside[result] != kNoValue) capture(outside[result]);
    }
    return outside;
  }

  Value bring_in(Builder& inner, Value value) const {
    if (const auto position = positions_.find(value); position != positions_.end()) return position->second;
    Node node = outer_[value];
    for (Value& operand : node.operands) operand = bring_in(inner, operand);
    return inner.insert(std::move(node));
  }

  Values rebuild(Builder& inner, const Graph& region, const std::vector<Value>& outside) const {
    std::vector<Value> mapped(region.size());
    for (Value i = 0; i < length(carries_); ++i) mapped[carries_[i]] = i;
    const auto inside = [&](Value value) {
      return outside[value] != kNoValue ? bring_in(inner, outside[value]) : mapped[value];
    };
    for (Value value = region.parameter_count; value < region.size(); ++value) {
      if (outside[value] != kNoValue) continue;
      Node node = region[value];
      for (Value& operand : node.operands) operand = inside(operand);
      mapped[value] = inner.insert(std::move(node));
    }
    Values results = region.results;
    for (Value& result : results) result = inside(result);
    return results;
  }

  static constexpr int kLongestChain = 8;
  static constexpr int64_t kFewConstants = 8;

  Builder& outer_;
  const Node& node_;
  int first_operand_;
  Dims carries_;
  Values captured_;
  std::unordered_map<Value, Value> positions_;
};

}  // namespace

PassStats hoist(Graph& graph) {
  bool rebuilding = false;
  return rewrite(graph, [&](Builder& b, const Node& node) {
    if ((node.op != Op::While && node.op != Op::Case) || rebuilding) return kNoValue;
    rebuilding = true;
    const Value value = Recapture(b, node).run();
    rebuilding = false;
    return value;
  });
}

}  // namespace hotforge::passes
