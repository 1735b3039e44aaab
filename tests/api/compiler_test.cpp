#include <thread>

#include "helpers.h"

namespace hotforge::tests {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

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

int count_kernels(const std::vector<CompiledKernel>& kernels, KernelKind kind = KernelKind::Generated) {
  int count = 0;
  for (const CompiledKernel& kernel : kernels)
    count += static_cast<int>(kernel.kind == kind) + count_kernels(kernel.inner, kind);
  return count;
}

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

TEST(CodeGenerator, AllFourCallsMatchTheJit) {
  const CodeGenerator generator;
  for (const auto& [name, graph] : sample_graphs()) {
    SCOPED_TRACE(name);
    const Tensors inputs = random_inputs(graph);
    const KernelModule module = lower(graph);
    for (const auto& kernels : {generator.generate(graph), generator.generate_from_ir(module),
                                generator.generate_interpreter(graph), generator.generate_interpreter_from_ir(module)})
      expect_close(CodeGenerator::link(kernels).execute(inputs), run(graph, inputs), 0);
  }
}

TEST(CodeGenerator, DescribesTheKernelsThatRun) {
  GraphBuilder b;
  const Node product = b.input("x", {DType::F32, {100}}) * 3;
  const Graph graph = b.build({b.sort(b.tanh(product))});
  std::vector<CompiledKernel> native = CodeGenerator().generate(graph);
  const std::vector<CompiledKernel> interpreted = CodeGenerator().generate_interpreter(graph);
  const CompiledKernel& first = native[0];
  EXPECT_EQ(first.nodes[0].location(), product.location());
  EXPECT_THAT((std::array<int64_t, 3>{first.inputs[0].buffer, first.inputs[0].offset, first.inputs[0].bytes}),
              ElementsAre(0, 0, 400));
  EXPECT_EQ(first.launch.grid[0] * first.launch.block[0], 100);
  EXPECT_THAT(first.code, HasSubstr("hotforge_entry:"));
  EXPECT_THAT(interpreted[0].code, HasSubstr("tanh"));
  EXPECT_EQ(count_kernels(native, KernelKind::Library), 1);
  const Tensors inputs = random_inputs(graph);
  EXPECT_THAT(CodeGenerator::link(native).explain(inputs).text, AllOf(HasSubstr(first.name), HasSubstr(" native ")));
  EXPECT_THAT(CodeGenerator::link(interpreted).explain(inputs).text, testing::Not(HasSubstr(" native ")));
  native.pop_back();
  EXPECT_THAT(error_of([&] { CodeGenerator::link(native); }), HasSubstr("all the kernels"));
}

TEST(CodeGenerator, WritesGpuKernelsWithoutADriver) {
  const Graph graph = sample_graphs().at("matmul");
  for (const auto& [device, word] :
       {std::pair{Device::Cuda, "__global__"}, {Device::OpenCl, "__kernel"}, {Device::Metal, "metal"}}) {
    const CompiledKernel kernel = CodeGenerator(device).generate_from_ir(lower(graph)).at(0);
    EXPECT_THAT(kernel.code, AllOf(HasSubstr(word), HasSubstr(kernel.name)));
    EXPECT_EQ(kernel.nodes.at(0).location(), graph.outputs()[0].location());
    EXPECT_TRUE(kernel.launch.block[0] % 32 == 0 && kernel.launch.shared_bytes > 0);
    EXPECT_THAT((std::array{kernel.inputs.size(), kernel.outputs.size()}), ElementsAre(2, 1));
  }
}

TEST(OpenCl, RunsGeneratedKernelsAndSaysWhatStaysOnTheHost) {
  const Graph loop = sample_graphs().at("control_flow");
  expect_close(CodeGenerator::link(CodeGenerator(Device::OpenCl).generate(loop)).execute(random_inputs(loop)),
               run(loop, random_inputs(loop)), 1e-5);
  register_custom_op("same", [](std::span<const Tensor> in, std::span<Tensor> out) { out[0] = in[0]; });
  GraphBuilder b;
  const Node x = b.input("x", {DType::F32, {2}});
  const Executable executable =
      JitCompiler({.device = Device::OpenCl}).compile(b.build(b.custom_op("same", {x * 2}, {x.type()})));
  const Tensors inputs = {Tensor({2}, {1.f, 2.f})};
  EXPECT_THAT(values_of(executable.execute(inputs)[0]), ElementsAre(2, 4));
  EXPECT_THAT(executable.explain(inputs).text, AllOf(HasSubstr(" opencl "), testing::ContainsRegex("same +host")));
}

TEST(GpuOptimizationPass, CountsTheLaunchesThatItSaves) {
  GraphBuilder b;
  const Graph original = b.build({b.tanh(b.exp(b.sin(b.input("x", {DType::F32, {1 << 16}}))))});
  Graph graph = original;
  EXPECT_FALSE(GpuOptimizationPass(Device::Cpu).should_run(graph));
  EXPECT_EQ(GpuOptimizationPass().run(graph).nodes_fused, 2);
  const CodeGenerator generator(Device::Cuda);
  EXPECT_EQ(generator.generate_from_ir(lower(original, {.level = 1})).size(), 3);
  EXPECT_EQ(generator.generate(graph).size(), 1);
  for (const auto& [name, sample] : sample_graphs()) {
    GpuOptimizationPass().run(graph = sample);
    expect_close(run(graph, random_inputs(graph)), run(sample, random_inputs(graph)), 2e-5);
  }
}

/// tests/python/test_cpp_api.py runs this on XLA's plugin too.
TEST(PjrtClient, AgreesWithTheJit) {
  const char* other = std::getenv("PJRT_PLUGIN");
  const PjrtClient client(other != nullptr ? other : plugin_path());
  EXPECT_EQ(client.platform(), other != nullptr ? "cpu" : "hotforge");
  for (const auto& [name, graph] : sample_graphs()) {
    SCOPED_TRACE(name);
    const Tensors inputs = random_inputs(graph);
    const CompiledXla compiled = client.compile(graph, client.devices().back());
    expect_close(compiled.execute(inputs), run(graph, inputs), 2e-5);
    expect_close(client.compile(lower(graph).graph()).execute(inputs), run(graph, inputs), 2e-5);
    expect_thread_safe(compiled, inputs);
    EXPECT_THAT(error_of([&] { compiled.execute({}); }), HasSubstr("inputs, and got 0"));
  }
  const Tensor nans({1000}, std::vector<float>(1000, NAN));
  EXPECT_THAT(values_of(client.compile(sample_graphs().at("relu")).execute({nans})[0]),
              testing::Each(testing::IsNan()));
  GraphBuilder b;
  const Graph unknown = b.build(b.custom_op("unheard_of", {}, {TensorType{}}));
  EXPECT_THAT(error_of([&] { client.compile(unknown).execute({}); }),
              AllOf(HasSubstr("PJRT_"), HasSubstr("unheard_of")));
  EXPECT_THAT(error_of([&] { client.compile(unknown, {.id = 99}); }), HasSubstr("no device 99"));
}

TEST(PjrtClient, RespectsThePlugin) {
  EXPECT_THAT(error_of([] { PjrtClient("/no/such.so"); }), HasSubstr("cannot load the PJRT plugin /no/such.so"));
  EXPECT_THAT(error_of([] { PjrtClient("libm.so.6"); }), HasSubstr("has no GetPjrtApi"));
  const auto error_with = [](const char* version) {
    setenv("FAKE_PJRT_VERSION", version, 1);
    return error_of([] { PjrtClient(FAKE_PLUGIN, {{"colour", "blue"}}); });
  };
  EXPECT_THAT(error_with("1.93"), HasSubstr("has PJRT API 1.93"));
  EXPECT_THAT(error_with("0.5"), HasSubstr("has PJRT API 0.5"));
  EXPECT_THAT(error_with("0.40"), HasSubstr("does not implement PJRT_Client_Create"));
  EXPECT_THAT(error_with("0.200"), HasSubstr("PJRT_Client_Create failed: blue"));
}

}  // namespace
}  // namespace hotforge::tests
