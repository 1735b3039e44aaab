// What JAX never sends: replicas, every way to number a group, any reducer, and shardings as text.

#include <gmock/gmock.h>

#include "devices/launch.h"
#include "harness/run.h"
#include "partition/partition.h"

namespace hotforge::tests {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Numbers = std::vector<int32_t>;

struct Channels : kernel::HostChannels {
  explicit Channels(kernel::Peers& others) : others(others) {}
  void send(int64_t, std::span<const std::byte>) override {}
  void receive(int64_t, std::span<std::byte>) override {}
  kernel::Peers* peers() override { return &others; }
  kernel::Peers& others;
};

/// Runs a program of one argument and one result, both of i32, and gives each device's result.
std::vector<Numbers> run_on_all(const std::string& text, FunctionRef<Numbers(int32_t)> argument_of) {
  const partition::Partitioned partitioned = partition::read_program(text, "model.mlir");
  runtime::Options options{.tier = runtime::Tier::Interpreter};
  const runtime::Executable executable(partitioned.program, options);
  devices::Cluster cluster(partitioned.devices.total(), {}, options);
  std::vector<Numbers> results(partitioned.devices.total());
  devices::launch(cluster, cluster.processes(), 2, [&](int64_t device, kernel::Peers& peers) {
    const Numbers numbers = argument_of(static_cast<int32_t>(device));
    const ir::Type& type = partitioned.program.graph.type(0);
    require(length(numbers) == type.elements(), "the shard is {}", type);
    Channels channels(peers);
    const Array result =
        run(executable, {{type, {reinterpret_cast<const char*>(numbers.data()), 4 * numbers.size()}}}, &channels)[0];
    for (int64_t i = 0; i < result.type.elements(); ++i) results[device].push_back(static_cast<int32_t>(result[i]));
  });
  return results;
}

/// On 2 replicas of 2 partitions, where device d starts with d + 1.
Numbers on_four(std::string_view op, std::string_view attributes, std::string_view region = "") {
  const std::string text = fmt::format(R"(
    module attributes {{mhlo.num_replicas = 2 : i32, mhlo.num_partitions = 2 : i32}} {{
      func.func @main(%x: tensor<i32>) -> tensor<i32> {{
        %y = "stablehlo.{}"({}) {} {{{}}} : (tensor<i32>) -> tensor<{}>
        %z = stablehlo.convert %y : (tensor<{}>) -> tensor<i32>
        return %z : tensor<i32>
      }}
    }})",
                                       op, op.ends_with("_id") ? "" : "%x", region, attributes,
                                       op.ends_with("_id") ? "ui32" : "i32", op.ends_with("_id") ? "ui32" : "i32");
  Numbers firsts;
  for (const Numbers& result : run_on_all(text, [](int32_t device) { return Numbers{device + 1}; }))
    firsts.push_back(result[0]);
  return firsts;
}

constexpr std::string_view kChannel = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>";

/// Writes the members' digits one after another, so that it shows their order.
constexpr std::string_view kDigits = R"(({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %ten = stablehlo.constant dense<10> : tensor<i32>
    %shifted = stablehlo.multiply %a, %ten : tensor<i32>
    %sum = stablehlo.add %shifted, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
}))";

TEST(Collectives, GroupsFollowTheSpecification) {
  const std::string pair = "replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>";
  EXPECT_THAT(on_four("all_reduce", pair, kDigits), ElementsAre(31, 42, 31, 42));
  EXPECT_THAT(on_four("all_reduce", fmt::format("{}, {}", pair, kChannel), kDigits), testing::Each(3142));
  EXPECT_THAT(
      on_four("all_reduce",
              fmt::format("replica_groups = dense<[[3, 0], [1, 2]]> : tensor<2x2xi64>, use_global_device_ids, {}",
                          kChannel),
              kDigits),
      ElementsAre(41, 23, 23, 41));
  EXPECT_THAT(on_four("collective_broadcast", pair), ElementsAre(3, 4, 3, 4));
  EXPECT_THAT(on_four("collective_broadcast", fmt::format("{}, {}", pair, kChannel)), ElementsAre(2, 2, 4, 4));
  EXPECT_THAT(on_four("collective_permute", "source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>"),
              ElementsAre(0, 0, 1, 2));
  EXPECT_THAT(on_four("replica_id", ""), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(on_four("partition_id", ""), ElementsAre(0, 1, 0, 1));
}

TEST(Collectives, BadGroupsAreRefused) {
  for (const char* groups :
       {"dense<[[0, 0]]> : tensor<1x2xi64>", "dense<[[0, 2]]> : tensor<1x2xi64>", "dense<0> : tensor<1x1xi64>", "3"}) {
    EXPECT_THAT([&] { on_four("all_reduce", fmt::format("replica_groups = {}", groups), kDigits); },
                testing::ThrowsMessage<Error>(HasSubstr("model.mlir:4:9: stablehlo.all_reduce: the groups")));
  }
}

constexpr std::string_view kSharded = R"(
module attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["x"=2, "y"=2]>
  sdy.mesh @backwards = <["z"=4], device_ids=[3, 2, 1, 0]>
  func.func @main(%x: tensor<8xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"y", "x"}]>})
      -> (tensor<8xi32> {sdy.sharding = #sdy.sharding<@backwards, [{"z":(1)2}], replicated={"z":(2)2}>}) {
    %0 = sdy.sharding_constraint %x <mesh<["x"=2, "y"=2]>, [{"x", ?}p1]> : tensor<8xi32>
    sdy.sharding_group %0 group_id=0 : tensor<8xi32>
    %1 = sdy.manual_computation(%0) in_shardings=[<@mesh, [{"x", ?}]>] out_shardings=[<@mesh, [{"x", ?}]>]
        manual_axes={"x"} (%piece: tensor<4xi32>) {
      %2 = stablehlo.reverse %piece, dims = [0] : tensor<4xi32>
      sdy.return %2 : tensor<4xi32>
    } : (tensor<8xi32>) -> tensor<8xi32>
    return %1 : tensor<8xi32>
  }
})";

TEST(Partitioning, ReadsShardingsAsText) {
  const auto results = run_on_all(std::string(kSharded), [](int32_t device) {
    const int32_t piece = device % 2 * 2 + device / 2;
    return Numbers{2 * piece, 2 * piece + 1};
  });
  EXPECT_THAT(results, ElementsAre(Numbers{7, 6, 5, 4}, Numbers{7, 6, 5, 4}, Numbers{3, 2, 1, 0}, Numbers{3, 2, 1, 0}));
}

TEST(Partitioning, DamagedShardingsAreReadOrRefused) {
  int refused = 0;
  for (size_t at = 0; at < kSharded.size(); ++at) {
    for (const char replacement : {'0', '3', 'x', 'y', '?', ' '}) {
      std::string text(kSharded);
      text[at] = replacement;
      try {
        partition::read_program(text);
      } catch (const Error& error) {
        EXPECT_NE(error.kind(), ErrorKind::Internal) << text;
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace hotforge::tests
