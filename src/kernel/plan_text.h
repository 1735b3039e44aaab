#pragma once

#include "kernel/plan.h"
#include "support/function_ref.h"

/// Plans as text. An access such as `&t5+64[1024]/8` has `&` if it writes and `&&` if it also reads; then the kind and
/// number of its storage (temporary, scratch, parameter, output or constant), its offset, its bytes and its parts.
namespace hotforge::kernel {

struct PlanDetail {
  /// Without their bodies, kernels can be read back only to stand for native code that exists elsewhere.
  bool kernel_bodies = true;
  /// Larger constants are left out.
  int64_t constant_bytes = 64;
};

std::string print(const Plan& plan, PlanDetail detail = {});

/// Only the steps and what they touch: it stays the same for as long as the same ops are fused.
std::string outline(const Plan& plan);

/// Reads what `print` wrote, which is all but the steps' origins and locations. `constant` gives the bytes that were
/// left out, by storage. An error names the line. The text is trusted to describe work that fits its buffers.
Plan parse_plan(std::string_view text,
                FunctionRef<std::shared_ptr<const ir::Literal>(StorageId, int64_t bytes)> constant);

}  // namespace hotforge::kernel
