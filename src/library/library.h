#pragma once

#include <memory>

#include "kernel/routine.h"
#include "kernel/work.h"

/// The CPU's code for each kernel::Work. Each routine gives the same bits for every ISA and thread count.
namespace hotforge::library {

using RoutinePointer = std::unique_ptr<kernel::Routine>;

RoutinePointer make_routine(const kernel::TiledProduct& product, Isa isa);
RoutinePointer make_routine(const kernel::Packing& packing, Isa isa);
RoutinePointer make_routine(const kernel::TiledTranspose& transpose, Isa isa);
RoutinePointer make_routine(const kernel::Margins& margins, Isa isa);
RoutinePointer make_routine(const kernel::RunningFold& scan, Isa isa);
RoutinePointer make_routine(const kernel::Sort& sort, Isa isa);
RoutinePointer make_routine(const kernel::Substitution& solve, Isa isa);
RoutinePointer make_routine(const kernel::Cholesky& cholesky, Isa isa);
RoutinePointer make_routine(const kernel::Lu& lu, Isa isa);
RoutinePointer make_routine(const kernel::Fourier& fourier, Isa isa);

/// For any work that is not foreign.
RoutinePointer bind(const kernel::Work& work, Isa isa);

}  // namespace hotforge::library
