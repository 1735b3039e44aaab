#include "kernel/sections.h"

#include <map>

namespace hotforge::kernel {
namespace {

/// Loops of unknown length are taken to be long where a wrong guess costs once in a call, and short inside others.
constexpr double kAssumedTrips = 100'000;
/// What it takes to call a step, and to hand a strand to another thread.
constexpr double kStepCost = 20;
constexpr double kStrandCost = kParallelCost / 8;
/// A section has to pay for waking a worker, and for the caches that its steps share less well.
constexpr double kLeastGain = 8 * kParallelCost;
constexpr double kLeastGainedShare = 0.2;

struct Load {
  double work = 0;  ///< Of all threads together.
  double time = 0;  ///< If it has them to itself.
};

Load load_of(const Step& step, int threads, bool in_loop);

Load load_of(const Steps& steps, int threads, bool in_loop) {
  Load total;
  for (const Step& step : steps) {
    const Load load = load_of(step, threads, in_loop);
    total = {total.work + load.work, total.time + load.time};
  }
  return total;
}

Load load_of(const Step& step, int threads, bool in_loop) {
  if (step.kind == Step::Kind::While) {
    const double trips = step.trips ? static_cast<double>(*step.trips) : in_loop ? 1 : kAssumedTrips;
    const Load test = load_of(step.blocks[0], threads, true);
    const Load body = load_of(step.blocks[1], threads, true);
    return {trips * (test.work + body.work), trips * (test.time + body.time)};
  }
  if (step.kind == Step::Kind::Case) {
    Load longest;
    for (const Steps& branch : step.blocks) {
      if (const Load load = load_of(branch, threads, in_loop); load.time > longest.time) longest = load;
    }
    return longest;
  }
  double width = std::clamp<double>(2 * step.cost / kParallelCost, 1, threads);
  if (width > 1 && step.kind != Step::Kind::Copy && !(step.work && range_of(*step.work).spreads))
    width = std::min(width, static_cast<double>(ceil_div(step.extent, step.grain)));
  return {step.cost + kStepCost, step.cost / width + kStepCost};
}

/// Calls `visit` with the step and with those inside it.
template <class Visit>
void for_step_and_inside(const Step& step, const Visit& visit) {
  visit(step);
  for (const Steps& block : step.blocks) for_each_step(block, visit);
}

bool stays_on_caller(const Step& outer) {
  bool stays = false;
  for_step_and_inside(outer, [&](const Step& step) { stays |= step.work && is_foreign(*step.work); });
  return stays;
}

/// Which strands last wrote and read each part of memory.
class Hazards {
 public:
  /// A storage's number or else the arena, and a position in that.
  using Address = std::pair<StorageId, int64_t>;

  /// Calls `visit` with the record of each part of the range.
  template <class Visit>
  void for_each_part(Address begin, int64_t bytes, const Visit& visit) {
    const auto last = split_at({begin.first, begin.second + bytes});
    for (auto part = split_at(begin); part != last; ++part) visit(part->second);
  }

  struct Record {
    int32_t writer = -1;
    std::vector<int32_t> readers;
  };

 private:
  std::map<Address, Record>::iterator split_at(Address address) {
    const auto before = std::prev(parts_.upper_bound(address));
    return before->first == address ? before : parts_.emplace(address, before->second).first;
  }

  /// Each lasts up to the next.
  std::map<Address, Record> parts_{{{kNoStorage, -1}, {}}};
};

/// Builds one section, and estimates when each strand could start and end on unlimited threads.
class SectionBuilder {
 public:
  SectionBuilder(const Plan& plan, SectionFinder::Memory memory) : plan_(plan), memory_(memory) {}

  bool is_full() const { return strands_.size() == kMostStrands; }

  void add(const Step& step, int32_t position, Load load) {
    std::vector<int32_t> earlier;
    for_each_record(step, [&](const Hazards::Record& record, bool writes) {
      if (record.writer >= 0) earlier.push_back(record.writer);
      if (writes) append(earlier, record.readers);
    });
    double ready = 0;
    for (const int32_t strand : earlier) ready = std::max(ready, strands_[strand].end());
    if (!joins_last(ready, load)) {
      strands_.push_back({ready, kStrandCost});
      section_.bounds.push_back(position);
      section_.later.emplace_back();
    }
    const auto own = static_cast<int32_t>(strands_.size()) - 1;
    for (const int32_t strand : earlier) {
      std::vector<int32_t>& later = section_.later[strand];
      if (strand == own || (!later.empty() && later.back() == own)) continue;
      later.push_back(own);
      strands_[own].start = std::max(strands_[own].start, strands_[strand].end());
    }
    strands_[own].time += load.time;
    total_ = {total_.work + load.work, total_.time + load.time};
    for_each_record(step, [&](Hazards::Record& record, bool writes) {
      if (writes) record = {own};
      if (record.writer != own && (record.readers.empty() || record.readers.back() != own))
        record.readers.push_back(own);
    });
  }

  /// Nothing, unless it is faster than the steps in order.
  std::optional<Section> finish(int32_t end, int threads) {
    double time = (total_.work + kStrandCost * static_cast<double>(strands_.size())) / threads;
    for (const Strand& strand : strands_) time = std::max(time, strand.end());
    if (total_.time - time < std::max(kLeastGain, kLeastGainedShare * total_.time)) return std::nullopt;
    section_.bounds.push_back(end);
    return std::move(section_);
  }

 private:
  struct Strand {
    double start;
    double time;
    double end() const { return start + time; }
  };

  /// Cheap neighbours share a strand, if that holds neither of them up.
  bool joins_last(double ready, Load load) const {
    return !strands_.empty() && load.work < kParallelCost && strands_.back().time < kParallelCost &&
           std::abs(ready - strands_.back().start) <= kParallelCost;
  }

  template <class Visit>
  void for_each_record(const Step& outer, const Visit& visit) {
    for_step_and_inside(outer, [&](const Step& step) {
      for (const Access& access : step.accesses) {
        const Storage& storage = plan_.storages[access.storage];
        if (storage.kind == Storage::Kind::Constant || storage.kind == Storage::Kind::Scratch) continue;
        const bool in_arena = storage.kind == Storage::Kind::Temporary && memory_ == SectionFinder::Memory::Placed;
        hazards_.for_each_part(
            in_arena ? Hazards::Address{kNoStorage, storage.offset} : Hazards::Address{access.storage, 0},
            storage.bytes, [&](Hazards::Record& record) { visit(record, access.writes); });
      }
    });
  }

  const Plan& plan_;
  SectionFinder::Memory memory_;
  Hazards hazards_;
  std::vector<Strand> strands_;
  Section section_;
  Load total_;
};

}  // namespace

std::vector<Section> SectionFinder::find(const Steps& steps, bool in_loop) const {
  std::vector<Section> sections;
  if (threads_ == 1 || steps.size() < 2) return sections;
  const Load all = load_of(steps, threads_, in_loop);
  if (all.time - all.work / threads_ < kLeastGain) return sections;
  for (int32_t next = 0; next < length(steps);) {
    if (stays_on_caller(steps[next])) {
      ++next;
      continue;
    }
    SectionBuilder builder(plan_, memory_);
    const int32_t barriers = steps[next].barriers_before;
    for (; next < length(steps) && !builder.is_full() && steps[next].barriers_before == barriers &&
           !stays_on_caller(steps[next]);
         ++next)
      builder.add(steps[next], next, load_of(steps[next], threads_, in_loop));
    if (std::optional<Section> section = builder.finish(next, threads_)) sections.push_back(std::move(*section));
  }
  return sections;
}

double expected_time(const Plan& plan, int threads) { return load_of(plan.steps, threads, false).time; }

}  // namespace hotforge::kernel
