// Layers are checked against NumPy in tests/python/test_cpp_api.py.

#include "helpers.h"

namespace hotforge::tests {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Builder, ReportsAWrongShapeAtItsCall) {
  GraphBuilder b;
  const Node x = b.input("x", {DType::F32, {2, 3}});
  const Node y = b.input("y", {DType::F32, {4, 5}});
  const auto here = [](int line) { return "builder_test.cpp:" + std::to_string(line) + ":"; };
  EXPECT_THAT(error_of([&] { b.matmul(x, y); }), AllOf(HasSubstr(here(__LINE__)), HasSubstr("inner sizes 3 and 4")));
  EXPECT_THAT(error_of([&] { x + y; }), AllOf(HasSubstr(here(__LINE__)), HasSubstr("add: the shapes [2, 3] and")));
  EXPECT_THAT(error_of([&] { b.softmax(x, 2); }), AllOf(HasSubstr(here(__LINE__)), HasSubstr("softmax: an array")));
  const std::vector<std::pair<std::function<void()>, std::string>> mistakes = {
      {[&] { b.reshape(x, {4, -1}); }, "cannot reshape"},
      {[&] { b.transpose(x, {0, 0}); }, "distinct"},
      {[&] { b.slice(x, {0}, {1}); }, "should have 2 entries"},
      {[&] { x* b.convert(x, DType::I32); }, "element types f32 and i32 differ"},
      {[&] { b.convert(x, DType::I32) * 0.5; }, "0.5 is not a value of type i32"},
      {[&] { b.conv2d(x, y); }, "rank 4"},
      {[&] { b.layer_norm(x, y); }, "the scale should have the shape"},
      {[&] { b.attention(x, y, y); }, "are not [..., n, depth]"},
      {[&] { b.input("x", {}); }, "already is an input"},
      {[&] { b.input("z", {DType::F32, {-1}}); }, "input: "},
      {[&] { b.relu(Node()); }, "empty"},
      {[&] { GraphBuilder().relu(x); }, "another builder"},
      {[&] { b.op("while", {x}); }, "not an op with one result"},
      {[&] { b.op("transpose", {x}, {{"dims", {1, 0}}}); }, "has no attribute dims"},
      {[&] { b.reduce({x}, {b.full({}, 0)}, {0}, [&](const Nodes&) { return Nodes{b.reduce_sum(y)}; }); }, "only its"},
      {[&] {
         b.while_loop(
             {x}, [&](const Nodes&) { return b.full({DType::Bool, {}}, 0); }, [&](const Nodes&) { return Nodes{y}; });
       },
       "the body takes (tensor<2x3xf32>) and returns (tensor<4x5xf32>)"},
  };
  for (const auto& [mistake, message] : mistakes) EXPECT_THAT(error_of(mistake), HasSubstr(message));
  // None of them leaves a trace.
  EXPECT_EQ(b.build({-x}).nodes().size(), 3);
}

TEST(Builder, ANumberMustBeAValueOfItsIntegerType) {
  GraphBuilder b;
  for (const double number : {1e30, -HUGE_VAL, std::nan("")})
    EXPECT_THAT(error_of([&] { b.full({DType::I64, {}}, number); }), HasSubstr("is not a value of type"));
  EXPECT_THAT(values_of<uint64_t>(run(b.build({b.full({DType::U64, {}}, 1e19)}), {})[0]),
              ElementsAre(10'000'000'000'000'000'000U));
}

TEST(Builder, LoopsAndBranchesUseOuterNodes) {
  GraphBuilder b;
  const Node start = b.input("start", {DType::I32, {}});
  const Node factor = b.input("factor", {DType::I32, {}});
  Node leaked;
  const Nodes end = b.while_loop(
      {start, b.full({DType::I32, {}}, 0)}, [&](const Nodes& carry) { return b.not_equal(carry[0], 1); },
      [&](const Nodes& carry) {
        leaked = carry[0];
        const Nodes next = b.switch_case(b.remainder(carry[0], 2), {[&] { return Nodes{carry[0] / 2}; },
                                                                    [&] { return Nodes{carry[0] * factor + 1}; }});
        return Nodes{next[0], carry[1] + 1};
      });
  // Collatz's sequence from 27.
  EXPECT_THAT(values_of<int>(run(b.build({end[1]}), {Tensor({}, {27}), Tensor({}, {3})})[0]), ElementsAre(111));
  EXPECT_THAT(error_of([&] { b.build({leaked}); }), HasSubstr("outside the loop or branch"));
}

TEST(Builder, ALargeSwitchTakesEachBranch) {
  constexpr int kBranches = 1100;
  GraphBuilder b;
  const Node index = b.input("index", {DType::I32, {}});
  std::vector<std::function<Nodes()>> branches;
  for (int k = 0; k < kBranches; ++k) branches.emplace_back([own = index * 0 + k * 3] { return Nodes{own + 1}; });
  const Executable f = JitCompiler().compile(b.build(b.switch_case(index, branches)));
  for (int k = -2; k < kBranches + 2; ++k)
    ASSERT_EQ(values_of<int>(f.execute({Tensor({}, {k})})[0])[0],
              3 * (k < 0 || k >= kBranches ? kBranches - 1 : k) + 1);
}

TEST(Builder, AnyByteButZeroIsTrue) {
  const std::array<uint8_t, 4> bytes = {0, 255, 2, 0};
  const Tensor mask = Tensor::borrow({DType::Bool, {4}}, bytes.data());
  register_custom_op("mask", [&](std::span<const Tensor>, std::span<Tensor> out) { out[0] = mask; });
  GraphBuilder b;
  Nodes counts;
  for (const Node& x : {b.input("x", mask.type()), b.constant(mask), b.custom_op("mask", {}, {mask.type()})[0]})
    counts.push_back(b.reduce_sum(b.convert(x, DType::I32)));
  for (const Tensor& count : run(b.build(counts), {mask})) EXPECT_THAT(values_of<int>(count), ElementsAre(2));
  EXPECT_EQ(bytes[1], 255);
}

TEST(Builder, CustomOpsCallTheLatestFunction) {
  GraphBuilder b;
  const Node x = b.input("x", {DType::F32, {3}});
  const Graph graph = b.build({b.custom_op("rotate", {x * 2}, {x.type()})[0] + 1});
  EXPECT_THAT(error_of([&] { JitCompiler().compile(graph); }), HasSubstr("no target named rotate"));
  register_custom_op("rotate", [](std::span<const Tensor> in, std::span<Tensor> out) {
    for (int i = 0; i < 3; ++i) out[0].values<float>()[i] = in[0].values<float>()[(i + 1) % 3];
  });
  const Executable executable = JitCompiler().compile(Graph::parse(graph.to_stablehlo()));
  const Tensor input({3}, {1.f, 2.f, 3.f});
  EXPECT_THAT(values_of(executable.execute({input})[0]), ElementsAre(5, 7, 3));
  register_custom_op("rotate", [&](std::span<const Tensor>, std::span<Tensor> out) { out[0] = input; });
  EXPECT_THAT(values_of(executable.execute({input})[0]), ElementsAre(2, 3, 4));
  register_custom_op("rotate", [](std::span<const Tensor>, std::span<Tensor>) { throw std::range_error("mine"); });
  EXPECT_THROW(executable.execute({input}), std::range_error);
}

TEST(Graphs, SurvivePrintingAndParsing) {
  for (const auto& [name, graph] : sample_graphs()) {
    SCOPED_TRACE(name);
    const Graph read = Graph::parse(graph.to_stablehlo({.locations = true}));
    const Tensors inputs = random_inputs(graph);
    EXPECT_TRUE(read == graph);
    EXPECT_EQ(read.outputs()[0].location(), graph.outputs()[0].location());
    expect_close(run(Graph::parse(lower(graph).graph().to_stablehlo({.portable = true})), inputs), run(graph, inputs),
                 1e-5);
  }
  EXPECT_FALSE(sample_graphs().at("add") == sample_graphs().at("relu"));
}

TEST(Graphs, RewriteReachesRegionsAndChecksTypes) {
  const Graph original = sample_graphs().at("control_flow");
  Graph graph = original;
  EXPECT_THAT(
      error_of([&] { graph.rewrite([](GraphBuilder& b, const Node&) { return b.full({DType::F64, {7}}, 0); }); }),
      HasSubstr("a rule replaced"));
  EXPECT_TRUE(graph == original);
  EXPECT_EQ(
      graph.rewrite([](GraphBuilder&, const Node& node) { return node.op() == "sine" ? node.operand(0) : Node(); }), 1);
  const Tensors inputs = random_inputs(graph);
  EXPECT_EQ(values_of(run(graph, inputs)[0])[7], values_of(inputs[0])[7] * values_of(inputs[1])[7]);
  EXPECT_THAT(original.to_stablehlo(), HasSubstr("sine"));
}

TEST(Passes, ReportWhatTheyDid) {
  GraphBuilder b;
  const Node x = b.input("x", {DType::F32, {4}});
  Graph graph = b.build({b.exp(x) + b.exp(x)});
  const std::vector<PassReport> reports = PassManager().add("cse").add("hoist").run(graph);
  EXPECT_EQ(reports[0].stats.nodes_removed, 1);
  EXPECT_FALSE(reports[1].ran);
  EXPECT_EQ(graph.nodes().size(), 3);
  EXPECT_THAT(error_of([] { PassManager().add("nope"); }), HasSubstr("the passes are: expand"));
}

TEST(Tensors, OwnOrBorrow) {
  std::array<float, 2> memory = {1, 2};
  const Tensor borrowed = Tensor::borrow({DType::F32, {2}}, memory.data());
  const Tensor owned = Tensor::copy(borrowed.type(), borrowed.data());
  memory[0] = 5;
  EXPECT_THAT(values_of(borrowed), ElementsAre(5, 2));
  EXPECT_THAT(values_of(owned), ElementsAre(1, 2));
  EXPECT_TRUE(owned.owns_memory() && !borrowed.owns_memory());
  EXPECT_THAT(error_of([&] { owned.values<double>(); }), HasSubstr("cannot read tensor<2xf32> as f64"));
  EXPECT_THAT(error_of([] { Tensor({3}, {1, 2}); }), HasSubstr("has 3 elements, and 2 values"));
  EXPECT_THAT(error_of([] { Tensor::borrow({}, nullptr); }), HasSubstr("null"));
}

}  // namespace
}  // namespace hotforge::tests
