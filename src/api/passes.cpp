#include <chrono>

#include "api/compiled.h"

namespace hotforge {
namespace {

class BuiltInPass : public OptimizationPass {
 public:
  explicit BuiltInPass(std::unique_ptr<passes::OptimizationPass> pass) : pass_(std::move(pass)) {}
  std::string name() const override { return pass_->name(); }
  bool should_run(const Graph& graph) const override { return pass_->should_run(api::body_of(graph)); }

  PassStats run(Graph& graph) override {
    const FloatMode mode(FloatMode::Subnormals::Keep);
    ir::Graph body = api::body_of(graph);
    const passes::PassStats stats = pass_->run(body);
    graph = api::with_body(graph, std::move(body));
    return {stats.nodes_removed, stats.nodes_fused, stats.nodes_modified};
  }

 private:
  std::unique_ptr<passes::OptimizationPass> pass_;
};

passes::PassOptions pass_options() {
  const Isa isa = runtime::Options::from_environment().isa;
  return {isa, runtime::constant_evaluator(isa)};
}

}  // namespace

OptimizationPass::~OptimizationPass() = default;

PassManager::PassManager(int level) {
  for (auto& pass : passes::PassManager(api::to_level(level), pass_options()).release())
    add(std::make_shared<BuiltInPass>(std::move(pass)));
}

PassManager& PassManager::add(std::shared_ptr<OptimizationPass> pass) {
  require(pass != nullptr, "the pass is null");
  passes_.push_back(std::move(pass));
  return *this;
}

PassManager& PassManager::add(std::string_view built_in) {
  return add(std::make_shared<BuiltInPass>(passes::make_pass(built_in, pass_options())));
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
