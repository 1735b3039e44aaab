#include "helpers.h"

namespace hotforge::tests {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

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

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  EXPECT_THAT(text, HasSubstr(from));
  for (size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size()) text.replace(at, from.size(), to);
  return text;
}

Graph binary_graph(Node (*op)(const Node&, const Node&), int64_t size = 3) {
  GraphBuilder b;
  const Node x = b.input("x", {DType::F32, {size}});
  return b.build({op(x, b.input("y", x.type()))});
}

Node sum_of(const Node& x, const Node& y) { return x + y; }
Node difference_of(const Node& x, const Node& y) { return x - y; }
const Tensors kPair = {Tensor({3}, {5.f, 7.f, 9.f}), Tensor({3}, {1.f, 2.f, 3.f})};

TEST(Link, RunsChangedCodeAndLeavesOtherProgramsAlone) {
  const Graph sum = binary_graph(sum_of);
  for (const auto& [device, native] : {std::pair{Device::Cpu, true}, {Device::Cpu, false}, {Device::OpenCl, true}}) {
    const auto generate = [&](const Graph& graph) {
      return native ? CodeGenerator(device).generate(graph) : CodeGenerator().generate_interpreter(graph);
    };
    const std::vector<CompiledKernel> original = generate(sum);
    const CompiledKernel other = generate(binary_graph(difference_of))[0];
    std::vector<CompiledKernel> kernels = original;
    kernels[0].code = device == Device::Cpu ? other.code : replaced(other.code, other.name, kernels[0].name);
    EXPECT_THAT(values_of(CodeGenerator::link(kernels).execute(kPair)[0]), ElementsAre(4, 5, 6));
    EXPECT_THAT(values_of(CodeGenerator::link_alone(kernels[0]).execute(kPair)[0]), ElementsAre(4, 5, 6));
    EXPECT_THAT(values_of(CodeGenerator::link(original).execute(kPair)[0]), ElementsAre(6, 9, 12));
    EXPECT_THAT(values_of(JitCompiler({.device = device}).compile(sum).execute(kPair)[0]), ElementsAre(6, 9, 12));
    kernels[0].code += "\nnonsense here\n";
    EXPECT_THAT(error_of([&] { CodeGenerator::link(kernels); }), HasSubstr("nonsense"));
  }
}

void touch_code(std::vector<CompiledKernel>& kernels, std::string_view comment) {
  for (CompiledKernel& kernel : kernels) {
    if (kernel.kind != KernelKind::Group && !kernel.code.empty()) kernel.code += comment;
    touch_code(kernel.inner, comment);
  }
}

TEST(Link, ReadsBackAllThatIsGenerated) {
  for (const auto& [name, graph] : sample_graphs()) {
    SCOPED_TRACE(name);
    for (auto kernels : {CodeGenerator().generate(graph), CodeGenerator().generate_interpreter(graph)}) {
      touch_code(kernels, "\n// A comment.\n");
      expect_close(CodeGenerator::link(kernels).execute(random_inputs(graph)), run(graph, random_inputs(graph)), 0);
    }
  }
}

TEST(Link, ChecksKernelIr) {
  const auto error_with = [](std::string_view from, std::string_view to) {
    std::vector<CompiledKernel> kernels = CodeGenerator().generate_interpreter(binary_graph(sum_of));
    kernels[0].code = replaced(kernels[0].code, from, to);
    return error_of([&] { CodeGenerator::link(kernels); });
  };
  EXPECT_THAT(error_with("add", "adds"), AllOf(HasSubstr("kernel 0"), HasSubstr("line "), HasSubstr("named 'adds'")));
  EXPECT_THAT(error_with("add", "xor"), HasSubstr("no xor makes f32 from f32"));
  EXPECT_THAT(error_with("add r", "add r9"), HasSubstr("is not defined"));
  EXPECT_THAT(error_with("b0[", "b7["), HasSubstr("no buffer b7"));
  EXPECT_THAT(error_with("b0[", "b0[1 + "), HasSubstr("outside b0"));
  EXPECT_THAT(error_with("b2[", "b1["), HasSubstr("b1 is an input"));
}

TEST(Link, FollowsAChangedLaunch) {
  constexpr int64_t kSize = 1 << 16;
  const Graph graph = binary_graph(sum_of, kSize);
  const Tensors inputs = random_inputs(graph);
  // This kernel writes the start of its piece everywhere.
  std::vector<CompiledKernel> kernels = CodeGenerator().generate_interpreter(graph);
  kernels[0].code =
      "kernel mine over 65536:\n  r0: i64 = begin\n  r1: i64 = end\n  r2: f32 = convert r0\n"
      "  vector r3 in r0..r1 most 65536:\n    b2[r3] = r2\n";
  kernels[0].launch = {{4, 1, 1}, {kSize / 4, 1, 1}};
  const std::vector<float> starts = values_of(CodeGenerator::link(kernels).execute(inputs)[0]);
  for (int64_t i = 0; i < kSize; i += 999) ASSERT_EQ(starts[i], i - i % (kSize / 4));
  kernels[0].launch.grid[0] = 3;
  EXPECT_THAT(error_of([&] { CodeGenerator::link(kernels); }), HasSubstr("3 pieces of 16384 are not its 65536"));

  CompiledKernel kernel = CodeGenerator(Device::OpenCl).generate(graph)[0];
  kernel.launch.grid[0] /= 2;
  const std::vector<float> half = values_of(CodeGenerator::link_alone(kernel).execute(inputs)[0]);
  EXPECT_EQ(half[kSize / 2 - 1], values_of(run(graph, inputs)[0])[kSize / 2 - 1]);
  EXPECT_EQ(half[kSize / 2], 0);
}

TEST(Link, KernelsAloneMakeUpTheProgram) {
  for (const Device device : {Device::Cpu, Device::OpenCl}) {
    const Graph graph = sample_graphs().at("attention");
    const Tensors inputs = random_inputs(graph);
    std::map<int, Tensor> buffers;
    for (size_t i = 0; i < inputs.size(); ++i) buffers[static_cast<int>(i)] = inputs[i];
    Tensors last;
    for (const CompiledKernel& kernel : CodeGenerator(device).generate(graph)) {
      Tensors arguments;
      for (const KernelArgument& input : kernel.inputs) arguments.push_back(buffers.at(input.buffer));
      last = CodeGenerator::link_alone(kernel).execute(arguments);
      for (size_t i = 0; i < last.size(); ++i) buffers[kernel.outputs[i].buffer] = last[i];
    }
    EXPECT_EQ(values_of(last.back()), values_of(JitCompiler({.device = device}).compile(graph).execute(inputs)[0]));
  }
}

TEST(GpuOptimizationPass, EachOptionDecidesWhatIsGenerated) {
  GraphBuilder b;
  const auto input = [&](const char* name, DType dtype, const Shape& shape) { return b.input(name, {dtype, shape}); };
  const Node chain = b.tanh(b.exp(input("chain", DType::F32, {1 << 22})));
  const Node sums = b.op("dot_general", {input("x", DType::F32, {64, 512, 64}), input("w", DType::F32, {64, 512})},
                         {{"lhs_contracting_dimensions", {2}}, {"rhs_contracting_dimensions", {0}}},
                         TensorType{DType::F32, {64, 512, 512}});
  const Node turned = b.transpose(sums, {1, 0, 2});
  const Node narrow = input("narrow", DType::BF16, {256, 256});
  const Graph original = b.build({chain, turned, b.matmul(narrow, narrow), b.sin(input("a", DType::F32, {7})),
                                  b.cos(input("b", DType::F32, {9}))});
  struct Outcome {
    PassStats stats;
    int64_t launches;
    bool has_mma;
  };
  const auto outcome = [&](const GpuOptions& options) {
    Graph graph = original;
    GpuOptimizationPass pass(Device::Cuda, options);
    EXPECT_TRUE(pass.should_run(graph));
    const PassStats stats = pass.run(graph);
    EXPECT_FALSE(pass.should_run(graph));
    const std::vector<CompiledKernel> kernels = CodeGenerator(Device::Cuda).generate(graph);
    return Outcome{stats, std::ssize(kernels), std::ranges::any_of(kernels, [](const CompiledKernel& kernel) {
                     return kernel.code.find("mma.sync") != std::string::npos;
                   })};
  };
  const Outcome all = outcome({});
  const Outcome none = outcome({false, false, false, false});
  EXPECT_EQ(all.stats.nodes_fused, none.launches - all.launches);
  EXPECT_EQ(none.stats.nodes_fused, 0);
  EXPECT_GT(outcome({.fuse_ops = false}).launches, all.launches);
  EXPECT_GT(outcome({.merge_launches = false}).launches, all.launches);
  EXPECT_EQ(all.stats.nodes_modified, 1);
  EXPECT_EQ(outcome({.choose_layouts = false}).stats.nodes_modified, 0);
  EXPECT_GT(outcome({.choose_layouts = false, .merge_launches = false}).launches,
            outcome({.merge_launches = false}).launches);
  EXPECT_TRUE(all.has_mma);
  EXPECT_FALSE(outcome({.use_matrix_units = false}).has_mma);
  GraphBuilder idle;
  EXPECT_FALSE(GpuOptimizationPass().should_run(idle.build({idle.input("x", {DType::F32, {4}})})));
}

}  // namespace
}  // namespace hotforge::tests
