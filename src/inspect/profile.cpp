#include "inspect/profile.h"

#include <map>
#include <mutex>
#include <thread>

#include "inspect/slow_paths.h"
#include "inspect/units.h"
#include "kernel/rare_lanes.h"
#include "runtime/background.h"
#include "runtime/program_cache.h"

namespace hotforge::inspect {
namespace {

using kernel::Step;

constexpr int64_t kWarmUpNanoseconds = 100'000'000;
constexpr int64_t kMeasureNanoseconds = 100'000'000;
constexpr int64_t kLongestWaitNanoseconds = 60'000'000'000;

class Profiler : public runtime::Observer {
 public:
  void step_ran(const runtime::StepRun& run) override {
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_for(run.executable);
    const auto found = entry.rows.find(&run.step);
    if (found == entry.rows.end()) return;
    Row& row = entry.profile.rows[found->second];
    row.tier = run.tier;
    if (!row.rare_path.empty() && kernel::take_rare_mark() && !contains(row.slow_paths, row.rare_path))
      row.slow_paths.push_back(row.rare_path);
    row.runs += static_cast<int>(!run.one_tile);
    row.seconds += 1e-9 * static_cast<double>(run.time.end - run.time.begin);
  }

  void program_ran(const runtime::Executable& executable, runtime::Interval time) override {
    const std::lock_guard lock(mutex_);
    ProgramProfile& profile = entry_for(executable).profile;
    ++profile.calls;
    profile.seconds += 1e-9 * static_cast<double>(time.end - time.begin);
  }

  /// Describing a program takes time, which must not count.
  void restart() {
    const std::lock_guard lock(mutex_);
    for (auto& [serial, entry] : entries_) {
      entry.profile.calls = 0;
      entry.profile.seconds = 0;
      for (Row& row : entry.profile.rows) row.seconds = 0, row.runs = 0;
    }
  }

  std::vector<ProgramProfile> finish() {
    const std::lock_guard lock(mutex_);
    std::vector<ProgramProfile> programs;
    for (const auto& [serial, entry] : entries_) {
      if (entry.profile.calls > 0) share_out_groups(programs.emplace_back(entry.profile).rows);
    }
    return programs;
  }

 private:
  struct Entry {
    ProgramProfile profile;
    std::unordered_map<const Step*, int> rows;
    std::unordered_map<kernel::StorageId, int> writers;
  };

  /// Tiles are timed on every thread, and so add up to more than the group took.
  static void share_out_groups(std::vector<Row>& rows) {
    std::vector<double> inside(rows.size());
    for (const Row& row : rows) {
      if (row.parent >= 0) inside[row.parent] += row.seconds;
    }
    for (Row& row : rows) {
      if (row.parent < 0 || rows[row.parent].kind != Step::Kind::Group || inside[row.parent] == 0) continue;
      row.seconds *= rows[row.parent].seconds / inside[row.parent];
      row.runs = rows[row.parent].runs;
    }
  }

  Entry& entry_for(const runtime::Executable& executable) {
    const auto [found, is_new] = entries_.try_emplace(executable.serial());
    Entry& entry = found->second;
    if (!is_new) return entry;
    entry.profile.name = executable.name();
    entry.profile.device = device_name(executable.options().device);
    for (int i = 0; i < executable.graph().parameter_count; ++i) entry.writers[i] = -1 - i;
    describe(entry, units_of(executable), -1);
    return entry;
  }

  static void describe(Entry& entry, const std::vector<Unit>& units, int parent) {
    std::vector<Row>& rows = entry.profile.rows;
    for (const Unit& unit : units) {
      const auto number = static_cast<int>(rows.size());
      Row row{.name = unit.name, .kind = unit.kind, .depth = parent < 0 ? 0 : rows[parent].depth + 1, .parent = parent};
      if (const gpu::Command* command = unit.command; command != nullptr && command->launch.kernel) {
        row.launch = fmt::format("{} blocks of {} threads, {} bytes shared", command->launch.blocks,
                                 command->launch.threads, command->launch.shared_bytes);
      } else if (command != nullptr && command->kind == gpu::Command::Kind::Host) {
        row.launch = "none: it runs on the host, and its arrays are copied there and back";
      }
      for (const Step* step : unit.steps) {
        entry.rows[step] = number;
        add_step(*step, row);
        if (entry.profile.device == "cpu") row.slow_paths = slow_paths_of(*step), row.rare_path = rare_path_of(*step);
        if (step->blocks.empty()) connect(entry, *step, row, number);
      }
      // Nothing counts the trips of a loop inside a kernel.
      if (std::ranges::any_of(unit.steps, [](const Step* step) {
            return step->kind == Step::Kind::While || step->kind == Step::Kind::Case;
          }))
        row.work = {};
      rows.push_back(std::move(row));
      describe(entry, unit.inner, number);
    }
  }

  static void add_step(const Step& step, Row& row) {
    append(row.boundaries, boundaries_of(step));
    row.gather += gather_of(step);
    const Work work = work_of(step);
    row.work = {row.work.flops + work.flops, row.work.bytes + work.bytes};
    for (const ir::Value value : nodes_of(step)) {
      const ir::Node& node = (*step.origin.graph)[value];
      if (step.blocks.empty() || row.kind == Step::Kind::Kernel) row.ops.emplace_back(ir::info(node.op).name);
      if (node.location.known()) row.sources.push_back(node.location);
    }
  }

  static void connect(Entry& entry, const Step& step, Row& row, int number) {
    for (const kernel::Access& access : step.accesses) {
      if (const auto writer = entry.writers.find(access.storage);
          access.reads && writer != entry.writers.end() && writer->second != number)
        row.producers.emplace_back(writer->second, access.bytes);
    }
    for (const kernel::Access& access : step.accesses) {
      if (access.writes) entry.writers[access.storage] = number;
    }
  }

  std::mutex mutex_;
  std::map<int64_t, Entry> entries_;
};

}  // namespace

int64_t warm_up(FunctionRef<void()> call) {
  const int64_t start = now();
  int64_t calls = 0;
  // Code is queued on the second call at the earliest.
  for (; calls < 2 || now() - start < kWarmUpNanoseconds; ++calls) call();
  for (const int64_t waiting = now(); runtime::pending_compiles() > 0 && now() - waiting < kLongestWaitNanoseconds;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return calls;
}

std::vector<ProgramProfile> profile(FunctionRef<void()> call) {
  {
    const runtime::ProgramCache::Bypass bypass;
    call();
  }
  warm_up(call);
  struct Watch {
    Watch() { runtime::add_observer(profiler); }
    ~Watch() { runtime::remove_observer(profiler.get()); }
    std::shared_ptr<Profiler> profiler = std::make_shared<Profiler>();
  } const watch;
  kernel::take_rare_mark();
  call();
  watch.profiler->restart();
  const int64_t start = now();
  do call();
  while (now() - start < kMeasureNanoseconds);
  return watch.profiler->finish();
}

}  // namespace hotforge::inspect
