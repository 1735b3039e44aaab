#pragma once

#include "exec/program.h"
#include "runtime/code.h"

namespace hotforge::runtime {

/// The host's code for the work of a step. An error names the step's source.
std::unique_ptr<kernel::Routine> bind_routine(const kernel::Step& step, Isa isa);

/// Binds a plan to the JIT's code, which starts in the interpreter and is shared between programs.
exec::Program link(const kernel::Plan& plan, const Options& options);

/// For a task of such a program. Null if it is neither a kernel nor a compiled loop.
inline Code* code_of(const exec::Task& task) { return static_cast<Code*>(task.any_code()); }

}  // namespace hotforge::runtime
