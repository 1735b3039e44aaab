// Only stored programs hold this op. It runs as a plain convolution, because Winograd's F(2x2, 3x3) multiplies each
// pixel by weights that are not its own: an infinity gives NaN, and a large value spoils outputs that do not use it.

#include "passes/expand.h"

namespace hotforge::passes {

/// Of the four points along each axis of the kernel, the outer two are taps, and the inner two differ by the third.
Value expand_winograd(Builder& b, const Node& node) {
  const Dims input = b.dims(node.operands[0]);
  const Dims& output = node.type.dims;
  const Dims packed = b.dims(node.operands[1]);
  Value kernel = b.reshape(b.move_axis(node.operands[1], 1, 2), {4, 4, packed[2], packed[1] * packed[3]});
  kernel = b.slice_axis(kernel, 3, 0, output[3]);
  Dims padding;
  for (const int64_t axis : {0, 1}) {
    const auto point = [&](int64_t index) { return Expr{&b, b.slice_axis(kernel, axis, index, index + 1)}; };
    kernel = b.concatenate({point(0), point(1) - point(2), point(3)}, axis);
    append(padding, Dims{node.list()[axis], output[axis + 1] + 2 - input[axis + 1] - node.list()[axis]});
  }
  return b.add(Op::Convolution, {node.operands[0], kernel},
               {sequence(0, 4), {2, 0, 1, 3}, sequence(0, 4), {1, 1}, padding, {1, 1}, {1, 1}, {0, 0}, {1}, {1}},
               node.type);
}

}  // namespace hotforge::passes
