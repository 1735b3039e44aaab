// Products of matrices whose operands are bytes, halves or codes. Zero points leave a product of integers by
// (a - x)(b - y) = ab - x b - y (a - x), so the bytes reach the routine as they are, and the sums of `b` are constants.

#include "ir/packing.h"
#include "ir/view.h"
#include "onnx/ops/shared.h"
#include "passes/narrow_products.h"

namespace hotforge::onnx {
namespace {

/// A few weights, or a few columns, do better inside a kernel.
constexpr int64_t kFewestPackedWeights = 2048;
constexpr int64_t kFewestPackedColumns = 8;

/// `plain` is a Dot by `weights`.
Array packed_if_narrow(const Context& c, Array plain, Array weights, int64_t depth) {
  ir::Builder& b = *plain.builder;
  if (b[plain.value].op != Op::Dot || weights.size() < kFewestPackedWeights ||
      weights.size() < kFewestPackedColumns * depth || !c.is_constant(weights))
    return plain;
  const Value packed = passes::pack_narrow_product(b, b[plain.value]);
  return packed != ir::kNoValue ? plain.wrap(packed) : plain;
}

}  // namespace

Array unless_zero(const Context& c, Array zero) {
  if (!zero) return zero;
  const bool is_zero = c.is_constant(zero) && all_equal(c.known_integers(zero.flatten().to(DType::I64)), 0);
  return is_zero ? Array{} : zero.to(DType::I32);
}

std::optional<Quantised> as_quantised(Array x, std::optional<int64_t> axis) {
  const std::optional<passes::Dequantised> found = passes::match_dequantised(*x.builder, x.value);
  if (!found || !ir::is_byte(x.builder->dtype(found->codes)) || x.size() == 0) return std::nullopt;
  const Dims others = other_axes(x.rank(), axis ? Dims{x.axis(*axis)} : Dims{});
  const ir::Graph& graph = x.builder->graph();
  const auto compact = [&](Value parameter) {
    const ir::View view = ir::deepest_view(graph, parameter);
    const Array base = x.wrap(view.base);
    const bool is_vector = axis && base.size() == x.dim(*axis) && view.axes.strides[x.axis(*axis)] == 1;
    if (!passes::is_uniform_along(graph, parameter, others) || (base.size() > 1 && !is_vector)) return Array{};
    return axis ? base.flatten() : base.reshape({});
  };
  const Array codes = x.wrap(found->codes);
  Array zero = compact(found->zeros);
  const Array scale = compact(found->scales);
  if (!zero || !scale) return std::nullopt;
  // It has to be a code, to fill the padding of a convolution.
  if (graph[ir::deepest_view(graph, zero.value).base].op == Op::Convert) {
    const Array given = x.wrap(graph[ir::deepest_view(graph, zero.value).base].operands[0]).reshape(zero.dims());
    return given.dtype() == codes.dtype() ? std::optional<Quantised>({codes, given, scale}) : std::nullopt;
  }
  return ir::splat_value(graph, found->zeros) == 0 ? std::optional<Quantised>({codes, {}, scale}) : std::nullopt;
}

Array matmul_integers(const Context& c, Array a, Array a_zero, Array b, Array b_zero) {
  require(ir::is_byte(a.dtype()) && ir::is_byte(b.dtype()), "it takes 8-bit integers, not {} and {}", a.type(),
          b.type());
  const Array rows = a.rank() == 1 ? a.unsqueeze(0) : a;
  const Array columns = b.rank() == 1 ? b.unsqueeze(1) : b;
  Array sums = matmul(rows.to(DType::I32), columns.to(DType::I32));
  const Dims dims = sums.dims();
  if (columns.rank() == 2) {
    const Value plain =
        a.builder->add(Op::Dot, {rows.value, columns.value}, {{}, {}, {rows.rank() - 1}, {0}}, sums.type());
    sums = packed_if_narrow(c, a.wrap(plain), columns, columns.dim(0));
  }
  const auto lined_up = [&](Array zero, Array x, int64_t axis) {
    zero = unless_zero(c, zero);
    return !zero ? zero : zero.size() == 1 ? zero.reshape({}) : zero.rank() == 1 ? zero.along(x, axis) : zero;
  };
  a_zero = lined_up(a_zero, rows, -2);
  b_zero = lined_up(b_zero, columns, -1);
  if (a_zero) sums = sums - a_zero * columns.to(DType::I32).reduce(Op::Add, {-2});
  if (b_zero)
    sums = sums - b_zero * (a_zero ? rows.to(DType::I32) - a_zero : rows.to(DType::I32)).reduce(Op::Add, {-1});
  require(sums.dims() == dims, "the zero points do not fit {} and {}", a.type(), b.type());
  if (a.rank() == 1) sums = sums.at(-2, 0);
  return b.rank() == 1 ? sums.at(-1, 0) : sums;
}

Array dot_by_weight(const Context& c, Array a, int64_t a_axis, Array b, int64_t b_axis) {
  const std::optional<Quantised> left = b.rank() == 2 ? as_quantised(a) : std::nullopt;
  const std::optional<Quantised> right = left ? as_quantised(b, 1 - b_axis) : std::nullopt;
  if (!left || !right || b.dim(b_axis) > kDeepestByteSum)
    return packed_if_narrow(c, dot(a, a_axis, b, b_axis), b, b.dim(b_axis));
  const Array sums =
      matmul_integers(c, left->codes.move(a_axis, -1), left->zero, right->codes.move(b_axis, 0), right->zero);
  return sums.to(DType::F32) * (left->scale * right->scale);
}

Array matmul_by_weight(const Context& c, Array a, Array b) {
  return b.packed_columns == 0 && b.rank() == 2 ? dot_by_weight(c, a, -1, b, 0) : matmul(a, b);
}

}  // namespace hotforge::onnx
