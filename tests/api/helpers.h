#pragma once

#include <gmock/gmock.h>
#include <hotforge/hotforge.h>

#include <cmath>
#include <random>
#include <thread>

namespace hotforge::tests {

using Tensors = std::vector<Tensor>;

inline Tensors random_inputs(const Graph& graph) {
  std::mt19937 random(1);
  Tensors inputs;
  for (const TensorType& type : graph.input_types()) {
    Tensor& tensor = inputs.emplace_back(Tensor::zeros(type));
    if (type.dtype == DType::I32) {
      for (int32_t& value : tensor.values<int32_t>()) value = static_cast<int32_t>(random() % 3);
    } else {
      for (float& value : tensor.values<float>()) value = std::normal_distribution<float>()(random);
    }
  }
  return inputs;
}

template <class T = float>
std::vector<T> values_of(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

inline Tensors run(const Graph& graph, const Tensors& inputs = {}) {
  return JitCompiler().compile(graph).execute(inputs);
}

/// A tolerance of 0 asks for equal values.
inline void expect_close(const Tensors& got, const Tensors& want, float tolerance) {
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_EQ(got[i].type(), want[i].type());
    float worst = 0;
    const std::span<const float> x = got[i].values<float>();
    const std::span<const float> y = want[i].values<float>();
    for (size_t j = 0; j < x.size(); ++j) {
      const float error = std::abs(x[j] - y[j]) / (1 + std::abs(y[j]));
      if (!(error <= worst) && !std::isnan(worst)) worst = error;
    }
    EXPECT_LE(worst, tolerance) << "output " << i;
  }
}

template <class Compiled>
void expect_thread_safe(const Compiled& compiled, const Tensors& inputs) {
  const Tensors want = compiled.execute(inputs);
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int call = 0; call < 10; ++call) expect_close(compiled.execute(inputs), want, 0);
    });
  }
}

inline int count_kernels(const std::vector<CompiledKernel>& kernels, KernelKind kind = KernelKind::Generated) {
  int count = 0;
  for (const CompiledKernel& kernel : kernels)
    count += static_cast<int>(kernel.kind == kind) + count_kernels(kernel.inner, kind);
  return count;
}

/// The message of what `body` throws.
inline std::string error_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

/// MatMul, Add, Conv2D, ReLU and attention, and graphs with loops, branches and hotforge's own ops.
inline std::map<std::string, Graph> sample_graphs() {
  std::map<std::string, Graph> graphs;
  const auto add = [&](const char* name, const std::vector<Shape>& shapes, Node (*body)(GraphBuilder&, const Nodes&)) {
    GraphBuilder b;
    Nodes inputs;
    for (const Shape& shape : shapes) inputs.push_back(b.input(std::to_string(inputs.size()), {DType::F32, shape}));
    graphs.emplace(name, b.build({body(b, inputs)}));
  };
  add("matmul", {{70, 90}, {90, 50}}, [](GraphBuilder& b, const Nodes& x) { return b.matmul(x[0], x[1]); });
  add("add", {{33, 1, 17}, {5, 17}}, [](GraphBuilder&, const Nodes& x) { return x[0] + x[1]; });
  add("relu", {{1000}}, [](GraphBuilder& b, const Nodes& x) { return b.relu(x[0]); });
  add("conv2d", {{2, 4, 13, 11}, {6, 2, 3, 3}, {6}}, [](GraphBuilder& b, const Nodes& x) {
    return b.conv2d(x[0], x[1], x[2], {.strides = {2, 1}, .padding = {1, 2}, .groups = 2});
  });
  add("attention", {{2, 4, 64, 32}, {2, 4, 64, 32}, {2, 4, 64, 16}},
      [](GraphBuilder& b, const Nodes& x) { return b.attention(x[0], x[1], x[2], {.causal = true}); });
  add("own_ops", {{9, 40}}, [](GraphBuilder& b, const Nodes& x) {
    return b.cumsum(b.gelu(b.sort(x[0]))) + b.reduce_sum(b.top_k(b.erf(x[0]), 3)[0]);
  });
  add("control_flow", {{20}, {20}}, [](GraphBuilder& b, const Nodes& x) {
    return b.while_loop(
        {b.full({DType::I32, {}}, 0), x[0]}, [&](const Nodes& carry) { return b.less(carry[0], 5); },
        [&](const Nodes& carry) {
          const Nodes next = b.if_else(
              b.equal(carry[0], 2), [&] { return Nodes{carry[1] * x[1]}; }, [&] { return Nodes{b.sin(carry[1])}; });
          return Nodes{carry[0] + 1, next[0]};
        })[1];
  });
  return graphs;
}

}  // namespace hotforge::tests
