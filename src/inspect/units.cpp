#include "inspect/units.h"

#include "runtime/gpu_program.h"

namespace hotforge::inspect {
namespace {

using kernel::Step;

void add_units(const kernel::Steps& steps, std::vector<Unit>& units) {
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::Swap) continue;
    Unit& unit = units.emplace_back(Unit{kernel::step_name(step), step.kind, {&step}});
    for (const kernel::Steps& block : step.blocks) add_units(block, unit.inner);
  }
}

void add_units(const gpu::Commands& commands, std::vector<Unit>& units) {
  for (const gpu::Command& command : commands) {
    const Step& first = *command.steps[0];
    Unit& unit = units.emplace_back(Unit{kernel::step_name(first), first.kind, {}, &command});
    for (const gpu::Commands& block : command.blocks) add_units(block, unit.inner);
    for (const Step* step : command.steps) {
      unit.steps.push_back(step);
      if (!command.launch.kernel) continue;
      for (const kernel::Steps& block : step->blocks)
        kernel::for_each_step(block, [&](const Step& inside) { unit.steps.push_back(&inside); });
    }
    if (!command.launch.kernel) continue;
    unit.name = command.launch.kernel->name;
    unit.kind = Step::Kind::Kernel;
  }
}

}  // namespace

std::vector<Unit> units_of(const runtime::Executable& executable) {
  std::vector<Unit> units;
  executable.gpu() != nullptr ? add_units(executable.gpu()->commands(), units)
                              : add_units(executable.plan().steps, units);
  return units;
}

}  // namespace hotforge::inspect
