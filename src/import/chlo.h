#pragma once

#include "import/operations.h"

namespace hotforge::import {

/// Builds any op of CHLO that JAX writes from primitives. Only text has these: in bytecode, jaxlib has expanded them.
ir::Values decompose_chlo(Site& site);

}  // namespace hotforge::import
