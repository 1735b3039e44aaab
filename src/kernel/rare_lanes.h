#pragma once

#include <cstdint>

namespace hotforge::kernel {

/// What native code calls for the arguments that its math functions leave out, such as huge angles. `lanes` holds the
/// results, then the first arguments, then the second.
void patch_rare_lanes(int32_t op, int32_t element_bytes, void* lanes, int32_t count);

}  // namespace hotforge::kernel
