#pragma once

#include "backends/gpu/commands.h"

namespace hotforge::gpu {

/// The code of a step that is not control flow, with the memory to call it on.
struct Piece {
  Body body;
  std::vector<Address> buffers;
};

/// For a Kernel, a Copy, a Group or a device routine, in a block of `threads`.
Piece make_piece(const kernel::Plan& plan, const kernel::Step& step, int64_t threads, const Target& target);

/// The fewest threads that a block may have to run the step at full speed.
int64_t threads_wanted(const kernel::Step& step);

}  // namespace hotforge::gpu
