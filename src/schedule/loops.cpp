// Chooses the loops of a nest on the CPU. Neighbouring axes that every access walks contiguously merge into one run;
// the run that is cheapest by a small cost model becomes the vector loop; and the outer loops make up the range that
// threads share. For the column sums of an f32[1000, 64], the 64 columns are the vector loop and the 1,000 rows a
// serial loop inside it. The choice fixes the order of sums, so its numbers are in ir/numerics.h.

#include "schedule/loops.h"

#include <bit>
#include <numeric>
#include <utility>

#include "ir/numerics.h"

namespace hotforge::schedule {
namespace {

using kernel::Instruction;
using kernel::Kernel;
using kernel::Kind;
using kernel::Reg;
using namespace numerics::folds;

constexpr int64_t kMaxUnrolledCopies = 4;
constexpr int64_t kLeastElementsPerRangeStep = 64;
constexpr int64_t kVectorBlock = 4096;
/// Like those of ir/numerics.h, these decide bits. About here the cost model prefers lanes for a large batch.
constexpr int64_t kShortFixedRow = 4;
constexpr int64_t kShortFixedRows = 15;

/// One stream does not keep memory busy: on Zen 3, four rows side by side are read up to 1.5 times as fast. That pays
/// for rows of a page or more, in an array that is past the caches. These decide bits too.
constexpr int64_t kStreams = 4;
constexpr int64_t kLeastStreamVectors = 4096 / kVectorBytes;
constexpr int64_t kLeastStreamedVectors = (16 << 20) / kVectorBytes;

/// What the probe shows of each axis.
class Usage {
 public:
  explicit Usage(const Kernel& probe) : probe_(probe), depends_(probe.instructions.size()) {
    for (Reg reg = 0; reg < length(depends_); ++reg) {
      const Instruction& in = probe[reg];
      if (in.kind == Kind::Counter) depends_[reg] = uint64_t{1} << (in.scope - 1);
      if (in.kind == Kind::Loop) continue;
      kernel::for_each_input(probe, in, [&](Reg input) { depends_[reg] |= depends_[input]; });
      for (const Reg arg : in.args) {
        if (arg != kernel::kNoReg && probe[arg].kind == Kind::Counter) used_alone_ |= depends_[arg];
      }
      if (in.buffer >= 0 || in.kind == Kind::Index) addressed_.push_back(reg);
      if (in.kind == Kind::Carry) ++carries_;
      if (in.kind == Kind::Compute) {
        work_ += ir::info(in.op).cost;
        if (ir::is_float(in.type)) element_bytes_ = std::max(element_bytes_, ir::byte_size(in.type));
      }
    }
  }

  int64_t native_lanes() const { return kVectorBytes / element_bytes_; }
  int64_t work() const { return work_; }

  bool can_merge(int64_t outer, int64_t inner_extent) const {
    if ((used_alone_ >> outer & 3) != 0) return false;
    return std::ranges::all_of(addressed_,
                               [&](Reg reg) { return stride(reg, outer) == stride(reg, outer + 1) * inner_extent; });
  }

  /// Whether whole vectors can be loaded along the axis.
  bool is_dense(int64_t axis) const {
    return std::ranges::none_of(addressed_, [&](Reg reg) {
      return probe_[reg].kind == Kind::Load &&
             (std::abs(stride(reg, axis)) > 4 || is_computed_along(probe_[reg], {axis, axis + 1}));
    });
  }

  /// Whether an update's address is computed anew for each element of the run.
  bool scatters(const Run& run) const {
    return std::ranges::any_of(
        addressed_, [&](Reg reg) { return probe_[reg].kind == Kind::Update && is_computed_along(probe_[reg], run); });
  }

  /// The time for one element if `run` is the vector loop, in arbitrary units.
  double cost(const Run& run) const {
    const auto lanes = static_cast<double>(std::min(native_lanes(), run.extent));
    double per_vector = static_cast<double>(work_) + 2;
    for (const Reg reg : addressed_) {
      const Instruction& in = probe_[reg];
      if (in.buffer < 0 || (depends_[reg] & bits_of(run)) == 0) continue;
      const int64_t step = std::abs(stride(reg, run.end_axis - 1));
      const bool computed = is_computed_along(in, run);
      const double weight = in.kind == Kind::Load ? 1 : 1.5;
      per_vector += weight * (computed || step > 4 ? 3 * lanes : step > 1 ? 2.5 * static_cast<double>(step) : 2);
    }
    const auto vectors = static_cast<double>(ceil_div(run.extent, native_lanes()));
    const double per_loop = 4 + (run.reduced ? 12 * static_cast<double>(std::max<int64_t>(carries_, 1)) : 0);
    return (per_vector * vectors + per_loop) / static_cast<double>(run.extent);
  }

 private:
  static uint64_t bits_of(const Run& run) { return (uint64_t{1} << run.end_axis) - (uint64_t{1} << run.first_axis); }

  bool is_computed_along(const Instruction& access, const Run& run) const {
    return std::ranges::any_of(access.address.terms, [&](const kernel::Term& term) {
      return probe_[term.reg].kind != Kind::Counter && (depends_[term.reg] & bits_of(run)) != 0;
    });
  }

  int64_t stride(Reg reg, int64_t axis) const { return probe_[reg].address.scale_of(probe_.loops[axis + 1].counter); }

  const Kernel& probe_;
  std::vector<uint64_t> depends_;  ///< A bit for each axis.
  std::vector<Reg> addressed_;
  uint64_t used_alone_ = 0;
  int64_t work_ = 0;
  int64_t carries_ = 0;
  int64_t element_bytes_ = 4;
};

/// In a fixed order, the last axis is summed in lanes unless it is short or scattered, and all else one element after
/// another. Among several summed axes it has to be longer, since each of its rows merges its lanes.
bool sums_in_fixed_lanes(const std::vector<LoopAxis>& axes, const Usage* usage, const Constraints& constraints) {
  if (!constraints.fixed_order || usage == nullptr || !axes.back().reduced) return false;
  const bool is_alone = std::ranges::count_if(axes, &LoopAxis::reduced) == 1;
  return axes.back().extent > (is_alone ? kShortFixedRow : kShortFixedRows) && usage->is_dense(length(axes) - 1);
}

std::vector<Run> merge_axes(const std::vector<LoopAxis>& axes, const Usage* usage, const Constraints& constraints) {
  std::vector<Run> runs;
  for (int64_t axis = 0; axis < length(axes); ++axis) {
    const auto [domain_axis, extent, step, reduced] = axes[axis];
    const bool stays_apart = axis + 1 == length(axes) && sums_in_fixed_lanes(axes, usage, constraints);
    if (axis > 0 && !stays_apart && runs.back().reduced == reduced && constraints.independent_axes != axis &&
        usage->can_merge(axis - 1, extent)) {
      runs.back().end_axis = axis + 1;
      runs.back().extent *= extent;
    } else {
      runs.push_back({axis, axis + 1, extent, reduced});
    }
  }
  return runs;
}

int64_t choose_vector_run(const std::vector<Run>& runs, const Usage* usage, const Constraints& constraints) {
  if (!constraints.vectorise) return -1;
  if (constraints.independent_axes) {
    // A few updates to computed places are better unrolled: what they share then leaves the loop around them.
    const bool is_unrolled = runs.size() > 1 && runs.back().extent <= kMaxUnrolledCopies &&
                             runs.back().first_axis >= *constraints.independent_axes && usage->scatters(runs.back());
    return is_unrolled ? -1 : length(runs) - 1;
  }
  int64_t best = -1;
  bool reduced_allowed = constraints.vectorise_reduced && !constraints.fixed_order;
  for (int64_t i = length(runs) - 1; i >= 0; --i) {
    // Only a very short innermost reduced axis lets the one before it compete.
    if (runs[i].reduced && !std::exchange(reduced_allowed, reduced_allowed && runs[i].extent <= kMaxUnrolledCopies))
      continue;
    if (best < 0 || kOuterAxisMargin * usage->cost(runs[i]) < usage->cost(runs[best])) best = i;
  }
  return best;
}

int32_t choose_lanes(int64_t extent, const Usage& usage, bool fixed_order) {
  // What is fused into a body may depend on the batch.
  const int64_t work = fixed_order ? kHeavyBody : usage.work();
  const int64_t native = usage.native_lanes();
  // Several vectors of accumulators hide the latency of a light body.
  const int64_t vectors = extent < kLongFoldVectors * native || work > kHeavyBody ? 1 : work > kLightBody ? 2 : 4;
  return static_cast<int32_t>(
      std::min<int64_t>(native * vectors, static_cast<int64_t>(std::bit_ceil<uint64_t>(extent))));
}

int64_t total_extent(std::span<const Run> runs) {
  int64_t total = 1;
  for (const Run& run : runs) total *= run.extent;
  return total;
}

void cut_into_blocks(Loops& loops, const Run& run, int64_t block) {
  loops.blocked_axis = run.first_axis;
  loops.block = block;
  const auto later =
      std::ranges::find_if(loops.outer, [&](const Run& other) { return other.first_axis > run.first_axis; });
  loops.outer.insert(later, {run.first_axis, run.first_axis, ceil_div(run.extent, block), false});
}

/// Has a light fold along long rows take several of them at once, with one vector of accumulators for each.
void fold_rows_side_by_side(Loops& loops, const Nest& nest, const Usage& usage) {
  const auto rows = std::ranges::find_if(loops.outer, [](const Run& run) { return run.first_axis < run.end_axis; });
  if (rows == loops.outer.end() || nest.tasks.size() > 1 || usage.work() > kLightBody || !loops.unrolled.empty() ||
      loops.vector->extent < kLeastStreamVectors * usage.native_lanes() ||
      product(nest.domain) < kLeastStreamedVectors * usage.native_lanes() || rows->extent < kStreams * kStreams)
    return;
  const LoopAxis axis = loops.axes[rows->end_axis - 1];
  const int64_t streams = std::gcd(axis.extent, kStreams);
  if (streams == 1) return;
  loops.axes[rows->end_axis - 1] = {axis.domain_axis, axis.extent / streams, axis.step * streams};
  rows->extent /= streams;
  loops.axes.push_back({axis.domain_axis, streams, axis.step});
  loops.unrolled.push_back({length(loops.axes) - 1, length(loops.axes), streams, false});
  loops.lanes = static_cast<int32_t>(usage.native_lanes() * kStreams / streams);
}

}  // namespace

std::vector<LoopAxis> axes_of(const Nest& nest) {
  std::vector<LoopAxis> axes;
  for (int64_t axis = 0; axis < length(nest.domain); ++axis)
    axes.push_back({axis, nest.domain[axis], 1, contains(nest.reduced, axis)});
  return axes;
}

Loops plain_loops(const std::vector<LoopAxis>& axes) {
  Loops loops{axes};
  for (int64_t axis = 0; axis < length(axes); ++axis) loops.outer.push_back({axis, axis + 1, axes[axis].extent, false});
  return loops;
}

bool split_divided_axis(const Kernel& probe, int64_t chunk, std::vector<LoopAxis>& axes) {
  for (const Instruction& in : probe.instructions) {
    if (in.kind != Kind::Quotient && in.kind != Kind::Remainder) continue;
    const Instruction& dividend = probe[in.args[0]];
    const kernel::Affine form = dividend.kind == Kind::Index ? dividend.address : kernel::Affine::of(in.args[0]);
    for (const auto [reg, scale] : form.terms) {
      if (probe[reg].kind != Kind::Counter || scale <= 0 || in.immediate % scale != 0) continue;
      const auto axis = axes.begin() + (probe[reg].scope - 1);
      const int64_t inner = in.immediate / scale;
      if (inner == 1 || inner >= axis->extent || axis->extent % inner != 0) continue;
      const LoopAxis outer{axis->domain_axis, axis->extent / inner, axis->step * inner, axis->reduced};
      if (axis == std::ranges::find_if(axes, &LoopAxis::reduced) && chunk % outer.step != 0) continue;
      axis->extent = inner;
      axes.insert(axis, outer);
      return true;
    }
  }
  return false;
}

Loops choose_loops(const Nest& nest, const std::vector<LoopAxis>& axes, const Kernel* probe,
                   const Constraints& constraints) {
  const std::optional<Usage> usage = probe != nullptr ? std::optional<Usage>(*probe) : std::nullopt;
  const std::vector<Run> runs = merge_axes(axes, usage ? &*usage : nullptr, constraints);
  const int64_t vector = sums_in_fixed_lanes(axes, usage ? &*usage : nullptr, constraints)
                             ? length(runs) - 1
                             : choose_vector_run(runs, usage ? &*usage : nullptr, constraints);
  Loops loops{axes};
  for (int64_t i = 0; i < length(runs); ++i) {
    const Run& run = runs[i];
    if (i == vector) {
      loops.vector = run;
    } else if (run.reduced) {
      loops.serial.push_back(run);
    } else {
      const bool is_inner = vector >= 0 ? i > vector : constraints.vectorise && i + 1 == length(runs);
      const bool unroll = is_inner && total_extent(loops.unrolled) * run.extent <= kMaxUnrolledCopies;
      (unroll ? loops.unrolled : loops.outer).push_back(run);
    }
  }
  if (nest.chunk > 0) {
    const Run& first = *std::ranges::find_if(runs, &Run::reduced);
    cut_into_blocks(loops, first,
                    nest.chunk / axes[first.first_axis].step * (first.extent / axes[first.first_axis].extent));
  } else if (loops.vector && !loops.vector->reduced && !constraints.independent_axes && !loops.outer.empty() &&
             total_extent(loops.outer) < kLeastElementsPerRangeStep && loops.vector->extent >= 4 * kVectorBlock) {
    cut_into_blocks(loops, *loops.vector, kVectorBlock);
  }
  if (loops.vector && loops.vector->reduced && usage) {
    loops.lanes = choose_lanes(loops.blocked_axis == loops.vector->first_axis ? loops.block : loops.vector->extent,
                               *usage, constraints.fixed_order);
    if (!constraints.fixed_order) fold_rows_side_by_side(loops, nest, *usage);
  }
  loops.parallel = loops.outer.size();
  if (constraints.independent_axes) {
    while (loops.parallel > 0 && loops.outer[loops.parallel - 1].end_axis > *constraints.independent_axes)
      --loops.parallel;
  }
  // Short inner loops stay nested, which saves dividing the range's counter for each of them.
  while (loops.parallel > 1 &&
         product(nest.domain) < kLeastElementsPerRangeStep * total_extent({loops.outer.data(), loops.parallel}))
    --loops.parallel;
  return loops;
}

}  // namespace hotforge::schedule
