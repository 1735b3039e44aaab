#include "import/known_values.h"

#include <unordered_map>

#include "import/module.h"

namespace hotforge::import {
namespace {

using ir::DType;
using ir::Node;
using ir::Op;
using ir::Value;

/// The padding of an array of the greatest rank is the longest list of sizes.
constexpr int64_t kMostElements = 2 * ir::kMaxRank;

/// The caller wraps the result to its type.
std::optional<__int128> compute(Op op, __int128 x, __int128 y, __int128 z) {
  switch (op) {
    case Op::Convert: return x;
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div: return y != 0 ? std::optional(x / y) : std::nullopt;
    case Op::Rem: return y != 0 ? std::optional(x % y) : std::nullopt;
    case Op::Max: return std::max(x, y);
    case Op::Min: return std::min(x, y);
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Neg: return -x;
    case Op::Abs: return x < 0 ? -x : x;
    case Op::Sign: return std::clamp<__int128>(x, -1, 1);
    case Op::Eq: return x == y;
    case Op::Ne: return x != y;
    case Op::Lt: return x < y;
    case Op::Le: return x <= y;
    case Op::Select: return x != 0 ? y : z;
    default: return std::nullopt;
  }
}

class Evaluator {
 public:
  explicit Evaluator(const ir::Graph& graph) : graph_(graph) {}

  const std::optional<Dims>& get(Value value) {
    const auto [entry, is_new] = known_.try_emplace(value);
    std::optional<Dims>& values = entry->second;
    const Node& node = graph_[value];
    // A ui64 may not fit, and sizes are never of that type.
    const bool suits = node.type.dtype < DType::U64 && node.type.elements() <= kMostElements;
    if (is_new && suits && !ir::has_trait(node.op, ir::kMultiple) && depth_ < kMaxNesting) {
      const NestingGuard guard(depth_);
      values = evaluate(node);
    }
    return values;
  }

 private:
  std::optional<Dims> evaluate(const Node& node) {
    std::vector<Dims> operands;
    for (const Value operand : node.operands) {
      const std::optional<Dims>& values = get(operand);
      if (!values) return std::nullopt;
      operands.push_back(*values);
    }
    const DType dtype = node.type.dtype;
    Dims result;
    if (node.op == Op::Concatenate && node.number() == 0) {
      for (const Dims& piece : operands) append(result, piece);
      return result;
    }
    for (int64_t i = 0; i < node.type.elements(); ++i) {
      const std::optional<__int128> x = element(node, operands, i);
      if (!x) return std::nullopt;
      result.push_back(dtype == DType::Bool ? static_cast<int64_t>(*x != 0)
                                            : ir::integer_value(dtype, static_cast<uint64_t>(*x)));
    }
    return result;
  }

  static std::optional<__int128> element(const Node& node, const std::vector<Dims>& operands, int64_t i) {
    if (node.op == Op::Constant) return node.attributes->literal->bits(node.type.dtype, i);
    if (node.op == Op::Reshape) return operands[0][i];
    if (node.op == Op::Broadcast && operands[0].size() == 1) return operands[0][0];
    if (node.op == Op::Slice && node.type.rank() == 1)
      return operands[0][node.number(ir::slice::kStart) + i * node.number(ir::slice::kStrides)];
    if (node.op == Op::Not) return node.type.dtype == DType::Bool ? operands[0][i] ^ 1 : ~operands[0][i];
    if (!ir::has_trait(node.op, ir::kElementwise)) return std::nullopt;
    const auto at = [&](size_t position) { return position < operands.size() ? operands[position][i] : 0; };
    return compute(node.op, at(0), at(1), at(2));
  }

  const ir::Graph& graph_;
  std::unordered_map<Value, std::optional<Dims>> known_;
  int depth_ = 0;
};

}  // namespace

std::optional<Dims> known_values(const ir::Graph& graph, Value value) { return Evaluator(graph).get(value); }

Value fold_size(ir::Builder& b, Value value) {
  if (b[value].op == Op::Constant || ir::splat_bits(b.graph(), value)) return value;
  std::optional<Dims> values = known_values(b.graph(), value);
  if (!values) return value;
  const ir::Type& type = b.type(value);
  for (int64_t& each : *values) each = static_cast<int64_t>(ir::truncate_bits(type.dtype, each));
  return b.constant(type, b[b.indices(*values, type.dtype)].attributes->literal->data());
}

}  // namespace hotforge::import
