#pragma once

#include "library/library.h"

namespace hotforge::library {

/// The product that `jax.experimental.sparse` calls for a real CSR matrix. Returns null for any other call.
RoutinePointer make_sparse_product(const kernel::ForeignCall& call);

}  // namespace hotforge::library
