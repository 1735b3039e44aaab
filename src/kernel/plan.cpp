#include "kernel/plan.h"

namespace hotforge::kernel {

std::string code_name(ir::Op op, Digest digest) {
  return fmt::format("{}.{:.6}", ir::info(op).name, digest.to_string());
}

std::string step_name(const Step& step) {
  switch (step.kind) {
    case Step::Kind::Kernel: return code_name(step.op, step.kernel->digest);
    case Step::Kind::Routine: return name_of(*step.work);
    case Step::Kind::Copy: return "copy";
    case Step::Kind::Swap: return "swap";
    case Step::Kind::While: return "while";
    case Step::Kind::Case: return "case";
    case Step::Kind::Group: return "group";
  }
  return "";
}

}  // namespace hotforge::kernel
