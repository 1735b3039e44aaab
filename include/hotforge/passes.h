#pragma once

#include "hotforge/graph.h"

namespace hotforge {

/// Metal has source code and no runtime, so a JitCompiler does not take it.
enum class Device : uint8_t { Cpu, OpenCl, Cuda, Metal };

struct PassStats {
  int64_t nodes_removed = 0;
  int64_t nodes_fused = 0;
  int64_t nodes_modified = 0;
};

/// A transformation of graphs. Most are a call to `Graph::rewrite`.
class HOTFORGE_API OptimizationPass {
 public:
  virtual ~OptimizationPass();
  virtual std::string name() const = 0;
  virtual bool should_run(const Graph&) const { return true; }
  /// Must keep the types of the graph's inputs and outputs.
  virtual PassStats run(Graph& graph) = 0;
};

/// Lowers a graph for a GPU, picks layouts in which accesses coalesce, and merges launches. `nodes_fused` counts the
/// ops that lose a launch of their own. Compiling for a GPU does all this from level 2 on.
class HOTFORGE_API GpuOptimizationPass : public OptimizationPass {
 public:
  explicit GpuOptimizationPass(Device device = Device::Cuda) : device_(device) {}
  std::string name() const override;
  /// False for the CPU.
  bool should_run(const Graph& graph) const override;
  PassStats run(Graph& graph) override;

 private:
  Device device_;
};

struct PassReport {
  std::string name;
  bool ran = false;  ///< What `should_run` said.
  PassStats stats;
  double seconds = 0;
};

/// Runs passes in the order in which they were added.
class HOTFORGE_API PassManager {
 public:
  PassManager() = default;
  /// Starts with the passes of an optimisation level, 0 to 3.
  explicit PassManager(int level, Device device = Device::Cpu);

  PassManager& add(std::shared_ptr<OptimizationPass> pass);
  PassManager& add(std::string_view built_in);
  static std::vector<std::string> built_in_passes();

  /// If a pass throws, the graph stays as the pass before left it.
  std::vector<PassReport> run(Graph& graph) const;

 private:
  std::vector<std::shared_ptr<OptimizationPass>> passes_;
};

}  // namespace hotforge
