#pragma once

#include <string>
#include <string_view>

namespace hotforge::pjrt {

/// What a serialized executable holds: the portable program, so that it loads on any processor and in any later
/// release. docs/caching.md gives the format.
struct Serialized {
  std::string_view program;
  std::string_view compile_options;
};

std::string serialize(const Serialized& contents);

/// The result points into `bytes`. Throws if they are damaged or from a newer release.
Serialized deserialize(std::string_view bytes);

}  // namespace hotforge::pjrt
