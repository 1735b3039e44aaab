#pragma once

#include <cstdint>

#include "ir/op.h"

namespace hotforge::kernel {

/// Replaces the results for the arguments that a math function leaves out, such as huge angles. For float and double.
template <class T>
void patch_rare_results(ir::Op op, T* results, const T* x, const T* y, int64_t count);

/// For native code, which leaves all its lanes to this. `lanes` has room for the results, and then holds the first
/// arguments and the second.
void patch_rare_lanes(int32_t op, int32_t element_bytes, void* lanes, int32_t count);

/// Whether any thread has patched a result since this was last asked.
bool take_rare_mark();

}  // namespace hotforge::kernel
