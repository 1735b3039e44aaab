#pragma once

#include "library/library.h"

/// The routines that need a host program or other devices, and so are never part of a compiled library.
namespace hotforge::library {

/// It hands its work to the call's kernel::Peers, whose errors name `location`.
RoutinePointer make_exchange(const kernel::Exchange& exchange, Location location);
RoutinePointer make_foreign_call(const kernel::ForeignCall& call);

/// For any work at all that runs on the host.
inline RoutinePointer bind_any(const kernel::Work& work, Isa isa, Location location) {
  if (const auto* exchange = std::get_if<kernel::Exchange>(&work)) return make_exchange(*exchange, location);
  if (const auto* call = std::get_if<kernel::ForeignCall>(&work)) return make_foreign_call(*call);
  return bind(work, isa);
}

}  // namespace hotforge::library
