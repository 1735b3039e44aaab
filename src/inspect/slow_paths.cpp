#include "inspect/slow_paths.h"

#include "ir/numerics.h"
#include "kernel/math.h"

namespace hotforge::inspect {
namespace {

using kernel::Instruction;
using kernel::Kind;
using kernel::Step;

/// With fewer elements, no path is slow enough to mention.
constexpr int64_t kFewElements = 1024;
/// The native back end reads whole vectors up to this stride.
constexpr int64_t kDenseStride = 4;

int64_t largest_prime_factor(int64_t n) {
  for (int64_t factor = 2; factor * factor <= n; ++factor) {
    while (n % factor == 0 && n > factor) n /= factor;
  }
  return n;
}

void add_kernel_paths(const Step& step, std::vector<std::string>& lines) {
  const kernel::Kernel& kernel = *step.kernel;
  int64_t elements = 1;
  int64_t lanes = 1;
  for (const kernel::Loop& loop : kernel.loops) {
    elements *= loop.most_trips;
    if (loop.vector) lanes = loop.most_trips;
  }
  if (elements < kFewElements) return;
  if (lanes == 1) lines.emplace_back("it has no vector loop: each element waits for the one before");
  if (lanes == 2 || lanes == 3) lines.push_back(fmt::format("its vectors hold only {} elements", lanes));
  for (const Instruction& in : kernel.instructions) {
    if (in.buffer < 0 || !in.varying) continue;
    const auto term = std::ranges::find_if(in.address.terms, [&](kernel::Term t) { return kernel[t.reg].varying; });
    const int64_t stride = term == in.address.terms.end() ? 0 : std::abs(term->scale);
    if (in.args[0] == kernel::kNoReg && stride <= kDenseStride) continue;
    const std::string line =
        fmt::format("it {} elements one at a time, {}", in.kind == Kind::Load ? "reads" : "writes",
                    in.args[0] != kernel::kNoReg ? "at computed places" : fmt::format("{} apart", stride));
    if (!contains(lines, line)) lines.push_back(line);
  }
}

}  // namespace

std::vector<std::string> slow_paths_of(const Step& step) {
  std::vector<std::string> lines;
  if (step.kernel) add_kernel_paths(step, lines);
  if (const auto* fourier = std::get_if<kernel::Fourier>(step.work.get())) {
    for (const int64_t length : fourier->lengths) {
      if (const int64_t factor = largest_prime_factor(length); factor > numerics::kLargestFftRadix)
        lines.push_back(
            fmt::format("a length of {} has the prime factor {}, and takes two longer transforms", length, factor));
    }
  }
  return lines;
}

std::string rare_path_of(const Step& step) {
  bool has_angles = false;
  bool has_quotients = false;
  const auto look = [&](const Step& each) {
    for (size_t i = 0; each.kernel && i < each.kernel->instructions.size(); ++i) {
      const Instruction& in = each.kernel->instructions[i];
      if (in.kind == Kind::Compute && ir::is_float(in.type) && kernel::math::has_rare_path(in.op))
        (in.op == ir::Op::Rem ? has_quotients : has_angles) = true;
    }
  };
  look(step);
  for (const kernel::Steps& block : step.blocks) kernel::for_each_step(block, look);
  if (!has_angles && !has_quotients) return "";
  return fmt::format("some {} were very large, and took a longer way", !has_quotients ? "angles"
                                                                       : has_angles   ? "angles or quotients"
                                                                                      : "quotients");
}

}  // namespace hotforge::inspect
