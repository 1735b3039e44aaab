#pragma once

#include "import/module.h"

namespace hotforge::import {

/// Reads MLIR text, in the generic or the pretty syntax. An error gives `file_name`, the line and the column.
Module read_text(std::string_view text, std::string_view file_name);

}  // namespace hotforge::import
