#include "runtime/planning.h"

#include "passes/check_nans.h"
#include "runtime/gpu_program.h"
#include "schedule/schedule.h"

namespace hotforge::runtime {
namespace {

using Strategy = schedule::FusionPolicy::Strategy;

bool fuses(const Options& options) { return options.level >= passes::Level::O2 && options.fusion.fuses(); }

}  // namespace

GpuChoices gpu_choices(const Options& options) {
  return options.gpu.value_or(GpuChoices{fuses(options), fuses(options), fuses(options)});
}

Target target_of(const Options& options) {
  const GpuLimits limits = gpu_limits(options.device);
  return {options.device, options.isa, limits, limits.has_matrix_units() && gpu_choices(options).use_matrix_units};
}

kernel::Plan make_plan(ir::Graph& graph, const std::vector<bool>& donated, const Options& options,
                       const passes::PassManager::Observer& after_pass) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  if (options.check_nans) passes::insert_nan_checks(graph);
  const Target target = target_of(options);
  const GpuChoices choices = gpu_choices(options);
  passes::PassManager pipeline(options.level,
                               {target, constant_evaluator(std::min(options.isa, best_isa())), options.weights});
  if (target.is_gpu() && choices.choose_layouts) pipeline.add(passes::make_pass("absorb-transposes", {}));
  pipeline.run(graph, after_pass);
  schedule::FusionPolicy fusion = options.fusion;
  fusion.fixes_sums = options.weights != nullptr;
  fusion.fills_margins = !target.is_gpu();
  if (!fusion.fuses()) fusion.strategy = Strategy::Default;
  if (!(target.is_gpu() ? choices.fuse_ops : fuses(options))) fusion.strategy = Strategy::None;
  kernel::Plan plan = schedule::schedule(graph, donated, target, fusion);
  schedule::lay_out(plan, options.threads, fusion);
  return plan;
}

}  // namespace hotforge::runtime
