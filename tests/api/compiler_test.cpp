#include "helpers.h"

namespace hotforge::tests {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(JitCompiler, CachesByStructure) {
  JitCompiler compiler;
  const Graph graph = sample_graphs().at("relu");
  const Executable executable = compiler.compile(graph);
  compiler.compile(sample_graphs().at("relu"));
  compiler.compile(sample_graphs().at("add"));
  const CacheStats stats = compiler.cache_stats();
  EXPECT_THAT((std::array{stats.entries, stats.hits, stats.misses}), ElementsAre(2, 1, 2));
  EXPECT_EQ(JitCompiler().cache_stats().entries, 0);
  compiler.clear_cache();
  EXPECT_EQ(compiler.cache_stats().entries, 0);
  expect_close(executable.execute(random_inputs(graph)), run(graph, random_inputs(graph)), 0);
}

TEST(JitCompiler, ChecksOptionsAndArguments) {
  EXPECT_THAT(error_of([] { JitCompiler({.level = 4}); }), HasSubstr("0 to 3"));
  EXPECT_THAT(error_of([] { JitCompiler({.threads = 0}); }), HasSubstr("1 to 256"));
  EXPECT_THAT(error_of([] { JitCompiler({.device = Device::Metal}); }), HasSubstr("no runtime"));
  GraphBuilder b;
  const Executable twice = JitCompiler().compile(b.build({b.input("x", {DType::F32, {2}}) * 2}, {"y"}));
  const Tensor x({2}, {1.f, 2.f});
  EXPECT_THAT(values_of(twice.execute_named({{"x", x}}).at("y")), ElementsAre(2, 4));
  EXPECT_THAT(error_of([&] { twice.execute({x, x}); }), HasSubstr("takes 1 inputs, and got 2"));
  EXPECT_THAT(error_of([&] { twice.execute({Tensor({2}, {1, 2})}); }),
              HasSubstr("(x) should be tensor<2xf32>, and is tensor<2xi32>"));
  EXPECT_THAT(error_of([&] { twice.execute_named({{"z", x}}); }), HasSubstr("no input named 'z'; the inputs are: x"));
}

TEST(JitCompiler, LeavesDonatedInputsAlone) {
  const Graph graph = Graph::parse(R"(func.func @main(%x: tensor<2xf32> {jax.buffer_donor = true}) -> tensor<2xf32> {
    %0 = stablehlo.negate %x : tensor<2xf32>
    return %0 : tensor<2xf32> })");
  const Tensor x({2}, {1.f, 2.f});
  EXPECT_THAT(values_of(run(graph, {x})[0]), ElementsAre(-1, -2));
  EXPECT_THAT(values_of(x), ElementsAre(1, 2));
}

TEST(JitCompiler, RunsOnManyThreads) {
  const Graph graph = sample_graphs().at("attention");
  expect_thread_safe(JitCompiler().compile(graph), random_inputs(graph));
}

TEST(JitCompiler, FusesAsAsked) {
  GraphBuilder b;
  const Node x = b.input("x", {DType::F32, {500}});
  const Node y = b.input("y", {DType::F32, {3, 1}});
  // Inlined, the cheap negation runs three times for each element, and so does the costly exponential.
  const Graph graph = b.build({b.tanh((b.exp(x) + y) / (-x * y + 100))});
  const Tensors inputs = random_inputs(graph);
  const auto kernels_with = [&](const CompileOptions& options) {
    expect_close(JitCompiler(options).compile(graph).execute(inputs), run(graph, inputs), 0);
    return CodeGenerator().generate_interpreter_from_ir(lower(graph, options));
  };
  EXPECT_EQ(count_kernels(kernels_with({.fusion = FusionStrategy::None})), 6);
  EXPECT_EQ(kernels_with({.fusion = FusionStrategy::Conservative})[0].outputs.size(), 2);
  EXPECT_EQ(kernels_with({})[0].outputs.size(), 1);
  EXPECT_EQ(count_kernels(kernels_with({})), 2);
  EXPECT_EQ(count_kernels(kernels_with({.fusion = FusionStrategy::Aggressive})), 1);
  const auto apart =
      kernels_with({.may_fuse = [](const Node&, const Node& consumer) { return consumer.op() != "tanh"; }});
  ASSERT_EQ(apart.back().nodes.size(), 1);
  EXPECT_EQ(apart.back().nodes[0].op(), "tanh");
}

TEST(JitCompiler, StopsAtTheFirstNan) {
  GraphBuilder b;
  const Node x = b.input("x", {DType::F32, {2}});
  const Node root = b.sqrt(x);
  const Graph graph = b.build({b.log(root - 5)});
  const Executable checked = JitCompiler({.check_nans = true}).compile(graph);
  EXPECT_THAT(error_of([&] { checked.execute({Tensor({2}, {1.f, -1.f})}); }),
              AllOf(HasSubstr(root.location()), HasSubstr("sqrt made a NaN")));
  EXPECT_THAT(error_of([&] { checked.execute({Tensor({2}, {NAN, 1.f})}); }), HasSubstr("log made a NaN"));
  EXPECT_EQ(values_of(checked.execute({Tensor({2}, {NAN, 36.f})})[0])[1], 0);
}

}  // namespace
}  // namespace hotforge::tests
