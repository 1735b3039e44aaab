#pragma once

#include "support/cpu.h"
#include "support/device.h"

namespace hotforge {

/// What one GPU offers. Every GPU offers the defaults, and they serve for source that is printed without one.
struct GpuLimits {
  int64_t threads = 256;            ///< In a block.
  int64_t shared_bytes = 32 << 10;  ///< Of a block.
  int architecture = 0;             ///< CUDA's, as in 90 for sm_90.

  /// And the asynchronous copies that feed them. Every GPU that has them offers this much shared memory.
  bool has_matrix_units() const { return architecture >= 80 && shared_bytes >= 96 << 10; }
};

/// The machine that a program is planned for. The ISA may not change the bits of a result.
struct Target {
  DeviceKind device = DeviceKind::Cpu;
  Isa isa = Isa::Portable;  ///< Of the host, which also runs the steps that a GPU cannot.
  GpuLimits limits;
  /// Whether products of narrow types, and attention, go to the GPU's matrix units.
  bool matrix_units = false;

  bool is_gpu() const { return device != DeviceKind::Cpu; }
};

}  // namespace hotforge
