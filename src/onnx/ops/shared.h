#pragma once

#include "onnx/context.h"

/// Parts of expansions that several families of ops use.
namespace hotforge::onnx {

Array relu(Array x);
Array softplus(Array x);
Array softmax(Array x, const Dims& axes);
Array log_softmax(Array x, const Dims& axes);

/// Cast's rules. With `saturate`, 8-bit floats stop at their largest finite values.
Array cast(Array x, DType to, bool saturate);

/// Makes negative positions count from the end, and a run fail if any is then outside [0, size).
Array checked_positions(const Context& c, Array positions, int64_t size);
/// The positions of the true elements, in the flattened array. The graph is specialised for their number.
Array true_positions(const Context& c, Array mask);

/// Rounds a scaled value, shifts it and saturates it.
Array to_integer(Array scaled, Array zero, DType to);
/// The value that DynamicQuantizeLinear's codes stand for.
Array coarsened(const Context& c, Array x);

/// Turns pairs of the first features of [batch, head, position, feature], by tables of [batch, position, pair].
Array rotate(Array x, Array cosines, Array sines, bool interleaved);

/// With the node's attributes, and without a bias.
Array convolve(const Context& c, Array x, Array weights);
/// The same in i32, on bytes less their zero points. The input's is a scalar, and the weights' may be for each output.
Array convolve_integers(const Context& c, Array x, Array x_zero, Array weights, Array weights_zero);

/// As `dot`, without a batch. A constant `b` of a narrow type, or one that was dequantised, stays that size.
Array dot_by_weight(const Context& c, Array a, int64_t a_axis, Array b, int64_t b_axis);
Array matmul_by_weight(const Context& c, Array a, Array b);
/// In i32, on bytes less their zero points. Those are absent, or broadcast against their operands' rows and columns.
Array matmul_integers(const Context& c, Array a, Array a_zero, Array b, Array b_zero);

/// What DequantizeLinear made a value of, if that is bytes whose scale and zero point change only along `axis`. They
/// are then vectors, and without an axis scalars.
struct Quantised {
  Array codes;
  Array zero;
  Array scale;
};
std::optional<Quantised> as_quantised(Array x, std::optional<int64_t> axis = {});
/// Up to this depth, a sum over such codes fits in 32 bits.
constexpr int64_t kDeepestByteSum = 1 << 15;
/// A zero point in i32, or nothing if it is absent or a constant zero.
Array unless_zero(const Context& c, Array zero);

}  // namespace hotforge::onnx
