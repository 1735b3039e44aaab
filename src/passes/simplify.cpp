#include "passes/simplify.h"

#include "passes/passes.h"

namespace hotforge::passes {
namespace {

constexpr int64_t kCheapBranchCost = 24;
constexpr int64_t kSmallArray = 64;

/// Whether converting from one type to the other loses nothing.
bool is_widening(DType from, DType to) {
  const ir::DTypeInfo& source = ir::info(from);
  const ir::DTypeInfo& target = ir::info(to);
  if (from == DType::Bool) return ir::is_integer(to) || to == DType::F32 || to == DType::F64;
  if (ir::is_integer(from) && ir::is_integer(to))
    return target.bits > source.bits && (ir::is_signed(to) || ir::is_unsigned(from));
  return ir::is_float(from) && (to == DType::F64 || (to == DType::F32 && from < to));
}

/// An op on broadcasts runs before them, on fewer elements.
Value apply_before_broadcast(Builder& b, const Node& node) {
  const Node* shape = nullptr;
  for (const Value operand : node.operands) {
    const Node& broadcast = b[operand];
    if (broadcast.op != Op::Broadcast) return kNoValue;
    if (shape == nullptr || shape->list().empty()) shape = &broadcast;
    if (!broadcast.list().empty() &&
        (broadcast.list() != shape->list() || b.dims(broadcast.operands[0]) != b.dims(shape->operands[0])))
      return kNoValue;
  }
  if (shape == nullptr || node.op == Op::Complex) return kNoValue;
  Values sources;
  for (const Value operand : node.operands) {
    const Value source = b[operand].operands[0];
    sources.push_back(b.rank(source) == 0 ? b.broadcast(source, b.dims(shape->operands[0])) : source);
  }
  return b.broadcast(b.add_like(node, sources, node.type), node.type.dims, shape->list());
}

/// select(test, update(x, patch), x) touches only the patch.
Value select_inside_update(Builder& b, const Node& node) {
  for (int side = 1; side <= 2; ++side) {
    const Node& update = b[node.operands[side]];
    if (update.op != Op::DynamicUpdate || update.operands[0] != node.operands[3 - side]) continue;
    const Values starts = sublist(update.operands, 2, length(update.operands));
    const auto window = [&](Value x) {
      return b.add(Op::DynamicSlice, concat({x}, starts), std::vector<Dims>{b.dims(update.operands[1])});
    };
    Values choice = {window(node.operands[0]), window(update.operands[0]), window(update.operands[0])};
    choice[side] = update.operands[1];
    return b.add(Op::DynamicUpdate, concat({update.operands[0], b.add(Op::Select, choice)}, starts));
  }
  return kNoValue;
}

Value simplify_select(Builder& b, const Node& node) {
  const Value test = node.operands[0];
  if (const std::optional<uint64_t> known = ir::splat_bits(b.graph(), test)) return node.operands[*known != 0 ? 1 : 2];
  if (node.operands[1] == node.operands[2]) return node.operands[1];
  if (b[test].op == Op::Not) return b.add(Op::Select, {b[test].operands[0], node.operands[2], node.operands[1]});
  return select_inside_update(b, node);
}

/// Windows overlap, so converting them would store every patch of a convolution. What they look into is smaller.
Value convert_under_windows(Builder& b, Value x, DType dtype, int depth = 0) {
  constexpr int kLongestChain = 4;
  const Node& view = b[x];
  Value source = kNoValue;
  if (view.op == Op::Windows && view.type.elements() > b.type(view.operands[0]).elements())
    source = b.convert(view.operands[0], dtype);
  if ((view.op == Op::Reshape || view.op == Op::Transpose) && depth < kLongestChain)
    source = convert_under_windows(b, view.operands[0], dtype, depth + 1);
  return source == kNoValue ? kNoValue : b.add_like(view, {source}, view.type.with(dtype));
}

Value simplify_unary(Builder& b, const Node& node) {
  const Value x = node.operands[0];
  const Node& inner = b[x];
  if ((node.op == Op::Convert || node.op == Op::Bitcast) && inner.type == node.type) return x;
  if (node.op == Op::Convert && inner.op != Op::Convert) return convert_under_windows(b, x, node.type.dtype);
  if (inner.op != node.op) return kNoValue;
  const Value source = inner.operands[0];
  if (node.op == Op::Neg || node.op == Op::Not) return source;
  if (node.op == Op::Abs) return x;
  if (node.op == Op::Bitcast) return b.bitcast(source, node.type.dtype);
  return node.op == Op::Convert && is_widening(b.dtype(source), inner.type.dtype) ? b.convert(source, node.type.dtype)
                                                                                  : kNoValue;
}

Value simplify_binary(Builder& b, const Node& node) {
  const Value x = node.operands[0];
  const DType dtype = b.dtype(x);
  const bool exact = dtype <= DType::U64;
  if (x == node.operands[1] && exact) {
    if (ir::is_comparison(node.op))
      return b.splat(node.type, static_cast<double>(node.op == Op::Eq || node.op == Op::Le));
    if (node.op == Op::And || node.op == Op::Or || node.op == Op::Max || node.op == Op::Min) return x;
    if (node.op == Op::Sub || node.op == Op::Xor) return b.splat(node.type, 0);
  }
  const std::optional<uint64_t> constant = ir::splat_bits(b.graph(), node.operands[1]);
  if (!constant) return kNoValue;
  switch (node.op) {
    // Not +0 for floats: -0 + +0 is +0.
    case Op::Add: return constant == ir::encode(dtype, -0.0) ? x : kNoValue;
    case Op::Sub:
    case Op::Shl:
    case Op::ShrLogical:
    case Op::ShrArithmetic: return constant == 0 ? x : kNoValue;
    case Op::Div: return constant == ir::encode(dtype, 1) ? x : kNoValue;
    case Op::Mul:
    case Op::And:
      if (exact && constant == 0) return node.operands[1];
      break;
    case Op::Or:
      if (constant == ir::identity_bits(Op::And, dtype)) return node.operands[1];
      break;
    default: break;
  }
  return ir::is_combiner(node.op) && constant == ir::identity_bits(node.op, dtype) ? x : kNoValue;
}

bool is_cheap(const Graph& branch) {
  int64_t cost = 0;
  for (Value value = branch.parameter_count; value < branch.size(); ++value) {
    const Node& node = branch[value];
    const bool plain =
        node.op == Op::Constant || ir::has_trait(node.op, ir::kElementwise) || ir::has_trait(node.op, ir::kMovement);
    if (!plain || node.type.elements() > kSmallArray) return false;
    cost += ir::info(node.op).cost;
  }
  return cost <= kCheapBranchCost;
}

/// A known index picks its branch, and two cheap branches become selects, which fuse and need no prediction.
Value simplify_case(Builder& b, const Node& node) {
  const Values captured = sublist(node.operands, 1, length(node.operands));
  const uint64_t last = node.attributes->regions.size() - 1;
  if (const std::optional<uint64_t> index = last == 0 ? 0 : ir::splat_bits(b.graph(), node.operands[0])) {
    return b.tuple(b.inline_call(node.region(static_cast<int64_t>(std::min(*index, last))), captured));
  }
  const auto is_small = [](const Type& type) {
    return type.elements() > 0 && type.elements() <= kSmallArray && !ir::is_complex(type.dtype);
  };
  if (last > 1 || !is_cheap(node.region(0)) || !is_cheap(node.region(1)) ||
      !std::ranges::all_of(node.results(), is_small))
    return kNoValue;
  const Node& index = b[node.operands[0]];
  const Value second = index.op == Op::Convert && b.dtype(index.operands[0]) == DType::Bool
                           ? index.operands[0]
                           : Value{ne(Expr{&b, node.operands[0]}, 0)};
  Values results = b.inline_call(node.region(0), captured);
  const Values others = b.inline_call(node.region(1), captured);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = b.add(Op::Select, {b.broadcast(second, b.dims(results[i])), others[i], results[i]});
  return b.tuple(results);
}

}  // namespace

Value simplify_arithmetic(Builder& b, const Node& node) {
  const Value simpler = node.op == Op::Select       ? simplify_select(b, node)
                        : node.operands.size() == 1 ? simplify_unary(b, node)
                        : node.operands.size() == 2 ? simplify_binary(b, node)
                                                    : kNoValue;
  return simpler != kNoValue ? simpler : apply_before_broadcast(b, node);
}

PassStats simplify(Graph& graph) {
  return rewrite(graph, [](Builder& b, const Node& node) {
    if (ir::has_trait(node.op, ir::kElementwise)) return simplify_arithmetic(b, node);
    if (node.op == Op::Case) return simplify_case(b, node);
    const Value simpler = simplify_movement(b, node);
    return simpler != kNoValue ? simpler : simplify_indexing(b, node);
  });
}

}  // namespace hotforge::passes
