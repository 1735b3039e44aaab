#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "support/target.h"

namespace hotforge::passes {

struct PassStats {
  int64_t nodes_removed = 0;
  int64_t nodes_fused = 0;
  int64_t nodes_modified = 0;
};

class OptimizationPass {
 public:
  virtual ~OptimizationPass() = default;
  virtual std::string name() const = 0;
  virtual bool should_run(const ir::Graph&) const { return true; }
  virtual PassStats run(ir::Graph& graph) = 0;
};

/// Computes the results of a graph that has no parameters.
using Evaluator = std::function<std::vector<std::shared_ptr<const ir::Literal>>(ir::Graph)>;

class WeightCache;

struct PassOptions {
  Target target;
  Evaluator evaluator;
  /// Set for a trained model, which then gets the passes of inference.h.
  std::shared_ptr<WeightCache> weights;
};

/// Makes a built-in pass. The table in pass.cpp has the names.
std::unique_ptr<OptimizationPass> make_pass(std::string_view name, const PassOptions& options);

std::vector<std::string> pass_names();

enum class Level : uint8_t { O0, O1, O2, O3 };

class PassManager {
 public:
  /// Called after each pass that ran.
  using Observer = std::function<void(const OptimizationPass&, const PassStats&, const ir::Graph&)>;

  PassManager() = default;
  /// The pipeline of a level. Every level leaves a graph that the scheduler accepts.
  PassManager(Level level, const PassOptions& options);

  void add(std::unique_ptr<OptimizationPass> pass) { passes_.push_back(std::move(pass)); }
  PassStats run(ir::Graph& graph, const Observer& observer = {}) const;
  std::vector<std::unique_ptr<OptimizationPass>> release() && { return std::move(passes_); }

 private:
  std::vector<std::unique_ptr<OptimizationPass>> passes_;
};

}  // namespace hotforge::passes
