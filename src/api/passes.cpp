#include <chrono>

#include "api/compiled.h"
#include "passes/weight_cache.h"
#include "runtime/gpu_pass.h"

namespace hotforge {
namespace {

passes::PassOptions pass_options(Device device, std::shared_ptr<passes::WeightCache> weights = nullptr) {
  const Isa isa = runtime::Options::from_environment().isa;
  return {isa, runtime::constant_evaluator(isa), static_cast<DeviceKind>(device), std::move(weights)};
}

PassStats apply(const passes::PassManager& pipeline, Graph& graph) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  ir::Graph body = api::body_of(graph);
  const passes::PassStats stats = pipeline.run(body);
  graph = api::with_body(graph, std::move(body));
  return {stats.nodes_removed, stats.nodes_fused, stats.nodes_modified};
}

std::vector<std::string> pipeline_names(int level, const passes::PassOptions& options) {
  std::vector<std::string> names;
  for (const auto& pass : passes::PassManager(api::to_level(level), options).release()) names.push_back(pass->name());
  return names;
}

/// It is made anew for each graph, since a trained model brings its own cache of weights.
class BuiltInPass : public OptimizationPass {
 public:
  BuiltInPass(std::string name, Device device, bool only_for_models)
      : name_(std::move(name)), device_(device), only_for_models_(only_for_models) {}
  std::string name() const override { return name_; }

  bool should_run(const Graph& graph) const override {
    return (!only_for_models_ || api::static_data(graph).weights) && make(graph)->should_run(api::body_of(graph));
  }

  PassStats run(Graph& graph) override {
    passes::PassManager pipeline;
    pipeline.add(make(graph));
    return apply(pipeline, graph);
  }

 private:
  std::unique_ptr<passes::OptimizationPass> make(const Graph& graph) const {
    if (name_ == GpuOptimizationPass().name()) return runtime::make_gpu_pass(static_cast<DeviceKind>(device_));
    return passes::make_pass(name_, pass_options(device_, api::static_data(graph).weights));
  }

  std::string name_;
  Device device_;
  bool only_for_models_;
};

}  // namespace

OptimizationPass::~OptimizationPass() = default;

std::string GpuOptimizationPass::name() const { return "gpu"; }
bool GpuOptimizationPass::should_run(const Graph&) const { return device_ != Device::Cpu; }

PassStats GpuOptimizationPass::run(Graph& graph) {
  if (!should_run(graph)) return {};
  // The statistics are those of the last step alone, so that what is fused is launches.
  apply(passes::PassManager(passes::Level::O3, pass_options(device_, api::static_data(graph).weights)), graph);
  return BuiltInPass(name(), device_, false).run(graph);
}

PassManager::PassManager(int level, Device device) {
  const std::vector<std::string> for_all = pipeline_names(level, pass_options(device));
  for (const std::string& name : pipeline_names(level, pass_options(device, std::make_shared<passes::WeightCache>(1))))
    add(std::make_shared<BuiltInPass>(name, device, !contains(for_all, name)));
  if (level >= 2 && device != Device::Cpu)
    add(std::make_shared<BuiltInPass>(GpuOptimizationPass().name(), device, false));
}

PassManager& PassManager::add(std::shared_ptr<OptimizationPass> pass) {
  require(pass != nullptr, "the pass is null");
  passes_.push_back(std::move(pass));
  return *this;
}

PassManager& PassManager::add(std::string_view built_in) {
  return add(std::make_shared<BuiltInPass>(passes::make_pass(built_in, {})->name(), Device::Cpu, false));
}

std::vector<std::string> PassManager::built_in_passes() { return passes::pass_names(); }

std::vector<PassReport> PassManager::run(Graph& graph) const {
  std::vector<PassReport> reports;
  for (const auto& pass : passes_) {
    PassReport& report = reports.emplace_back(pass->name(), pass->should_run(graph));
    if (!report.ran) continue;
    const auto start = std::chrono::steady_clock::now();
    Graph changed = graph;
    report.stats = pass->run(changed);
    report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    require(changed.input_types() == graph.input_types() && changed.output_types() == graph.output_types(),
            "the pass {} changed the types of the graph's inputs or outputs", report.name);
    graph = std::move(changed);
  }
  return reports;
}

}  // namespace hotforge
