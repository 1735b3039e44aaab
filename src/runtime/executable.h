#pragma once

#include <span>

#include "exec/program.h"
#include "runtime/code.h"

namespace hotforge::runtime {

/// An argument of a call. With `donor` set, the call may overwrite that memory and take it over.
struct Argument {
  const void* data = nullptr;
  Allocation* donor = nullptr;
  bool on_device = false;
};

/// Where a program that runs on a GPU leaves its results.
enum class Residence : uint8_t { Host, Device };

class GpuProgram;
class Dump;

/// A compiled program. Any number of threads may run it at once.
class Executable {
 public:
  /// Optimises and schedules. In the native tier it also compiles.
  Executable(ir::Program program, const Options& options);
  /// The plan of another, in another tier or with a change.
  Executable(std::shared_ptr<const Executable> planned, Tier tier,
             const std::function<void(ir::Graph&, kernel::Plan&)>& change = {});
  ~Executable();
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  /// The arguments must have the parameters' types.
  void run(std::span<const Argument> arguments, std::span<Allocation> results, kernel::HostChannels* host = nullptr,
           Residence residence = Residence::Host) const;

  /// Compiles whatever is still interpreted, on this thread. Calls in progress switch over as they go.
  void make_native() const;

  const std::string& name() const { return name_; }
  /// No other in the process has had this number.
  int64_t serial() const { return serial_; }
  const Options& options() const { return options_; }
  /// Null on a GPU.
  const exec::Program* program() const { return program_ ? &*program_ : nullptr; }
  /// Whether a call may last long enough to be worth watching for Ctrl-C, which takes a few system calls.
  bool may_take_long() const { return may_take_long_; }
  const ir::Graph& graph() const { return graph_; }  ///< As optimised.
  const kernel::Plan& plan() const { return plan_; }
  /// Null on the CPU.
  const GpuProgram* gpu() const { return gpu_.get(); }
  int64_t native_bytes() const;
  /// Roughly the memory that this holds.
  int64_t bytes() const { return bytes_; }

 private:
  friend class Relinker;

  void prepare(Dump& dump);
  void dispatch(std::span<const Argument> arguments, std::span<Allocation> results, kernel::HostChannels* host,
                Residence residence) const;

  Options options_;
  std::string name_;
  int64_t serial_ = 0;
  std::string dump_folder_;
  std::shared_ptr<const Executable> planned_;  ///< Whose graph the steps' origins point into, if not this one's.
  ir::Graph graph_;
  kernel::Plan plan_;
  std::optional<exec::Program> program_;
  std::shared_ptr<const GpuProgram> gpu_;
  bool may_take_long_ = false;
  bool fills_cores_ = false;
  int64_t bytes_ = 0;
  mutable std::atomic<bool> has_run_{false};
  mutable std::atomic<bool> has_dumped_{false};
};

/// Constants are folded by the interpreter, so they get the bits that a run would give them.
passes::Evaluator constant_evaluator(Isa isa);

/// Null for the CPU. Throws if the device cannot be opened.
DeviceMemory* device_memory(DeviceKind device);

}  // namespace hotforge::runtime
