#pragma once

#include "backends/gpu/dialect.h"
#include "backends/gpu/function.h"
#include "kernel/kernel.h"

namespace hotforge::gpu {

/// Where a kernel finds one of its buffers.
enum class Home : uint8_t {
  Global,
  Aligned,   ///< Global, at a multiple of 16 bytes.
  Tile,      ///< In shared memory. A second parameter gives the number of the first byte that is there.
  Register,  ///< The result of the product that the kernel is the epilogue of.
};

/// Each point of the range goes to one thread; or, if the kernel has a vector loop, to a team with a thread for each
/// lane. A block has `threads`.
Body emit_kernel(const kernel::Kernel& kernel, const std::vector<Home>& homes, int64_t threads, const Target& target);

/// The kernel at one point, called as `name(buffers..., point, values...)`. The `count` values are the consecutive
/// elements that it loads from the Register buffer, which has no parameter.
FunctionPointer emit_epilogue(const kernel::Kernel& kernel, const std::vector<Home>& homes, ir::DType type,
                              int64_t count, const Target& target);

/// A kernel from one element of each buffer to one of the last, as a function that takes and returns those elements.
FunctionPointer emit_scalar_function(const kernel::Kernel& kernel, const Target& target);

/// The threads in a team.
int64_t team_size(const kernel::Kernel& kernel);

}  // namespace hotforge::gpu
