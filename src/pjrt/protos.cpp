#include "pjrt/protos.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace hotforge::pjrt {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;
using protozero::pbf_writer;

// Field numbers.
namespace options { enum : uint8_t { kBuildOptions = 3 }; }
namespace build {
enum : uint8_t { kReplicas = 4, kPartitions = 5, kAssignment = 9, kFreeResults = 12, kFreeParameters = 18 };
}
namespace assignment { enum : uint8_t { kReplicas = 1, kPartitions = 2, kPartition = 3, kReplicaIds = 1 }; }
namespace sharding { enum : uint8_t { kType = 1, kTiles = 3, kDevices = 4, kLastTileReplicates = 6, kLastTiles = 8 }; }

enum ShardingType : uint8_t { kReplicated = 0, kTiled = 3, kUnreduced = 6 };

/// A repeated field of integers may be packed or not.
template <class List>
void read_numbers(pbf_reader& in, List& list) {
  if (in.wire_type() == pbf_wire_type::varint) return list.push_back(in.get_int64());
  if (in.wire_type() != pbf_wire_type::length_delimited) return in.skip();
  for (const int64_t number : in.get_packed_int64()) list.push_back(number);
}

void read_assignment(pbf_reader in, std::vector<Dims>& by_partition) {
  while (in.next(assignment::kPartition, pbf_wire_type::length_delimited)) {
    Dims& ids = by_partition.emplace_back();
    for (pbf_reader partition = in.get_message(); partition.next(assignment::kReplicaIds);)
      read_numbers(partition, ids);
  }
}

}  // namespace

CompileOptions read_compile_options(std::string_view bytes) {
  CompileOptions read;
  std::vector<Dims> by_partition;
  try {
    for (pbf_reader outer(bytes.data(), bytes.size());
         outer.next(options::kBuildOptions, pbf_wire_type::length_delimited);) {
      for (pbf_reader in = outer.get_message(); in.next();) {
        if ((in.tag() == build::kReplicas || in.tag() == build::kPartitions) &&
            in.wire_type() == pbf_wire_type::varint) {
          int64_t& count = in.tag() == build::kReplicas ? read.devices.replicas : read.devices.partitions;
          count = std::clamp<int64_t>(in.get_int64(), 1, INT32_MAX);
        } else if (in.tag() == build::kAssignment && in.wire_type() == pbf_wire_type::length_delimited) {
          read_assignment(in.get_message(), by_partition);
        } else if (in.tag() == build::kFreeResults || in.tag() == build::kFreeParameters) {
          read_numbers(in, in.tag() == build::kFreeResults ? read.freedom.results : read.freedom.parameters);
        } else {
          in.skip();
        }
      }
    }
  } catch (const protozero::exception&) {
    fail("the compile options are not a valid CompileOptionsProto");
  }
  if (by_partition.empty()) return read;
  const auto [replicas, partitions] = read.devices;
  require(length(by_partition) == partitions &&
              std::ranges::all_of(by_partition, [&](const Dims& ids) { return length(ids) == replicas; }),
          "the device assignment is not one of {} replicas and {} partitions", replicas, partitions);
  for (int64_t device = 0; device < read.devices.total(); ++device)
    read.assignment.push_back(by_partition[device % partitions][device / partitions]);
  return read;
}

std::string write_assignment(ir::DeviceCount devices, const Dims& ids) {
  std::string bytes;
  pbf_writer out(bytes);
  out.add_int64(assignment::kReplicas, devices.replicas);
  out.add_int64(assignment::kPartitions, devices.partitions);
  for (int64_t partition = 0; partition < devices.partitions; ++partition) {
    pbf_writer column(out, assignment::kPartition);
    for (int64_t replica = 0; replica < devices.replicas; ++replica)
      column.add_int64(assignment::kReplicaIds, ids[replica * devices.partitions + partition]);
  }
  return bytes;
}

std::string write_sharding(const partition::Distribution& distribution, int64_t partitions) {
  const ir::Digits& unreduced = distribution.sharding.unreduced;
  Dims tiles;
  ir::Digits all;
  for (const ir::Digits& digits : distribution.sharding.axes) {
    tiles.push_back(ir::pieces(digits));
    append(all, digits);
  }
  std::string bytes;
  pbf_writer out(bytes);
  const int64_t copies = partitions / ir::pieces(all) / ir::pieces(unreduced);
  if (copies == partitions || ir::pieces(unreduced) == partitions) {
    out.add_enum(sharding::kType, copies == partitions ? kReplicated : kUnreduced);
    return bytes;
  }
  out.add_enum(sharding::kType, kTiled);
  if (copies > 1) {
    tiles.push_back(copies);
    unreduced.empty() ? out.add_bool(sharding::kLastTileReplicates, true)
                      : out.add_enum(sharding::kLastTiles, kReplicated);
  }
  if (!unreduced.empty()) {
    tiles.push_back(ir::pieces(unreduced));
    out.add_enum(sharding::kLastTiles, kUnreduced);
  }
  Dims devices = sequence(0, partitions);
  std::ranges::sort(devices, {}, [&](int64_t device) {
    return std::array{ir::piece_of(all, device), ir::holder_of(unreduced, 0, device), device};
  });
  if (!distribution.devices.empty()) devices = pick(distribution.devices, devices);
  out.add_packed_int64(sharding::kTiles, tiles.begin(), tiles.end());
  out.add_packed_int64(sharding::kDevices, devices.begin(), devices.end());
  return bytes;
}

}  // namespace hotforge::pjrt
