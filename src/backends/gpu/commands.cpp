#include "backends/gpu/commands.h"

#include <set>
#include <unordered_set>

#include "backends/gpu/launch.h"
#include "kernel/work.h"

namespace hotforge::gpu {
namespace {

using kernel::Step;

/// A launch costs about as much as this many waits for memory; a test on the host, as the second.
constexpr int64_t kLaunchCost = 4;
constexpr int64_t kHostTestCost = 16;
/// Past this many blocks, a step's own launch no longer shows.
constexpr int64_t kLargeGrid = 2048;
/// In instructions. The time to compile a kernel grows faster than its size.
constexpr int64_t kLargestMerged = 2500;
constexpr int64_t kLargestLoop = 12000;
constexpr int64_t kSizeOfRoutine = 400;
constexpr int64_t kSizeOfCall = 60;

/// What merging needs to know of some steps.
struct Footprint {
  struct Range {
    int32_t base;
    int64_t begin;
    int64_t end;
    bool writes;
  };
  std::vector<Range> ranges;
  std::set<int32_t> bases;
  int64_t size = 0;
  /// What one block loses by doing all the work, less what it saves in launches.
  int64_t loss_alone = 0;
  bool needs_host = false;

  bool conflicts_with(const Footprint& other) const {
    return std::ranges::any_of(ranges, [&](const Range& a) {
      return std::ranges::any_of(other.ranges, [&](const Range& b) {
        return a.base == b.base && (a.writes || b.writes) && a.begin < b.end && b.begin < a.end;
      });
    });
  }

  void add(const Footprint& other) {
    append(ranges, other.ranges);
    bases.insert(other.bases.begin(), other.bases.end());
    size += other.size;
  }
};

class Merger {
 public:
  Merger(const kernel::Plan& plan, LaunchWriter& writer, const Target& target, bool merge)
      : plan_(plan), writer_(writer), target_(target), merge_(merge) {}

  Commands run(const kernel::Steps& steps) {
    for (const Step& step : steps) {
      try {
        add(step);
      } catch (const Error& error) {
        throw error.at(step.location, ir::info(step.op).name);
      }
    }
    flush();
    return std::move(commands_);
  }

 private:
  struct Open {
    Strand strand;
    Footprint footprint;
    bool small;
  };

  void add_ranges(const Step& step, Footprint& footprint) const {
    for (const kernel::Access& access : step.accesses) {
      if (plan_.storages[access.storage].kind == kernel::Storage::Kind::Scratch) continue;
      const auto [base, offset] = writer_.locate({access.storage, access.offset});
      footprint.ranges.push_back({base, offset, offset + access.bytes, access.writes});
      footprint.bases.insert(base);
    }
    footprint.size += kSizeOfCall + (step.kernel ? step.kernel->size : step.work ? kSizeOfRoutine : 0);
  }

  Footprint footprint_of(const Step& outer) {
    Footprint footprint;
    for_each_launched(outer, [&](const Step& step) {
      add_ranges(step, footprint);
      if (step.kind == Step::Kind::Group) {
        for (const Step& member : step.blocks[0]) add_ranges(member, footprint);
      }
      if (is_control_flow(step.kind)) {
        footprint.loss_alone -= step.trips ? 0 : kHostTestCost;
      } else if (step.work && !kernel::runs_on_gpu(*step.work)) {
        footprint.needs_host = true;
      } else {
        const Body& body = writer_.piece(step).body;
        footprint.loss_alone += std::min<int64_t>(body.blocks() - 1, kLargeGrid) * body.depth - kLaunchCost;
      }
    });
    return footprint;
  }

  void add(const Step& step) {
    Footprint footprint = footprint_of(step);
    const bool small = merge_ && footprint.loss_alone <= 0 && !footprint.needs_host;
    if (is_control_flow(step.kind)) {
      const bool fits = footprint.size <= kLargestLoop && length(footprint.bases) <= target_.max_parameters;
      if (!small || !fits) return add_unmerged(step);
    } else if (footprint.needs_host || !merge_ || is_large(step)) {
      return add_unmerged(step);
    }
    Open added{{&step}, std::move(footprint), small};
    if (!make_room(added)) flush();
    all_.add(added.footprint);
    const auto independent = [&](const Open& open) { return !open.footprint.conflicts_with(added.footprint); };
    const auto earlier = std::ranges::stable_partition(open_, independent);
    for (const Open& open : earlier) {
      added.strand.insert(added.strand.end() - 1, open.strand.begin(), open.strand.end());
      added.footprint.add(open.footprint);
    }
    open_.erase(earlier.begin(), earlier.end());
    open_.push_back(std::move(added));
  }

  bool is_large(const Step& step) {
    const kernel::TiledProduct* product = kernel::as_product(step.work.get());
    return writer_.piece(step).body.blocks() > kLargeGrid || (product != nullptr && product->suits_blas());
  }

  /// Whether the step can join the launch in hand.
  bool make_room(const Open& added) const {
    if (all_.size + added.footprint.size > kLargestMerged ||
        length(all_.bases) + length(added.footprint.bases) > target_.max_parameters)
      return false;
    return std::ranges::all_of(open_, [&](const Open& open) {
      return (open.small && added.small) || !open.footprint.conflicts_with(added.footprint);
    });
  }

  void add_unmerged(const Step& step) {
    flush();
    if (is_control_flow(step.kind)) {
      Command command{step.kind == Step::Kind::While ? Command::Kind::While : Command::Kind::Case, {&step}};
      for (const kernel::Steps& block : step.blocks) {
        const bool skipped = step.trips && command.blocks.empty();
        command.blocks.push_back(skipped ? Commands{} : Merger(plan_, writer_, target_, merge_).run(block));
      }
      commands_.push_back(std::move(command));
    } else if (step.work && !kernel::runs_on_gpu(*step.work)) {
      commands_.push_back({Command::Kind::Host, {&step}});
    } else {
      open_.push_back({{&step}});
      flush();
    }
  }

  void flush() {
    if (open_.empty()) return;
    Command command;
    std::vector<Strand> strands;
    for (Open& open : open_) {
      append(command.steps, open.strand);
      strands.push_back(std::move(open.strand));
    }
    // Copies alone need no kernel.
    if (command.steps.size() == 1 && command.steps[0]->kind == Step::Kind::Copy) {
      command.kind = Command::Kind::Copy;
    } else {
      command.launch = writer_.write(strands);
    }
    commands_.push_back(std::move(command));
    open_.clear();
    all_ = {};
  }

  const kernel::Plan& plan_;
  LaunchWriter& writer_;
  const Target& target_;
  bool merge_;
  Commands commands_;
  std::vector<Open> open_;
  Footprint all_;
};

void write_with_callees(const Function& function, std::unordered_set<std::string_view>& written, std::string& out) {
  if (!written.insert(function.name).second) return;
  for (const FunctionPointer& callee : function.callees) write_with_callees(*callee, written, out);
  out.append("\n").append(function.text);
}

/// Names hold digests in hexadecimal, so only a whole word counts.
bool names_f64(std::string_view text) { return text.find(" f64") != text.npos || text.find("(f64") != text.npos; }

}  // namespace

Program make_program(const kernel::Plan& plan, const Target& target, bool merge) {
  // Metal has too few parameters to spend one on each constant.
  const int64_t least_shared = target.device == DeviceKind::Metal ? INT64_MAX : 256;
  Program program{.constant_offsets = std::vector<int64_t>(plan.storages.size(), -1)};
  for (size_t id = 0; id < plan.storages.size(); ++id) {
    if (plan.storages[id].kind != kernel::Storage::Kind::Constant || plan.storages[id].bytes >= least_shared) continue;
    program.constant_offsets[id] = program.constant_bytes;
    program.constant_bytes += round_up(plan.storages[id].bytes, kAlignment);
  }
  LaunchWriter writer(plan, program.constant_offsets, target);
  program.commands = Merger(plan, writer, target, merge).run(plan.steps);
  return program;
}

std::vector<FunctionPointer> kernels_of(const Commands& commands, FunctionRef<bool(const Command&)> wanted) {
  std::vector<FunctionPointer> kernels;
  std::unordered_set<std::string_view> seen;
  for_each_command(commands, [&](const Command& command) {
    if (command.launch.kernel && wanted(command) && seen.insert(command.launch.kernel->name).second)
      kernels.push_back(command.launch.kernel);
  });
  return kernels;
}

std::string source_of(std::span<const FunctionPointer> kernels, DeviceKind device) {
  if (kernels.size() == 1 && kernels[0]->is_given) return kernels[0]->text;
  std::unordered_set<std::string_view> written;
  std::string functions;
  for (const FunctionPointer& kernel : kernels) write_with_callees(*kernel, written, functions);
  const Dialect& dialect = dialect_of(device);
  if (!names_f64(functions)) return std::string(dialect.prelude) + functions;
  if (dialect.f64_prelude.empty())
    unsupported("{} has no f64, and this program computes in it; use f32", device_name(device));
  return fmt::format("{}{}{}", dialect.prelude, dialect.f64_prelude, functions);
}

}  // namespace hotforge::gpu
