#include "kernel/plan.h"

namespace hotforge::kernel {
namespace {

std::string access_text(const Plan& plan, const Access& access) {
  const char letter = "utspoc"[static_cast<int>(plan.storages[access.storage].kind)];
  return fmt::format("{}{}{}{}[{}]", access.writes ? "&" : "", letter, access.storage,
                     access.offset > 0 ? fmt::format("+{}", access.offset) : "", access.bytes);
}

std::string step_title(const Step& step) {
  if (step.kind == Step::Kind::Group) return fmt::format("group of {} parts, {} to a tile", step.extent, step.grain);
  return step.kernel ? fmt::format("kernel {:.12}", step.kernel->digest.to_string()) : step_name(step);
}

void print_steps(const Plan& plan, const Steps& steps, size_t indent, std::string& out) {
  for (const Step& step : steps) {
    out += std::string(indent, ' ') + step_title(step);
    for (const Access& access : step.accesses) out += " " + access_text(plan, access);
    out += step.cost > 0 ? fmt::format("  // cost {:.0f}\n", step.cost) : "\n";
    for (size_t i = 0; i < step.blocks.size(); ++i) {
      if (i > 0) out += std::string(indent, ' ') + (step.kind == Step::Kind::While ? "do\n" : "or\n");
      print_steps(plan, step.blocks[i], indent + 2, out);
    }
  }
}

}  // namespace

std::string code_name(ir::Op op, Digest digest) {
  return fmt::format("{}.{:.6}", ir::info(op).name, digest.to_string());
}

std::string step_name(const Step& step) {
  switch (step.kind) {
    case Step::Kind::Kernel: return code_name(step.op, step.kernel->digest);
    case Step::Kind::Routine: return step.routine->name();
    case Step::Kind::Copy: return "copy";
    case Step::Kind::Swap: return "swap";
    case Step::Kind::While: return "while";
    case Step::Kind::Case: return "case";
    case Step::Kind::Group: return "group";
  }
  return "";
}

std::string print(const Plan& plan) {
  std::string out = fmt::format("plan with an arena of {} bytes:\n", plan.arena_bytes);
  print_steps(plan, plan.steps, 2, out);
  for_each_step(plan.steps, [&](const Step& step) {
    if (step.kernel) out += print(*step.kernel);
  });
  return out;
}

}  // namespace hotforge::kernel
