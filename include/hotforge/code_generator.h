#pragma once

#include <array>

#include "hotforge/jit_compiler.h"

namespace hotforge {

namespace api {
struct GeneratedProgram;
struct ModuleData;
}  // namespace api

/// A graph that has been optimised, fused and lowered to kernel IR.
class HOTFORGE_API KernelModule {
 public:
  /// As optimised.
  Graph graph() const;
  /// The plan and the kernel IR.
  std::string to_string() const;

 private:
  friend struct api::Access;
  explicit KernelModule(std::shared_ptr<const api::ModuleData> data) : data_(std::move(data)) {}
  std::shared_ptr<const api::ModuleData> data_;
};

HOTFORGE_API KernelModule lower(const Graph& graph, const CompileOptions& options = {});

/// Part of one of a program's buffers. The graph's inputs are the first buffers.
struct KernelArgument {
  int buffer = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

/// On a CPU, grid[0] pieces of block[0] iterations each are shared out among the threads.
struct LaunchGeometry {
  std::array<int64_t, 3> grid{1, 1, 1};
  std::array<int64_t, 3> block{1, 1, 1};
  int64_t shared_bytes = 0;
};

enum class KernelKind : uint8_t {
  Generated,
  Library,  ///< Precompiled, such as a product of matrices or a custom op.
  Copy,
  Group,  ///< Takes a few rows at a time through all its inner kernels.
  Loop,
  Branch,
};

/// One step of a running program.
class CompiledKernel {
 public:
  int id = 0;
  std::string name;
  KernelKind kind = KernelKind::Generated;
  /// What it computes, in the optimised graph. Their locations lead back to the user's code.
  std::vector<Node> nodes;
  /// Assembly, the interpreter's kernel IR or GPU source. Empty where nothing is generated.
  std::string code;
  std::vector<KernelArgument> inputs;
  std::vector<KernelArgument> outputs;
  LaunchGeometry launch;
  std::vector<CompiledKernel> inner;  ///< Of a group, a loop or a branch.

 private:
  friend struct api::Access;
  std::shared_ptr<const api::GeneratedProgram> program_;
};

/// Each call returns a program's kernels in the order in which they run.
class HOTFORGE_API CodeGenerator {
 public:
  explicit CodeGenerator(Device device = Device::Cpu) : device_(device) {}

  std::vector<CompiledKernel> generate(const Graph& graph) const;
  std::vector<CompiledKernel> generate_from_ir(const KernelModule& module) const;
  /// The interpreter runs on the CPU, whatever the device.
  std::vector<CompiledKernel> generate_interpreter(const Graph& graph) const;
  std::vector<CompiledKernel> generate_interpreter_from_ir(const KernelModule& module) const;

  /// Makes the kernels that one of those calls returned callable, with any changes to their `code` and `launch`.
  /// A GPU's driver compiles their source now.
  static Executable link(const std::vector<CompiledKernel>& kernels);
  /// One kernel alone: it takes a tensor for each of its `inputs`, and gives one for each of its `outputs`.
  static Executable link_alone(const CompiledKernel& kernel);

 private:
  Device device_;
};

}  // namespace hotforge
