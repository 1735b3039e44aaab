#pragma once

#include "aot/library.h"

namespace hotforge::aot {

struct ProgramInterface {
  Dims sizes;
  int64_t workspace_bytes = 0;
  std::vector<ir::Type> inputs;
  std::vector<ir::Type> outputs;
};

struct Interface {
  std::string name;
  Isa isa;
  Names names;
  /// Empty if there is one program.
  std::vector<std::string> size_names;
  std::vector<ProgramInterface> programs;
};

/// For C99 and for C++.
std::string header_text(const Interface& interface);

}  // namespace hotforge::aot
