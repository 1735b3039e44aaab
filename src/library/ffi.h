#pragma once

#include <functional>
#include <string_view>

#include "library/ffi_abi.h"
#include "library/library.h"

namespace hotforge::library::ffi {

/// Makes a target known to the programs compiled from now on.
void register_target(std::string_view name, const Handlers& handlers);

/// Registers a type that targets keep their state in. An `id` of 0 is replaced by a new one.
void register_type(int64_t& id, const TypeInfo* info);

/// Binds a target that is a routine itself to the types of its operands and results.
using RoutineFactory = std::function<RoutinePointer(const std::vector<ir::Type>&, const std::vector<ir::Type>&)>;
void register_routine(std::string_view name, RoutineFactory factory);

}  // namespace hotforge::library::ffi
