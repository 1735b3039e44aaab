#include <chrono>

#include "api/compiled.h"
#include "passes/rewrite.h"
#include "passes/weight_cache.h"
#include "runtime/gpu_program.h"
#include "runtime/planning.h"

namespace hotforge {
namespace {

passes::PassOptions pass_options(Device device, std::shared_ptr<passes::WeightCache> weights = nullptr) {
  runtime::Options options = runtime::Options::from_environment();
  options.device = static_cast<DeviceKind>(device);
  return {runtime::target_of(options), runtime::constant_evaluator(options.isa), std::move(weights)};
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
    return passes::make_pass(name_, pass_options(device_, api::static_data(graph).weights));
  }

  std::string name_;
  Device device_;
  bool only_for_models_;
};

Graph with_gpu_options(const Graph& graph, const GpuOptions& options) {
  api::GraphData data = api::static_data(graph);
  data.gpu = options;
  return api::make_graph(std::move(data));
}

/// A launch inside a loop counts once.
int64_t count_launches(const KernelModule& module) {
  int64_t launches = 0;
  gpu::for_each_command(api::Access::data(module).lowered->gpu()->commands(),
                        [&](const gpu::Command& command) { launches += command.blocks.empty() ? 1 : 0; });
  return launches;
}

/// Those of operands cost nothing, since a product reads through them.
int64_t count_transposed_products(ir::Graph graph) {
  int64_t count = 0;
  passes::for_each_graph(graph, [&](ir::Graph& region) {
    count += std::ranges::count_if(region.nodes, [&](const ir::Node& node) {
      return node.op == ir::Op::Transpose && region[node.operands[0]].op == ir::Op::Dot;
    });
  });
  return count;
}

}  // namespace

OptimizationPass::~OptimizationPass() = default;

std::string GpuOptimizationPass::name() const { return "gpu"; }

bool GpuOptimizationPass::should_run(const Graph& graph) const {
  const auto computes = [](const ir::Node& node) {
    return node.op != ir::Op::Parameter && node.op != ir::Op::Constant;
  };
  return device_ != Device::Cpu && api::static_data(graph).gpu != options_ &&
         ir::any_node(api::body_of(graph), computes);
}

PassStats GpuOptimizationPass::run(Graph& graph) {
  if (!should_run(graph)) return {};
  // The statistics compare what is generated with the options and without.
  const CompileOptions compile{.level = 3, .device = device_, .check_nans = false};
  const KernelModule plain = lower(with_gpu_options(graph, {false, false, false, false}), compile);
  const KernelModule chosen = lower(with_gpu_options(graph, options_), compile);
  const Graph without = plain.graph();
  const ir::Graph& before = api::body_of(without);
  const ir::Graph& after = api::body_of(graph = chosen.graph());
  const auto saved = [](int64_t old_count, int64_t count) { return std::max<int64_t>(0, old_count - count); };
  return {saved(ir::total_nodes(before), ir::total_nodes(after)), saved(count_launches(plain), count_launches(chosen)),
          saved(count_transposed_products(before), count_transposed_products(after))};
}

PassManager::PassManager(int level, Device device) {
  const std::vector<std::string> for_all = pipeline_names(level, pass_options(device));
  for (const std::string& name : pipeline_names(level, pass_options(device, std::make_shared<passes::WeightCache>(1))))
    add(std::make_shared<BuiltInPass>(name, device, !contains(for_all, name)));
  if (level >= 2 && device != Device::Cpu) add(std::make_shared<GpuOptimizationPass>(device));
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
