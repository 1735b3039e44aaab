// Saves graphs of the builder's ops in the working directory, for tests/python/test_cpp_api.py to check against NumPy.

#include <hotforge/hotforge.h>

int main() {
  using namespace hotforge;
  GraphBuilder b;
  const auto input = [&](const char* name, Shape shape, DType dtype = DType::F64) {
    return b.input(name, {dtype, std::move(shape)});
  };
  const Node x = input("x", {2, 4, 6, 5});
  const Node y = input("y", {6, 5});
  const Node w = input("w", {6, 2, 3, 2});
  const Node c = input("c", {4});
  const Node v = input("v", {5});
  const Node i = input("i", {2, 4, 6}, DType::I32);
  const Node yt = b.transpose(y, {1, 0});
  const Node nhwc = b.transpose(x, {0, 2, 3, 1});
  const Node one = b.full({DType::I32, {}}, 1);
  const Node positive = b.abs(y) + 0.1;
  const auto save = [&](const std::string& name, const Nodes& outputs) { b.build(outputs).save(name + ".mlir"); };

  save("arithmetic",
       {x + y, 1 - x, x * v, x / positive, -x, b.remainder(x, positive), b.power(positive, x), b.maximum(x, y),
        b.minimum(x, 0), b.clamp(x, -0.5, positive), b.sign(x), b.floor(x), b.ceil(x), b.round(x)});
  save("math", {b.sqrt(positive), b.rsqrt(positive), b.exp(x), b.expm1(x), b.log(positive), b.log1p(positive), b.sin(x),
                b.cos(x), b.tanh(x), b.erf(x), b.op("atan2", {y, positive})});
  save("logic",
       {b.equal(i, 1), b.not_equal(i, 1), b.less(i, 1), b.less_equal(i, 1), b.greater(i, 1), b.greater_equal(i, 1),
        b.select(b.less(x, 0), y, 2), b.bitwise_and(i, 2), b.bitwise_or(i, 2), b.bitwise_xor(i, 3), b.bitwise_not(i)});
  save("movement",
       {b.reshape(x, {8, -1}), b.broadcast_to(v, {3, 5}), b.reverse(x, {-1, 0}), b.slice(y, {1, 0}, {6, 4}, {2, 1}),
        b.pad(y, {1, 0}, {0, 2}, 7), b.concatenate({y, positive}, -1), b.iota({DType::I32, {2, 3}}, -1)});
  save("indexing", {b.dynamic_slice(y, {one, one + 9}, {2, 2}), b.dynamic_update_slice(v, c, {one}), b.gather(x, i, 2),
                    b.embedding(y, i), b.scatter_add(y, i, v)});
  save("reductions", {b.reduce_sum(x), b.reduce_product(x, {1}), b.reduce_max(x, {-1}, true), b.reduce_min(x, {0, 2}),
                      b.reduce_mean(x, {1, 3}), b.argmax(x, 1), b.cumsum(x, 2), b.sort(x, 1), b.top_k(x, 2)[0],
                      b.top_k(x, 2)[1], b.reduce({x}, {b.full({DType::F64, {}}, 0)}, {3}, [&](const Nodes& pair) {
                        return Nodes{b.maximum(b.abs(pair[0]), b.abs(pair[1]))};
                      })[0]});
  save("products", {b.matmul(x, yt), b.matmul(yt, x), b.matmul(x, v), b.matmul(v, b.transpose(x, {0, 1, 3, 2})),
                    b.matmul(v, v), b.linear(yt, y, v)});
  save("images", {b.conv2d(x, w, b.slice(b.reshape(y, {-1}), {0}, {6}),
                           {.strides = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2}),
                  b.conv2d(nhwc, b.transpose(w, {2, 3, 1, 0}), {}, {.groups = 2, .layout = ImageLayout::NHWC}),
                  b.max_pool2d(x), b.avg_pool2d(x, {.window = {3, 2}, .strides = {2, 1}, .padding = {1, 1}}),
                  b.avg_pool2d(nhwc, {.layout = ImageLayout::NHWC})});
  save("norms", {b.batch_norm(x, c, -c), b.batch_norm(x, v, v * 2, v * 3, v * v, 1e-3, -1), b.layer_norm(x),
                 b.layer_norm(x, y, positive), b.rms_norm(x, v)});
  save("activations", {b.relu(x), b.leaky_relu(x), b.sigmoid(x), b.silu(x), b.gelu(x), b.gelu(x, true),
                       b.softplus(x * 900), b.softmax(x * 900, 1), b.log_softmax(x)});
  const Node scores = b.matmul(y, yt);
  save("attention", {b.attention(x, y, positive), b.attention(x, x, x, {.causal = true, .scale = 2}),
                     b.attention(x, x, x, {.mask = b.greater(scores, 0)}), b.attention(x, x, x, {.mask = scores})});
  save("losses", {b.mean_squared_error(y, positive), b.cross_entropy(x, i), b.cross_entropy(y, b.softmax(positive)),
                  b.binary_cross_entropy(y, b.sigmoid(positive))});
}
