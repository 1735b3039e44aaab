#include "runtime/gpu_program.h"

namespace hotforge::runtime {
namespace {

[[noreturn]] void refuse() { unsupported("this build runs only on the CPU"); }

}  // namespace

DeviceMemory* device_memory(DeviceKind device) {
  if (device != DeviceKind::Cpu) refuse();
  return nullptr;
}

std::unique_ptr<passes::OptimizationPass> make_gpu_pass(DeviceKind) { refuse(); }

std::shared_ptr<const GpuProgram> make_gpu_program(const kernel::Plan&, const Options&, Dump&) { refuse(); }

void run_on_gpu(const GpuProgram&, std::span<const Argument>, std::span<Allocation>, kernel::HostChannels*, Residence) {
  refuse();
}

}  // namespace hotforge::runtime
