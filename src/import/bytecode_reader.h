#pragma once

#include "import/module.h"

namespace hotforge::import {

bool is_bytecode(std::string_view bytes);

/// Reads a StableHLO portable artifact: MLIR bytecode in the `vhlo` dialect.
Module read_bytecode(std::string_view bytes);

}  // namespace hotforge::import
