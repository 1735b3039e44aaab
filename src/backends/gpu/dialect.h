#pragma once

#include <string>

#include "kernel/work.h"
#include "support/device.h"

namespace hotforge::gpu {

/// All that differs between CUDA C++, OpenCL C and Metal. Other source is written in terms of the prelude: the types
/// i8 to f64, bit casts such as as_f32, and the macros DEVICE, GLOBAL, SHARED, BARRIER, POPCOUNT and CLZ.
/// With HAS_EXTREMES_F32 it has max_f32 and min_f32 too.
struct Dialect {
  std::string_view prelude;
  /// Empty if the language has no f64.
  std::string_view f64_prelude;
  /// Takes {name}, {threads}, {blocks} to fit on one processor, and {parameters}.
  /// It opens the function, and defines `tid` and `bid`.
  std::string_view entry;
  /// Takes the pointer's number.
  std::string_view parameter;
  /// Takes the number of 16-byte words, and declares `words`.
  std::string_view shared_declaration;
  std::string_view extension;
  int64_t max_parameters;
  /// Threads that can exchange registers by SHUFFLE_DOWN, or 1.
  int64_t warp;
};

const Dialect& dialect_of(DeviceKind device);

/// What source is written for.
struct Target : Dialect {
  Target(DeviceKind kind, GpuLimits offered) : Dialect(dialect_of(kind)), device(kind), limits(offered) {}

  DeviceKind device;
  GpuLimits limits;
};

}  // namespace hotforge::gpu
