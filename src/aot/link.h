#pragma once

#include <string>

namespace hotforge::aot {

/// The bytes of a library of this object file and the standalone runtime. It runs the system's `cc`, or for a static
/// one `ar`.
std::string link(const std::string& object, bool is_static);

/// The runtime, as an object file.
std::string_view runtime_object();

}  // namespace hotforge::aot
