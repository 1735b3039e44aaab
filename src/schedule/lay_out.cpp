// The half of scheduling that knows the number of threads. A product of 8 rows by 4,096 columns shows why: one thread
// takes it row by row, so that it can join a group with the softmax after it, but 16 threads have to share its columns.

#include "kernel/sections.h"
#include "schedule/arena.h"
#include "schedule/epilogues.h"
#include "schedule/groups.h"

namespace hotforge::schedule {
namespace {

using kernel::SectionFinder;
using kernel::Step;

void cut_product(Step& step, int threads) {
  const auto* uncut = std::get_if<kernel::TiledProduct>(step.work.get());
  if (uncut == nullptr) return;
  kernel::TiledProduct product = *uncut;
  const kernel::WorkRange range = product.cut_for(threads);
  step.extent = range.extent;
  step.grain = range.grain;
  if (product.bands == 0) return;
  for (kernel::Access& access : step.accesses) access.parts = 1;
  step.work = std::make_shared<const kernel::Work>(std::move(product));
}

}  // namespace

void lay_out(kernel::Plan& plan, int threads, const FusionPolicy& fusion) {
  const bool gpu = plan.target.is_gpu();
  if (!gpu) kernel::for_each_step(plan.steps, [&](Step& step) { cut_product(step, threads); });
  if (fusion.fuses() && fusion.strategy != FusionPolicy::Strategy::Conservative) {
    if (gpu) attach_epilogues(plan);
    form_groups(plan, threads);
  }
  assign_offsets(plan, gpu ? 1 : threads);
  const SectionFinder finder(plan, gpu ? 1 : threads, SectionFinder::Memory::Placed);
  kernel::for_each_step(plan.steps, [&](Step& step) {
    if (step.kind == Step::Kind::While) step.has_sections = !finder.find(step.blocks[1], true).empty();
  });
}

}  // namespace hotforge::schedule
