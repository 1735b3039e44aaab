#pragma once

#include "import/operations.h"

namespace hotforge::import {

/// CHLO's product over groups of rows, as one dense product of a left operand that is masked once for each group.
ir::Value ragged_dot(Site& site);

}  // namespace hotforge::import
