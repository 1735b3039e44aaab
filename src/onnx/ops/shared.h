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

}  // namespace hotforge::onnx
