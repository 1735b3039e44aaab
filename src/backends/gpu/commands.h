#pragma once

#include "backends/gpu/dialect.h"
#include "backends/gpu/function.h"
#include "kernel/plan.h"
#include "support/function_ref.h"

/// From a plan to what the host asks of a GPU.
namespace hotforge::gpu {

struct Address {
  kernel::StorageId storage;
  int64_t offset;
  auto operator<=>(const Address&) const = default;
};

struct Launch {
  FunctionPointer kernel;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  std::vector<Address> arguments;
};

struct Command;
using Commands = std::vector<Command>;

struct Command {
  enum class Kind : uint8_t {
    Launch,
    Copy,
    Host,   ///< A routine that has no GPU code. Its buffers travel to the host and back.
    While,  ///< The host drives these two, with a list in `blocks` for each block of the step.
    Case,
  };
  Kind kind = Kind::Launch;
  /// Those that it carries out. Only a Launch can have several.
  std::vector<const kernel::Step*> steps;
  Launch launch;
  std::vector<Commands> blocks;
};

struct Program {
  Commands commands;
  /// Small constants lie in one block, as temporaries do in the arena. This has each one's place, by storage, and -1
  /// for the rest. Larger ones have memory of their own, which programs can share.
  std::vector<int64_t> constant_offsets;
  int64_t constant_bytes = 0;
};

/// With `merge`, independent steps share a launch side by side, and small ones run one after another in one block,
/// whole loops included. The program points into the plan.
Program make_program(const kernel::Plan& plan, const Target& target, bool merge);

/// Calls `visit` with each command, and then with those inside it.
template <class Visit>
void for_each_command(const Commands& commands, const Visit& visit) {
  for (const Command& command : commands) {
    visit(command);
    for (const Commands& block : command.blocks) for_each_command(block, visit);
  }
}

/// Each kernel once, in the order of first use.
std::vector<FunctionPointer> kernels_of(
    const Commands& commands, FunctionRef<bool(const Command&)> wanted = [](const Command&) { return true; });

/// A complete source file.
std::string source_of(std::span<const FunctionPointer> kernels, DeviceKind device);

}  // namespace hotforge::gpu
