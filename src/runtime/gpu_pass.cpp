#include "runtime/gpu_pass.h"

#include "passes/passes.h"
#include "passes/rewrite.h"
#include "schedule/nests.h"

namespace hotforge::runtime {
namespace {

class GpuPass : public passes::OptimizationPass {
 public:
  GpuPass(DeviceKind device, schedule::FusionPolicy policy) : device_(device), policy_(std::move(policy)) {}

  std::string name() const override { return "gpu"; }
  bool should_run(const ir::Graph&) const override { return device_ != DeviceKind::Cpu; }

  passes::PassStats run(ir::Graph& graph) override {
    const int64_t before = ir::total_nodes(graph);
    passes::PassStats stats = passes::absorb_transposes(graph);
    if (stats.nodes_modified > 0) passes::remove_dead_code(graph);
    stats.nodes_removed = std::max<int64_t>(0, before - ir::total_nodes(graph));
    stats.nodes_fused = record_fusion(graph);
    return stats;
  }

 private:
  int64_t record_fusion(ir::Graph& graph) const {
    int64_t saved = 0;
    for (ir::Node& node : graph.nodes) {
      if (node.op != ir::Op::While && node.op != ir::Op::Case) continue;
      std::vector<ir::Region> regions;
      for (const ir::Region& region : node.attributes->regions) {
        ir::Graph inner = *region;
        saved += record_fusion(inner);
        regions.push_back(std::make_shared<const ir::Graph>(std::move(inner)));
      }
      node = passes::with_regions(std::move(node), std::move(regions));
    }
    graph.fusion = std::make_shared<const schedule::Fusion>(schedule::fuse(graph, true, policy_));
    return saved + length(schedule::fuse(graph, false).units) - length(graph.fusion->units);
  }

  DeviceKind device_;
  schedule::FusionPolicy policy_;
};

}  // namespace

std::unique_ptr<passes::OptimizationPass> make_gpu_pass(DeviceKind device, const schedule::FusionPolicy& policy) {
  return std::make_unique<GpuPass>(device, policy);
}

}  // namespace hotforge::runtime
