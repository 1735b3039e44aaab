#pragma once

#include "import/operations.h"

namespace hotforge::import {

/// The functions of CHLO that JAX leaves in the text of a lowered program. They are gone from what it exports, or sends
/// to a plugin.
std::optional<ir::Value> decompose_chlo(Site& site);

}  // namespace hotforge::import
