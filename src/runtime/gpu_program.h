#pragma once

#include <list>

#include "backends/gpu/commands.h"
#include "runtime/executable.h"
#include "runtime/gpu_kernels.h"

namespace hotforge::runtime {

/// Those of the first device of its kind. Source can be printed without one: CUDA's is then for the least of the GPUs
/// that have matrix units.
GpuLimits gpu_limits(DeviceKind device);

/// A plan's commands for a GPU. No driver is needed until it is loaded or run.
class GpuProgram {
 public:
  /// The executable must have its plan, and outlive this.
  GpuProgram(const Executable& executable, gpu::Program program);

  const gpu::Program& program() const { return program_; }
  const gpu::Commands& commands() const { return program_.commands; }
  /// All the kernels, as one complete file.
  std::string source() const;

  /// Compiles the kernels and copies the constants to the device, once.
  void load() const;

  /// Returns when the work is queued, unless the results go to the host.
  void run(std::span<const Argument> arguments, std::span<Allocation> results, kernel::HostChannels* host,
           Residence residence) const;

 private:
  class Call;
  using HostRoutines = std::unordered_map<const kernel::Step*, std::unique_ptr<kernel::Routine>>;

  /// The recordings of a list of commands that needs nothing from the host. They hold addresses, so each is for the
  /// calls whose memory has one digest. The most recent is first, and is null until its second use.
  struct Recordings {
    int64_t launches = 0;
    std::mutex mutex;
    std::list<std::pair<Digest, std::shared_ptr<drivers::Recording>>> by_memory;
  };

  struct Handle {
    drivers::KernelHandle kernel;
    std::optional<int64_t> sizes_at;  ///< In `Loaded::sizes`, if it takes them.
  };

  struct Loaded {
    drivers::Driver* driver = nullptr;
    LoadedKernels kernels;
    std::unordered_map<const gpu::Command*, Handle> handles;
    Allocation sizes;
    /// Those that the BLAS does, which have no handle.
    std::unordered_map<const gpu::Command*, const drivers::BlasProduct*> products;
    std::unordered_map<const gpu::Commands*, Recordings> recordings;
    Allocation small_constants;
    std::vector<std::shared_ptr<const Allocation>> large_constants;
    std::vector<std::byte*> constant_addresses;  ///< By storage.
  };

  /// Returns the number of launches, or nothing if the host has a part in them.
  static std::optional<int64_t> find_recordable(const gpu::Commands& commands, Loaded& loaded);

  std::unique_ptr<Loaded> make_loaded(bool may_share) const;
  void load_launches(Loaded& loaded, bool may_share) const;
  void load_constants(Loaded& loaded) const;
  /// Counts a call.
  Loaded& loaded_for_call() const;

  const Executable& executable_;
  gpu::Program program_;
  HostRoutines host_routines_;
  mutable std::mutex load_mutex_;
  mutable std::unique_ptr<Loaded> loaded_;
  /// With kernels for its own sizes, once it has run often on those for many. Other calls may still use `loaded_`.
  mutable std::unique_ptr<Loaded> specialised_;
  mutable int64_t calls_ = 0;
};

}  // namespace hotforge::runtime
