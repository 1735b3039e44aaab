#pragma once

#include "backends/gpu/function.h"
#include "support/hash.h"

/// One kernel for many sizes. Kernels whose texts differ only in their Sizes have the same form.
namespace hotforge::gpu {

struct Form {
  Digest digest;
  std::vector<uint64_t> sizes;  ///< The bits of each Size, in the kernel and in all that it calls.
};

Form form_of(const Function& kernel);

/// The kernel with a new first parameter, from which it reads the sizes that are `varying`. It has 8 bytes for each
/// size of the form. The result is the same for all kernels that differ only in those.
FunctionPointer with_size_arguments(const Function& kernel, const std::vector<bool>& varying);

}  // namespace hotforge::gpu
