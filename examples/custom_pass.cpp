// Adds a pass that replaces log(1 + x) by log1p(x), which keeps its digits when x is tiny.

#include <hotforge/hotforge.h>

#include <cstdio>

using namespace hotforge;

class UseLog1p : public OptimizationPass {
 public:
  std::string name() const override { return "use-log1p"; }

  PassStats run(Graph& graph) override {
    return {.nodes_modified = graph.rewrite([](GraphBuilder& b, const Node& node) {
      if (node.op() != "log" || node.operand(0).op() != "add") return Node();
      const Node sum = node.operand(0);
      if (sum.operand(0).constant_value() == 1) return b.log1p(sum.operand(1));
      return sum.operand(1).constant_value() == 1 ? b.log1p(sum.operand(0)) : Node();
    })};
  }
};

int main() {
  GraphBuilder b;
  const Graph graph = b.build({b.log(1 + b.input("x", {DType::F32, {}}))});

  CompileOptions options;
  options.passes.add(std::make_shared<UseLog1p>());

  const Tensor x({}, {1e-10f});
  std::printf("without the pass: %g\n", JitCompiler().compile(graph).execute({x})[0].values<float>()[0]);
  std::printf("with the pass: %g\n", JitCompiler(options).compile(graph).execute({x})[0].values<float>()[0]);
}
