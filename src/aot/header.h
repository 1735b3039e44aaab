#pragma once

#include "aot/library.h"

namespace hotforge::aot {

struct Interface {
  std::string name;
  Isa isa;
  int64_t workspace_bytes;
  std::vector<ir::Type> inputs;
  std::vector<ir::Type> outputs;
  Names names;
};

/// For C99 and for C++.
std::string header_text(const Interface& interface);

}  // namespace hotforge::aot
