#pragma once

#include "backends/gpu/function.h"

/// The instructions of sm_80 and later that CUDA C++ has no words for. Each is wrapped in a function.
namespace hotforge::gpu::ptx {

/// `(to, from, inside)` starts a copy of 4, 8 or 16 bytes to shared memory. It writes zeros unless `inside`.
FunctionPointer start_copy(int64_t bytes);
/// `()` closes a group of copies.
FunctionPointer close_copies();
/// `()` returns when at most this many of the thread's latest groups are under way.
FunctionPointer await_copies(int64_t pending);

/// `(u32* fragments, row)` loads four 8 by 8 matrices of 16-bit words. Lane l points at row l % 8 of matrix l / 8.
FunctionPointer load_matrices(bool transposed);

/// `(upper, lower, u32* a, u32* b)` adds to a 16 by 8 tile over 32 bytes of depth. `upper` and `lower` point at the
/// lane's two sums in each half of the rows, and the fragments of b are b[0] and b[2]. Operands of f32 are TF32.
FunctionPointer multiply_add(ir::DType lhs, ir::DType rhs);

/// `(u32)` rounds the bits of an f32 to TF32.
FunctionPointer round_to_tf32();
/// `(low, high)` rounds two f32 to f16 or bf16, and joins them in a u32.
FunctionPointer pack(ir::DType dtype);
/// `(x)` is 2 to the x, within 2 ulp.
FunctionPointer exp2();

}  // namespace hotforge::gpu::ptx
