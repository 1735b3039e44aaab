#include "passes/algebra.h"

#include <bit>
#include <cmath>
#include <ranges>

#include "passes/passes.h"
#include "passes/simplify.h"
#include "support/settings.h"

namespace hotforge::passes {
namespace {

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

/// (x << n) | (x >> (width - n)).
Value match_rotation(Builder& b, const Node& node) {
  for (int side = 0; side < 2; ++side) {
    const Node& left = b[node.operands[side]];
    const Node& right = b[node.operands[1 - side]];
    if (left.op != Op::Shl || right.op != Op::ShrLogical || left.operands[0] != right.operands[0]) continue;
    const std::optional<double> up = ir::splat_value(b.graph(), left.operands[1]);
    const std::optional<double> down = ir::splat_value(b.graph(), right.operands[1]);
    if (up > 0 && down > 0 && *up + *down == ir::info(node.type.dtype).bits) return b.add(Op::Rotl, left.operands);
  }
  return kNoValue;
}

/// The node that a row is offered, as `x op y`. The builder has put a constant on the right of a commutative op.
struct Match {
  Builder& b;
  const Node& node;

  Value operand(size_t index) const { return node.operands[index]; }
  Expr x() const { return {&b, operand(0)}; }
  const Node& inner() const { return b[operand(0)]; }
  bool is_exact() const { return !ir::is_float(x().dtype()) && !ir::is_complex(x().dtype()); }
  bool is_on_itself() const { return operand(0) == operand(1) && is_exact(); }
  bool is_repeated() const { return inner().op == node.op; }
  std::optional<uint64_t> y_bits() const { return ir::splat_bits(b.graph(), operand(1)); }
  bool y_is(double number) const { return y_bits() && y_bits() == ir::encode(x().dtype(), number); }
  bool y_is_identity(Op op) const { return y_bits() && y_bits() == ir::identity_bits(op, x().dtype()); }
  /// NaN unless it is a constant float.
  double y_float() const {
    return ir::is_float(x().dtype()) ? ir::splat_value(b.graph(), operand(1)).value_or(NAN) : NAN;
  }
  bool y_is_unsigned_bit() const { return ir::is_unsigned(x().dtype()) && std::has_single_bit(y_bits().value_or(0)); }
};

/// Only the inverse of a power of two is exact.
bool has_exact_inverse(double number) {
  int exponent = 0;
  return std::abs(std::frexp(number, &exponent)) == 0.5 && std::abs(exponent) < 100;
}

struct Row {
  Stage stage;
  std::string_view name;
  bool (*is_root)(Op);
  bool (*fits)(const Match&);
  /// It may still decline, with kNoValue.
  Value (*result)(const Match&);
};

template <Op... kOps>
bool is_one_of(Op op) {
  return ((op == kOps) || ...);
}

bool is_elementwise(Op op) { return ir::has_trait(op, ir::kElementwise); }
bool is_costly(Op op) { return is_elementwise(op) && ir::info(op).cost >= ir::info(Op::Sqrt).cost; }

// clang-format off
#define ROW(stage, name, root, condition, replacement) \
  Row{Stage::stage, name, root, []([[maybe_unused]] const Match& m) -> bool { return condition; }, [](const Match& m) -> Value { return replacement; }}
#define OPS(...) is_one_of<__VA_ARGS__>

using enum Op;

constexpr std::array kRows = {
  ROW(Simplify, "select-known",        OPS(Select),           ir::splat_bits(m.b.graph(), m.x()).has_value(), m.operand(ir::splat_bits(m.b.graph(), m.x()) != 0 ? 1 : 2)),
  ROW(Simplify, "select-same",         OPS(Select),           m.operand(1) == m.operand(2),      m.operand(1)),
  ROW(Simplify, "select-not",          OPS(Select),           m.inner().op == Not,               m.b.add(Select, {m.inner().operands[0], m.operand(2), m.operand(1)})),
  ROW(Simplify, "select-update",       OPS(Select),           true,                              guard_updates(m.b, m.node)),
  ROW(Simplify, "convert-nothing",     (OPS(Convert, Bitcast)), m.inner().type == m.node.type,   m.x()),
  ROW(Simplify, "convert-windows",     OPS(Convert),          !m.is_repeated(),                  convert_under_windows(m.b, m.x(), m.node.type.dtype)),
  ROW(Simplify, "convert-twice",       OPS(Convert),          m.is_repeated() && is_widening(m.b.dtype(m.inner().operands[0]), m.x().dtype()), m.b.convert(m.inner().operands[0], m.node.type.dtype)),
  ROW(Simplify, "bitcast-twice",       OPS(Bitcast),          m.is_repeated(),                   m.b.bitcast(m.inner().operands[0], m.node.type.dtype)),
  ROW(Simplify, "negate-twice",        (OPS(Neg, Not)),       m.is_repeated(),                   m.inner().operands[0]),
  ROW(Simplify, "abs-twice",           OPS(Abs),              m.is_repeated(),                   m.x()),
  // Not floats: NaN differs from itself, and infinity less itself is NaN.
  ROW(Simplify, "compare-self",        ir::is_comparison,     m.is_on_itself(),                  m.b.splat(m.node.type, m.node.op == Eq || m.node.op == Le ? 1 : 0)),
  ROW(Simplify, "idempotent",          (OPS(And, Or, Max, Min)), m.is_on_itself(),               m.x()),
  ROW(Simplify, "cancel-self",         (OPS(Sub, Xor)),       m.is_on_itself(),                  m.b.splat(m.node.type, 0)),
  // Not +0 for floats: -0 + +0 is +0.
  ROW(Simplify, "add-zero",            OPS(Add),              m.y_is(-0.0),                      m.x()),
  ROW(Simplify, "right-zero",          (OPS(Sub, Shl, ShrLogical, ShrArithmetic)), m.y_bits() == 0, m.x()),
  ROW(Simplify, "divide-by-one",       OPS(Div),              m.y_is(1),                         m.x()),
  ROW(Simplify, "absorb-zero",         (OPS(Mul, And)),       m.is_exact() && m.y_bits() == 0,   m.operand(1)),
  ROW(Simplify, "absorb-ones",         OPS(Or),               m.y_is_identity(And),              m.operand(1)),
  ROW(Simplify, "identity",            (OPS(Mul, Max, Min, And, Or, Xor)), m.y_is_identity(m.node.op), m.x()),
  ROW(Simplify, "before-broadcast",    is_elementwise,        true,                              apply_before_broadcast(m.b, m.node)),
  ROW(Simplify, "two-values",          is_costly,             true,                              choose_between_two(m.b, m.node)),

  ROW(ReduceStrength, "rotate",        OPS(Or),               true,                              match_rotation(m.b, m.node)),
  ROW(ReduceStrength, "divide-to-shift", OPS(Div),            m.y_is_unsigned_bit(),             m.x() >> std::countr_zero(*m.y_bits())),
  ROW(ReduceStrength, "remainder-to-mask", OPS(Rem),          m.y_is_unsigned_bit(),             m.x() & m.x().like_bits(*m.y_bits() - 1)),
  ROW(ReduceStrength, "divide-to-multiply", OPS(Div),         has_exact_inverse(m.y_float()),    m.x() * (1 / m.y_float())),
  ROW(ReduceStrength, "angle-over-one", OPS(Atan2),           m.y_float() == 1,                  m.x().apply(Atan)),
  ROW(ReduceStrength, "power-one",     OPS(Pow),              m.y_float() == 1,                  m.x()),
  ROW(ReduceStrength, "power-two",     OPS(Pow),              m.y_float() == 2,                  m.x() * m.x()),
  ROW(ReduceStrength, "power-three",   OPS(Pow),              m.y_float() == 3,                  m.x() * m.x() * m.x()),
  ROW(ReduceStrength, "power-minus-one", OPS(Pow),            m.y_float() == -1,                 1 / m.x()),
  ROW(ReduceStrength, "power-half",    OPS(Pow),              m.y_float() == 0.5,                select(eq(m.x(), -INFINITY), INFINITY, abs(sqrt(m.x())))),
};
#undef OPS
#undef ROW
// clang-format on

static_assert(kRows.size() <= 64);

std::array<std::atomic<int64_t>, kRows.size()> fired{};

/// For each op, a bit for each row that it can be the root of.
uint64_t rows_of(Op op) {
  static const auto kByOp = [] {
    std::array<uint64_t, ir::kOps.size()> by_op{};
    for (size_t root = 0; root < by_op.size(); ++root) {
      for (size_t row = 0; row < kRows.size(); ++row)
        by_op[root] |= uint64_t{kRows[row].is_root(static_cast<Op>(root))} << row;
    }
    return by_op;
  }();
  return kByOp[static_cast<size_t>(op)];
}

}  // namespace

Algebra::Algebra(Stage stage) {
  for (size_t row = 0; row < kRows.size(); ++row) rows_ |= uint64_t{kRows[row].stage == stage} << row;
  for (const auto word : std::views::split(setting("HOTFORGE_SKIP_REWRITES"), ',')) {
    const std::string_view name(word.begin(), word.end());
    const auto* row = std::ranges::find(kRows, name, &Row::name);
    if (row == kRows.end()) {
      std::vector<std::string_view> names;
      for (const Row& known : kRows) names.push_back(known.name);
      fail("HOTFORGE_SKIP_REWRITES names '{}', and can name: {}", name, fmt::join(names, ", "));
    }
    rows_ &= ~(uint64_t{1} << (row - kRows.begin()));
  }
}

Value Algebra::apply(Builder& b, const Node& node) const {
  const Match match{b, node};
  for (uint64_t left = rows_ & rows_of(node.op); left != 0; left &= left - 1) {
    const int row = std::countr_zero(left);
    const Value result = kRows[row].fits(match) ? kRows[row].result(match) : kNoValue;
    if (result == kNoValue) continue;
    fired[row].fetch_add(1, std::memory_order_relaxed);
    return result;
  }
  return kNoValue;
}

std::map<std::string_view, int64_t> rewrite_counts() {
  std::map<std::string_view, int64_t> counts;
  for (size_t row = 0; row < kRows.size(); ++row) counts[kRows[row].name] = fired[row];
  return counts;
}

PassStats reduce_strength(Graph& graph) {
  const Algebra algebra(Stage::ReduceStrength);
  return rewrite(graph, [&](Builder& b, const Node& node) { return algebra.apply(b, node); });
}

}  // namespace hotforge::passes
