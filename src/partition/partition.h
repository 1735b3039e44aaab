#pragma once

#include "ir/sharding.h"

/// Turns a program on whole arrays into one that every device runs on its own shards.
namespace hotforge::partition {

/// For each parameter and each result, or once for all: whether the partitioner may choose its sharding where the
/// program gives none. If not, it is replicated.
struct Freedom {
  std::vector<bool> parameters = {true};
  std::vector<bool> results = {true};
};

/// Where the shards of a parameter or a result are.
struct Distribution {
  ir::Sharding sharding;
  Dims devices;  ///< The partition at each position of the mesh. Empty if they are in order.
};

struct Partitioned {
  ir::Program program;
  ir::DeviceCount devices;
  /// Both are empty with one partition.
  std::vector<Distribution> parameters;
  std::vector<Distribution> results;
};

/// Reads StableHLO and partitions it. Without `devices`, the module's own attributes say how many there are.
Partitioned read_program(std::string_view bytes, std::string_view file_name = "<program>",
                         std::optional<ir::DeviceCount> devices = {}, const Freedom& freedom = {});

}  // namespace hotforge::partition
