#include <fstream>

#include "helpers.h"

namespace hotforge::tests {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// tests/python/test_cpp_api.py runs the tests of AnyPlugin on XLA's too.
const char* const kOtherPlugin = std::getenv("PJRT_PLUGIN");
PjrtClient any_client() { return PjrtClient(kOtherPlugin != nullptr ? kOtherPlugin : plugin_path()); }

TEST(AnyPlugin, AgreesWithTheJit) {
  const PjrtClient client = any_client();
  EXPECT_EQ(client.platform(), kOtherPlugin != nullptr ? "cpu" : "hotforge");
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

Graph doubling() {
  GraphBuilder b;
  return b.build({b.input("x", {DType::F32, {2}}) * 2});
}

TEST(AnyPlugin, KeepsArraysOnTheDevice) {
  std::vector<DeviceBuffer> state;
  {
    const PjrtClient client = any_client();
    const CompiledXla twice = client.compile(doubling());
    Tensor start({2}, {1.f, 3.f});
    const DeviceBuffer first = client.to_device(start);
    start.values<float>()[0] = 100;
    state = {first};
    for (int call = 0; call < 10; ++call) state = twice.execute_async(state);
    EXPECT_THAT(values_of(first.to_host()), ElementsAre(1, 3));
    EXPECT_THAT(error_of([&] { twice.execute_async({client.to_device(Tensor({1}, {1.f}))}); }),
                HasSubstr("should be tensor<2xf32>"));
    EXPECT_THAT(error_of([&] { twice.execute_async({any_client().to_device(start)}); }),
                HasSubstr("not on the program's device"));
  }
  state[0].wait();
  EXPECT_TRUE(state[0].is_ready());
  EXPECT_THAT(values_of(state[0].to_host()), ElementsAre(1024, 3072));
}

TEST(AnyPlugin, LoadsWhatItSerialized) {
  const std::string bytes = any_client().compile(doubling()).serialize();
  const PjrtClient client = any_client();
  const CompiledXla loaded = client.deserialize(bytes);
  EXPECT_THAT(values_of(loaded.execute({Tensor({2}, {1.f, 3.f})})[0]), ElementsAre(2, 6));
  EXPECT_THAT(error_of([&] { loaded.execute({Tensor({1}, {1.f})}); }), HasSubstr("input 0 (x) should be"));
  EXPECT_THAT(error_of([&] { client.deserialize(bytes.substr(0, bytes.size() - 1)); }), HasSubstr("damaged"));
  EXPECT_THAT(error_of([&] { client.deserialize("text"); }), HasSubstr("not bytes from"));
}

TEST(PjrtClient, OpensTheFirstStoredFormat) {
  std::ifstream file(TESTS_DIR "/compatibility/client_program_1.bin", std::ios::binary);
  const CompiledXla loaded =
      PjrtClient(plugin_path()).deserialize(std::string(std::istreambuf_iterator<char>(file), {}));
  EXPECT_THAT(values_of(loaded.execute({Tensor({2}, {1.f, 3.f})})[0]), ElementsAre(2, 6));
}

}  // namespace
}  // namespace hotforge::tests
