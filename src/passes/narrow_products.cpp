// `expand` gives both operands of a product the type of its sum. This looks back through those conversions, and through
// a dequantisation, for hardware that can read the operands as they are stored.

#include "passes/narrow_products.h"

#include <cmath>

#include "ir/packing.h"
#include "ir/view.h"
#include "passes/passes.h"

namespace hotforge::passes {
namespace {

using namespace ir::dot;

constexpr int kLongestChain = 8;
/// Sums of this many products of bytes fit in 32 bits.
constexpr int64_t kDeepestExactSum = 1 << 15;

bool is_code(DType dtype) { return ir::is_byte(dtype) || dtype == DType::I4 || dtype == DType::U4; }

bool loses_nothing(DType from, DType to) {
  if (ir::is_half(from)) return to == DType::F32;
  if (!ir::is_byte(from)) return false;
  return to == DType::F32 || ir::is_half(to) || (ir::is_signed(to) && ir::byte_size(to) > 1) ||
         (from == DType::U8 && ir::is_unsigned(to) && ir::byte_size(to) > 1);
}

Value source_within(Builder& b, Value value, int depth) {
  const Node& node = b[value];
  if (depth == kLongestChain || (node.op != Op::Convert && !ir::is_reindexing(node.op))) return value;
  const Value source = source_within(b, node.operands[0], depth + 1);
  if (node.op == Op::Convert) return loses_nothing(b.dtype(source), node.type.dtype) ? source : value;
  return source == node.operands[0] ? value : b.add_like(node, {source}, node.type.with(b.dtype(source)));
}

int64_t depth_of(const Builder& b, const Node& dot) {
  return product(pick(b.dims(dot.operands[0]), dot.list(kLhsContract)));
}

Value narrow_operands(Builder& b, const Node& node, bool for_gpu) {
  const DType dtype = node.type.dtype;
  if (node.op != Op::Dot || b.dtype(node.operands[0]) != dtype || b.dtype(node.operands[1]) != dtype) return kNoValue;
  const Value rhs = before_widening(b, node.operands[1]);
  if (!ir::packs_in_words(b.dtype(rhs))) return kNoValue;
  Value lhs = before_widening(b, node.operands[0]);
  if (ir::is_integer(dtype)) {
    if (!ir::is_byte(b.dtype(lhs)) || (ir::byte_size(dtype) > 4 && depth_of(b, node) > kDeepestExactSum))
      return kNoValue;
    // Sums wrap, so the low bits of a wider one are the same.
    return b.convert(b.add_like(node, {lhs, rhs}, {DType::I32, {}}), dtype);
  }
  if (!ir::is_half(b.dtype(lhs))) lhs = node.operands[0];
  return !for_gpu || b.dtype(lhs) == b.dtype(rhs) ? b.add_like(node, {lhs, rhs}, node.type) : kNoValue;
}

/// The conversion that is left has nothing to do.
void narrow_results(Graph& graph) {
  const std::vector<int32_t> uses = ir::count_uses(graph);
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Convert || !ir::is_narrow_float(node.type.dtype) || uses[node.operands[0]] != 1) continue;
    Node& dot = graph.nodes[node.operands[0]];
    if (dot.op == Op::Dot && graph.type(dot.operands[0]).dtype == node.type.dtype) dot.type = node.type;
  }
}

bool is_whole(const Graph& graph, Value zeros) {
  if (const std::optional<double> zero = ir::splat_value(graph, zeros))
    return std::abs(*zero) <= 255 && *zero == std::floor(*zero);
  const Node& base = graph[ir::deepest_view(graph, zeros).base];
  return base.op == Op::Convert && is_code(graph.type(base.operands[0]).dtype);
}

Value pack_columns(Builder& b, Value matrix) {
  if (b.rank(matrix) == 0) return matrix;
  return b.add(Op::Pack, {matrix}, {Dims{}, sequence(0, b.rank(matrix) - 1), Dims{ir::kNarrowPanel}});
}

/// The axes of `dims` that a reshape makes each axis of `merged` of, if it only merges.
std::optional<std::vector<Dims>> merged_axes(const Dims& dims, const Dims& merged) {
  std::vector<Dims> groups(merged.size());
  int64_t next = 0;
  for (size_t axis = 0; axis < merged.size(); ++axis) {
    while (next < length(dims) && product(pick(dims, groups[axis])) < merged[axis]) groups[axis].push_back(next++);
    if (product(pick(dims, groups[axis])) != merged[axis]) return std::nullopt;
  }
  return groups;
}

/// For `x @ ((codes - zeros) * scales)`, where the weights may have been merged from blocks.
class ScaledMatch {
 public:
  ScaledMatch(Builder& b, const Node& dot) : b_(b), dot_(dot) {
    Value weights = dot.operands[1];
    if (dot.type.dtype != DType::F32 || b.dtype(weights) != DType::F32 || !dot.list(kRhsBatch).empty() ||
        b.type(weights).elements() == 0)
      return;
    Dims contracted = dot.list(kRhsContract);
    Dims free = other_axes(b.rank(weights), contracted);
    if (b[weights].op == Op::Transpose) {
      for (Dims* axes : {&contracted, &free}) *axes = pick(b[weights].list(), *axes);
      weights = b[weights].operands[0];
    }
    const Value blocks = b[weights].op == Op::Reshape ? b[weights].operands[0] : weights;
    const auto groups = merged_axes(b.dims(blocks), b.dims(weights));
    if (!groups || !(found_ = match_dequantised(b, blocks))) return;
    for (const int64_t axis : contracted) append(depth_, (*groups)[axis]);
    for (const int64_t axis : free) append(columns_, (*groups)[axis]);
    for (auto axis = depth_.rbegin(); axis != depth_.rend(); ++axis) {
      if (!is_uniform_along(b.graph(), found_->scales, {*axis}) || !is_uniform_along(b.graph(), found_->zeros, {*axis}))
        break;
      within_block_.push_back(*axis);
    }
    if (!ir::fills_words(bits(), depth_of(b, dot), block())) found_.reset();
  }

  const std::optional<Dequantised>& found() const { return found_; }

  Value build() const {
    const DType dtype = b_.dtype(found_->codes);
    const int offset = ir::is_signed(dtype) ? 1 << (bits() - 1) : 0;
    const Value stored = as_matrix(found_->codes);
    const auto codes = [&](int64_t first) {
      const Value some = b_.slice(stored, {first, 0}, b_.dims(stored), {8 / bits(), 1});
      const Expr plain = Expr{&b_, some}.as(ir::unsigned_type(bits())).to(DType::U8);
      return offset == 0 ? plain : plain ^ offset;
    };
    const bool one_zero = is_uniform_along(b_.graph(), found_->zeros, sequence(0, b_.rank(found_->zeros)));
    const Expr zeros{&b_, one_zero ? b_.reshape(first_along(found_->zeros, sequence(0, b_.rank(found_->zeros))), {})
                                   : as_matrix(first_along(found_->zeros, within_block_))};
    const ScaledWeights weights{bits() == 8 ? codes(0) : codes(0) | codes(1) << 4,
                                as_matrix(first_along(found_->scales, within_block_)), zeros + offset, bits(), block()};
    return b_.reshape(scaled_dot(b_, dot_.operands[0], dot_.list(kLhsContract), weights), dot_.type.dims);
  }

 private:
  int64_t bits() const { return ir::info(b_.dtype(found_->codes)).bits; }
  int64_t block() const { return product(pick(b_.dims(found_->codes), within_block_)); }

  Value first_along(Value x, const Dims& axes) const {
    Dims limit = b_.dims(x);
    for (const int64_t axis : axes) limit[axis] = 1;
    return b_.slice(x, Dims(limit.size(), 0), limit);
  }

  Value as_matrix(Value x) const {
    const Dims order = join(depth_, columns_);
    return b_.reshape(b_.transpose(x, join(order, other_axes(b_.rank(x), order))),
                      {product(pick(b_.dims(x), depth_)), product(pick(b_.dims(x), columns_))});
  }

  Builder& b_;
  const Node& dot_;
  std::optional<Dequantised> found_;
  // Axes of the codes.
  Dims depth_, columns_, within_block_;
};

/// One row that meets its weights once does best as a fold, which dequantises them as it goes.
Value scale_if_it_pays(Builder& b, const Node& node, bool in_model) {
  constexpr int64_t kFewestWeights = 2048;
  if (node.op != Op::Dot || b.type(node.operands[1]).elements() < kFewestWeights) return kNoValue;
  const ScaledMatch match(b, node);
  if (!match.found()) return kNoValue;
  const Value codes = ir::deepest_view(b.graph(), match.found()->codes).base;
  const bool is_reused = in_model || (b[codes].op == Op::Parameter && codes >= b.first_invariant);
  return is_reused || b.type(node.operands[0]).elements() > depth_of(b, node) ? match.build() : kNoValue;
}

Value unpack(Builder& b, const Node& node) {
  if (node.op != Op::PackedDot && node.op != Op::ScaledDot) return kNoValue;
  Values unpacked;
  for (size_t i = 1; i < node.operands.size(); ++i) {
    const Node& pack = b[node.operands[i]];
    if (pack.type.rank() == 0) {
      unpacked.push_back(node.operands[i]);
      continue;
    }
    if (pack.op != Op::Pack || !pack.list(ir::pack::kBatch).empty()) return kNoValue;
    const Dims& depth = pack.list(ir::pack::kContract);
    const Dims& dims = b.dims(pack.operands[0]);
    const Dims columns = other_axes(length(dims), depth);
    unpacked.push_back(b.reshape(b.transpose(pack.operands[0], join(depth, columns)),
                                 {product(pick(dims, depth)), product(pick(dims, columns))}));
  }
  return scaled_as_dot(b, node, unpacked);
}

}  // namespace

bool is_uniform_along(const Graph& graph, Value value, const Dims& axes) {
  return all_equal(ir::deepest_view(graph, value).pick(axes).merged().strides, 0);
}

Value before_widening(Builder& b, Value value) { return source_within(b, value, 0); }

std::optional<Dequantised> match_dequantised(Builder& b, Value value) {
  const Node& node = b[value];
  for (int side = 0; node.op == Op::Mul && node.type.dtype == DType::F32 && side < 2; ++side) {
    const Node& centred = b[node.operands[side]];
    const bool shifts = centred.op == Op::Sub && is_whole(b.graph(), centred.operands[1]);
    const Node& widened = shifts ? b[centred.operands[0]] : centred;
    if (widened.op == Op::Convert && is_code(b.dtype(widened.operands[0])))
      return {{widened.operands[0], shifts ? centred.operands[1] : b.splat(node.type, 0), node.operands[1 - side]}};
  }
  return std::nullopt;
}

Value scaled_dot(Builder& b, Value lhs, const Dims& contracted, const ScaledWeights& weights) {
  const Dims rows = pick(b.dims(lhs), other_axes(b.rank(lhs), contracted));
  const Type type{DType::F32, join(rows, {b.dims(weights.bytes).back()})};
  if (type.elements() == 0) return b.splat(type, 0);
  return b.add(Op::ScaledDot,
               {lhs, pack_columns(b, weights.bytes), pack_columns(b, weights.scales), pack_columns(b, weights.zeros)},
               {{}, contracted, {weights.bits}, {weights.block}, {static_cast<int64_t>(weights.allows_bytes)}}, type);
}

Value pack_narrow_product(Builder& b, const Node& dot) {
  if (dot.type.elements() == 0 || depth_of(b, dot) == 0 || !dot.list(kRhsBatch).empty()) return kNoValue;
  if (const ScaledMatch match(b, dot); match.found()) return match.build();
  const Value rhs = before_widening(b, dot.operands[1]);
  if (!ir::packs_in_words(b.dtype(rhs)) || ir::sum_type(b.dtype(dot.operands[0]), b.dtype(rhs)) != dot.type.dtype)
    return kNoValue;
  Value lhs = before_widening(b, dot.operands[0]);
  if (b.dtype(lhs) != DType::BF16 || b.dtype(rhs) != DType::BF16) lhs = dot.operands[0];
  const Value packed = b.add(Op::Pack, {rhs}, {Dims{}, dot.list(kRhsContract), Dims{ir::kNarrowPanel}});
  return b.add(Op::PackedDot, {lhs, packed}, {Dims{}, dot.list(kLhsContract)}, dot.type);
}

Value scaled_as_dot(Builder& b, const Node& node, const Values& unpacked) {
  const Dims& contracted = node.list(ir::pack::kContract);
  const Dims depth_dims = pick(b.dims(node.operands[0]), contracted);
  const int64_t depth = product(depth_dims);
  const int64_t columns = node.type.elements() / (b.type(node.operands[0]).elements() / depth);
  // A Pack may have been made of less than its type has room for.
  const auto sized = [&](Value x, int64_t rows) {
    return b.pad(x, b.splat({b.dtype(x), {}}, 0), {0, 0}, {rows - b.dims(x)[0], columns - b.dims(x)[1]});
  };
  const int64_t bits = node.op == Op::ScaledDot ? node.number(ir::scaled::kBits) : 8;
  Expr weights{&b, sized(unpacked[0], depth * bits / 8)};
  if (node.op == Op::ScaledDot) {
    const Dims places = {depth * bits / 8, 8 / bits, columns};
    const Expr shifts = weights.wrap(b.iota({DType::U8, places}, 1)) * bits;
    const Expr codes = (weights.wrap(b.broadcast(weights, places, {0, 2})) >> shifts) & ((1 << bits) - 1);
    const int64_t block = std::min(depth, node.number(ir::scaled::kBlock));
    const int64_t blocks = ceil_div(depth, block);
    const auto spread = [&](Value x) {
      if (b.rank(x) == 0) return weights.wrap(b.broadcast(x, {depth, columns}));
      const Value each = b.broadcast(sized(x, blocks), {blocks, block, columns}, {0, 2});
      return weights.wrap(b.slice_axis(b.reshape(each, {blocks * block, columns}), 0, 0, depth));
    };
    const Expr centred = weights.wrap(b.reshape(codes, {depth, columns})).to(DType::F32) - spread(unpacked[2]);
    weights = centred * spread(unpacked[1]);
  }
  const Values operands = {b.convert(node.operands[0], node.type.dtype),
                           b.convert(b.reshape(weights, join(depth_dims, {columns})), node.type.dtype)};
  return b.reshape(b.add(Op::Dot, operands, {{}, {}, contracted, sequence(0, length(contracted))}, node.type),
                   node.type.dims);
}

PassStats narrow_products(Graph& graph, const PassOptions& options) {
  const bool for_gpu = options.target.is_gpu();
  const PassStats stats = rewrite(graph, [&](Builder& b, const Node& node) {
    const Value scaled = for_gpu ? kNoValue : scale_if_it_pays(b, node, options.weights != nullptr);
    return scaled != kNoValue ? scaled : narrow_operands(b, node, for_gpu);
  });
  if (for_gpu && stats.nodes_modified > 0) for_each_graph(graph, [](Graph& each) { narrow_results(each); });
  return stats;
}

PassStats unpack_products(Graph& graph) { return rewrite(graph, unpack); }

}  // namespace hotforge::passes
