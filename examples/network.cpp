// Builds a small convolutional network that tells horizontal stripes from vertical ones, and runs it.

#include <hotforge/hotforge.h>

#include <cstdio>

using namespace hotforge;

int main() {
  GraphBuilder b;
  const Node images = b.input("images", {DType::F32, {2, 1, 8, 8}});
  // One filter answers to horizontal edges, and the other to vertical ones.
  const Node filters = b.constant(Tensor({2, 1, 2, 2}, {1.f, 1.f, -1.f, -1.f, 1.f, -1.f, 1.f, -1.f}));
  const Node weights = b.constant(Tensor({2, 2}, {1.f, -1.f, -1.f, 1.f}));
  const Node edges = b.max_pool2d(b.relu(b.conv2d(images, filters)));
  const Node probabilities = b.softmax(b.linear(b.reduce_mean(edges, {2, 3}), weights));
  const Graph graph = b.build({probabilities});

  std::vector<float> pixels;
  for (int i = 0; i < 64; ++i) pixels.push_back(static_cast<float>(i / 8 % 2));
  for (int i = 0; i < 64; ++i) pixels.push_back(static_cast<float>(i % 2));

  const Executable network = JitCompiler().compile(graph);
  const Tensor result = network.execute({Tensor::borrow({DType::F32, {2, 1, 8, 8}}, pixels.data())})[0];
  const std::span<const float> p = result.values<float>();
  for (size_t image = 0; image < 2; ++image)
    std::printf("image %zu: horizontal %.3f, vertical %.3f\n", image, p[2 * image], p[2 * image + 1]);
}
