#pragma once

#include "import/operations.h"

namespace hotforge::import {

/// Some ops take sizes as operands, as those of an export with symbolic shapes do. Once the program's inputs have their
/// shapes, these operands are known, and the op becomes its static form. Returns nothing for any other op.
std::optional<ir::Values> translate_dynamic(Site& site);

}  // namespace hotforge::import
