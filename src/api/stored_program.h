#pragma once

#include "api/access.h"

namespace hotforge::api {

/// What `CompiledXla::serialize` keeps. docs/cpp.md has the format.
struct StoredProgram {
  std::string platform;
  int device_id = 0;
  Signature signature;
  std::string_view executable;  ///< As the plugin serialized it.
};

std::string to_bytes(const StoredProgram& program);
/// The result points into `bytes`.
StoredProgram stored_program(std::string_view bytes);

}  // namespace hotforge::api
