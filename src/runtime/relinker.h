#pragma once

#include "backends/gpu/commands.h"
#include "runtime/executable.h"

namespace hotforge::runtime {

/// What the runtime starts as one: a step on the CPU, or a command on a GPU.
struct Launchable {
  const kernel::Step* step = nullptr;
  const gpu::Command* command = nullptr;
};

/// On a CPU, `blocks` pieces of `threads` iterations.
struct Geometry {
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
};

/// An array that a launchable reads or writes.
struct Port {
  kernel::StorageId storage;
  int64_t offset;
  ir::Type type;
};

/// Makes a copy of an executable with code and launches that the user has given. They are never shared or cached on
/// disk under the names of the generated ones. Launchables are those of the original.
class Relinker {
 public:
  explicit Relinker(const std::shared_ptr<const Executable>& original);
  /// A program of that one launchable.
  Relinker(const std::shared_ptr<const Executable>& original, Launchable only, const std::vector<Port>& inputs,
           const std::vector<Port>& outputs);

  /// Assembly in the native tier, kernel IR in the interpreter, or a GPU's source file.
  void set_code(Launchable where, const std::string& code);
  void set_geometry(Launchable where, Geometry geometry);

  /// Has a GPU's driver compile it.
  std::shared_ptr<const Executable> finish();

 private:
  void pair_steps(const kernel::Step& old, kernel::Step& copy);
  void pair_commands(const gpu::Commands& old, gpu::Commands& copies);
  exec::Task& task_of(Launchable where) const;
  void set_source(gpu::Command& command, std::string source) const;

  std::shared_ptr<Executable> copy_;
  gpu::Program gpu_;
  std::unordered_map<const kernel::Step*, kernel::Step*> steps_;
  std::unordered_map<const gpu::Command*, gpu::Command*> commands_;
};

}  // namespace hotforge::runtime
