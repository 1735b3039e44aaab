#pragma once

#include "import/import.h"

namespace hotforge::import {

/// What `jax.export`'s `serialize()` writes: a module, and how the exported function calls it.
struct JaxExport {
  std::string_view module;
  std::vector<DeclaredInput> inputs;
  /// The inputs that the module takes. It leaves out those that it does not read.
  Dims kept_inputs;
  /// A module for several platforms takes the number of one before its inputs.
  std::optional<int64_t> platform;
};

bool is_jax_export(std::string_view bytes);
JaxExport read_jax_export(std::string_view bytes);

}  // namespace hotforge::import
