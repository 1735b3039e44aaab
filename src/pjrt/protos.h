#pragma once

#include "partition/partition.h"

/// The few of XLA's protocol buffers that PJRT passes as bytes.
namespace hotforge::pjrt {

/// What matters of a CompileOptionsProto.
struct CompileOptions {
  ir::DeviceCount devices;
  /// The id of each of the program's devices. Empty if the caller leaves that open.
  Dims assignment;
  partition::Freedom freedom{{}, {}};
};

CompileOptions read_compile_options(std::string_view bytes);

/// A DeviceAssignmentProto.
std::string write_assignment(ir::DeviceCount devices, const Dims& assignment);

/// An OpSharding.
std::string write_sharding(const partition::Distribution& distribution, int64_t partitions);

}  // namespace hotforge::pjrt
