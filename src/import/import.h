#pragma once

#include <functional>
#include <string_view>

#include "ir/sharding.h"

namespace hotforge::import {

/// The newest StableHLO whose bytecode the reader knows in full.
constexpr std::array<int64_t, 3> kStablehloVersion = {1, 27, 4};

/// Calls are inlined, and a program may not grow past this many ops.
constexpr int64_t kMaxOps = 20'000'000;

/// An input as the program declares it. A size that it leaves open is negative, and may have a name such as "batch".
struct DeclaredInput {
  ir::Type type;
  std::vector<std::string> size_names;
};

/// Gives every input its type. It is called only if some size is open.
using ChooseTypes = std::function<std::vector<ir::Type>(const std::vector<DeclaredInput>&)>;

/// Reads StableHLO: bytecode, text, or a serialized `jax.export`. Tuples are flattened, and a token becomes an empty
/// array of booleans.
ir::Program read_program(std::string_view bytes, std::string_view file_name = "<program>",
                         const ChooseTypes& choose = {});

/// The same for any number of devices. Without `devices`, the module's own attributes say how many there are.
ir::ShardedProgram read_sharded_program(std::string_view bytes, std::string_view file_name,
                                        std::optional<ir::DeviceCount> devices, const ChooseTypes& choose = {});

}  // namespace hotforge::import
