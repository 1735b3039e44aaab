#pragma once

#include "runtime/dump.h"
#include "runtime/executable.h"

namespace hotforge::runtime {

std::unique_ptr<passes::OptimizationPass> make_gpu_pass(DeviceKind device);

std::shared_ptr<const GpuProgram> make_gpu_program(const kernel::Plan& plan, const Options& options, Dump& dump);

void run_on_gpu(const GpuProgram& program, std::span<const Argument> arguments, std::span<Allocation> results,
                kernel::HostChannels* host, Residence residence);

}  // namespace hotforge::runtime
