#pragma once

#include <string_view>

#include "library/ffi_abi.h"

namespace hotforge::library::ffi {

/// Makes a target known to the programs compiled from now on.
void register_target(std::string_view name, const Handlers& handlers);

/// Registers a type that targets keep their state in. An `id` of 0 is replaced by a new one.
void register_type(int64_t& id, const TypeInfo* info);

}  // namespace hotforge::library::ffi
