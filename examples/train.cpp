// Fits a network to a sine, with the training step that export_train_step.py saves from JAX.

#include <hotforge/hotforge.h>

#include <cmath>
#include <cstdio>
#include <random>

using namespace hotforge;

int main(int count, char** arguments) try {
  if (count != 2) throw std::runtime_error("usage: train train_step.mlirbc");
  // The step takes x, y and the parameters, and gives the loss and the new parameters.
  const Graph graph = Graph::load(arguments[1]);
  const Executable step = JitCompiler().compile(graph);

  std::mt19937 random(0);
  std::normal_distribution<float> normal(0, 0.5f);
  std::vector<Tensor> inputs;
  for (const TensorType& type : graph.input_types()) {
    for (float& value : inputs.emplace_back(Tensor::zeros(type)).values<float>()) value = normal(random);
  }
  for (int i = 0; i <= 3000; ++i) {
    const std::span<float> x = inputs[0].values<float>();
    const std::span<float> y = inputs[1].values<float>();
    for (size_t row = 0; row < x.size(); ++row) {
      x[row] = 3 * normal(random);
      y[row] = std::sin(x[row]);
    }
    const std::vector<Tensor> outputs = step.execute(inputs);
    std::copy(outputs.begin() + 1, outputs.end(), inputs.begin() + 2);
    if (i % 1000 == 0) std::printf("step %d: loss %.4f\n", i, outputs[0].values<float>()[0]);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
