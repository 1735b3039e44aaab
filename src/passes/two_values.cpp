// A mask or a one-hot row has only two values, and so has any arithmetic on it with constants. A costly function of it,
// as in `log(mask)` or the entropy of smoothed labels, is computed once for each.

#include "passes/simplify.h"

namespace hotforge::passes {
namespace {

/// Each level may have three operands, so this bounds the search.
constexpr int kDeepest = 5;

class TwoValues {
 public:
  explicit TwoValues(Builder& b) : b_(b) {}

  /// The one array of booleans that the node's elements follow from, if there is one.
  Value find_test(const Node& node) { return follows_test(node, 0) ? test_ : kNoValue; }

  Value scalar_where(const Node& node, bool holds) const {
    Values scalars;
    for (const Value operand : node.operands) {
      const Type type{b_.dtype(operand), {}};
      const std::optional<uint64_t> bits = operand == test_ ? uint64_t{holds} : ir::splat_bits(b_.graph(), operand);
      scalars.push_back(bits ? b_.splat_bits(type, *bits) : scalar_where(b_[operand], holds));
    }
    return b_.add_like(node, scalars, {node.type.dtype, {}});
  }

 private:
  bool follows_test(const Node& node, int depth) {
    if (depth == kDeepest || !ir::has_trait(node.op, ir::kElementwise) || ir::is_complex(node.type.dtype)) return false;
    return std::ranges::all_of(node.operands, [&](Value operand) {
      if (ir::splat_bits(b_.graph(), operand)) return true;
      if (b_.dtype(operand) != DType::Bool) return follows_test(b_[operand], depth + 1);
      if (test_ == kNoValue) test_ = operand;
      return test_ == operand;
    });
  }

  Builder& b_;
  Value test_ = kNoValue;
};

}  // namespace

Value choose_between_two(Builder& b, const Node& node) {
  if (node.type.elements() <= 1) return kNoValue;
  TwoValues values(b);
  const Value test = values.find_test(node);
  if (test == kNoValue) return kNoValue;
  const auto side = [&](bool holds) { return b.broadcast(values.scalar_where(node, holds), node.type.dims); };
  return b.add(Op::Select, {test, side(true), side(false)});
}

}  // namespace hotforge::passes
