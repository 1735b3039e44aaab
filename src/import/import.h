#pragma once

#include <string_view>

#include "ir/sharding.h"

namespace hotforge::import {

/// The newest StableHLO whose bytecode the reader knows in full.
constexpr std::array<int64_t, 3> kStablehloVersion = {1, 27, 4};

/// Calls are inlined, and a program may not grow past this many ops.
constexpr int64_t kMaxOps = 20'000'000;

/// Reads StableHLO, as bytecode or text. Tuples are flattened, and a token becomes an empty array of booleans.
ir::Program read_program(std::string_view bytes, std::string_view file_name = "<program>");

/// The same for any number of devices. Without `devices`, the module's own attributes say how many there are.
ir::ShardedProgram read_sharded_program(std::string_view bytes, std::string_view file_name,
                                        std::optional<ir::DeviceCount> devices);

}  // namespace hotforge::import
