#pragma once

#include "library/library.h"

namespace hotforge::library {

/// One of the `lapack_*_ffi` targets that JAX's programs call, on the system's LAPACK. For processes in which jaxlib
/// has not registered its own. Returns null for any other target.
RoutinePointer make_lapack_call(const ir::CallTarget& target, const std::vector<ir::Type>& operands,
                                const std::vector<ir::Type>& results);

}  // namespace hotforge::library
