#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ir/graph.h"
#include "kernel/kernel.h"
#include "kernel/work.h"

namespace hotforge::kernel {

using StorageId = int32_t;
constexpr StorageId kNoStorage = -1;

/// One block of memory that a plan uses.
struct Storage {
  enum class Kind : uint8_t {
    Unused,
    Temporary,  ///< At `offset` in the call's arena.
    Scratch,    ///< Exists only a tile at a time, at `offset` in the scratch memory of its Group's thread.
    Parameter,  ///< Number `index`. It is written only if the caller donated it.
    Output,     ///< Allocated for each call.
    Constant,
  };
  Kind kind = Kind::Temporary;
  int64_t bytes = 0;
  int64_t offset = 0;
  int32_t index = 0;
  bool written = false;
  std::shared_ptr<const ir::Literal> literal;
};

/// A step's use of part of a storage.
struct Access {
  StorageId storage = kNoStorage;
  int64_t offset = 0;
  int64_t bytes = 0;
  bool reads = false;
  bool writes = false;
  /// Cut the step's extent and these bytes into this many equal parts: each part touches only its own bytes.
  int64_t parts = 1;
};

/// Why a node was not fused into its users.
enum class Stop : uint8_t {
  None,
  Result,
  ReadFromMemory,
  Routine,
  Reduction,
  Reused,
  Concatenation,
  InPlace,
  Target,
  Overwritten,
  Complex,
  TooDeep,
  Barrier,
  Disabled,
  Refused,
};

/// Where in the optimised graph a step comes from. It is only ever shown.
struct Origin {
  const ir::Graph* graph = nullptr;  ///< The graph or region that was scheduled.
  SmallVector<std::pair<ir::Value, Stop>, 1> roots;
  ir::Values buffers;  ///< The value behind each access of a kernel, or each operand of a routine.
};

struct Step;
using Steps = std::vector<Step>;

struct Step {
  enum class Kind : uint8_t {
    Kernel,
    Routine,
    Copy,   ///< To access 0 from access 1.
    Swap,   ///< Exchanges the memory of two storages. The enclosing While puts it back when it ends.
    While,  ///< Runs block 0, and while access 0 then holds true, block 1 and again.
    Case,   ///< Runs the block that access 0 numbers, or the last.
    Group,  ///< Runs block 0 tile by tile: `extent` cuts every step in it into as many parts, and `grain` make a tile.
  };
  Kind kind = Kind::Kernel;
  SmallVector<Access, 3> accesses;
  std::shared_ptr<const kernel::Kernel> kernel;
  std::shared_ptr<const Work> work;  ///< Of a Routine.
  std::vector<Steps> blocks;
  int64_t extent = 1;
  int64_t grain = 1;
  double cost = 0;
  int64_t scratch_bytes = 0;
  /// Of a While, if known. On a GPU the host then need not wait for each test.
  std::optional<int64_t> trips;
  /// A While whose body has steps that are worth running side by side. It is never compiled as one function.
  bool has_sections = false;
  /// How many optimization barriers its block has before it. Only steps with the same count may run interleaved.
  int32_t barriers_before = 0;
  /// Of the last graph node that it computes.
  ir::Op op = ir::Op::Parameter;
  Location location;
  Origin origin;
};

/// All that a call does, as plain data. It holds no code, and nothing that belongs to one process.
struct Plan {
  Target target;
  std::vector<Storage> storages;
  Steps steps;
  std::vector<StorageId> results;  ///< Each is an Output, or a donated Parameter, and no two are the same.
  int64_t arena_bytes = 0;
};

/// A step that costs less than this is not worth waking another thread for.
constexpr double kParallelCost = 16'000;

/// Calls `visit` with each step, and then with those inside it.
template <class StepList, class Visit>
void for_each_step(StepList& steps, const Visit& visit) {
  for (auto& step : steps) {
    visit(step);
    for (auto& block : step.blocks) for_each_step(block, visit);
  }
}

/// The same in listings, traces, `perf` and `explain`. For a kernel, its last op and the start of its digest.
std::string step_name(const Step& step);
std::string code_name(ir::Op op, Digest digest);

}  // namespace hotforge::kernel
