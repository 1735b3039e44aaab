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

struct GpuOptions {
  bool choose_layouts = true;    ///< Products write their results in the order in which they are read.
  bool fuse_ops = true;          ///< An op shares a kernel with its producers and its siblings.
  bool merge_launches = true;    ///< Independent kernels, and runs of small ones, share a launch.
  bool use_matrix_units = true;  ///< Narrow products and attention run on tensor cores, if the GPU has them.

  bool operator==(const GpuOptions&) const = default;
};

/// Lowers a graph for a GPU. The graph keeps the options, and compiling it for a GPU follows them at any level.
/// `nodes_fused` counts the launches that are saved, and `nodes_modified` the transposes that go.
class HOTFORGE_API GpuOptimizationPass : public OptimizationPass {
 public:
  explicit GpuOptimizationPass(Device device = Device::Cuda) : device_(device) {}
  GpuOptimizationPass(Device device, GpuOptions options) : device_(device), options_(options) {}
  std::string name() const override;
  /// False for the CPU, for a graph that computes nothing, and for one that already has these options.
  bool should_run(const Graph& graph) const override;
  PassStats run(Graph& graph) override;

 private:
  Device device_;
  GpuOptions options_;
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
