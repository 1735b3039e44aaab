#pragma once

#include "library/library.h"

/// Batches of small real matrices, with one matrix in each lane of a vector. These give null for any other work.
namespace hotforge::library {

RoutinePointer make_routine_in_lanes(const kernel::Cholesky& cholesky, Isa isa);
RoutinePointer make_routine_in_lanes(const kernel::Lu& lu, Isa isa);
RoutinePointer make_routine_in_lanes(const kernel::Substitution& solve, Isa isa);

}  // namespace hotforge::library
