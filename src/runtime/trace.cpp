#include "runtime/trace.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>

#include "import/files.h"
#include "runtime/executable.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::runtime {
namespace {

ForkSafeMutex& trace_mutex() {
  static auto* mutex = new ForkSafeMutex;
  return *mutex;
}

std::string json_string(std::string_view text) {
  std::string out = "\"";
  for (const char c : text)
    out += static_cast<uint8_t>(c) < ' ' || c == '"' || c == '\\' ? fmt::format("\\u{:04x}", +c) : std::string(1, c);
  return out + '"';
}

std::string chrome_json(const Trace::Contents& trace) {
  std::string out = fmt::format(R"({{"droppedEvents": {}, "traceEvents": [)", trace.dropped);
  out += fmt::format(R"({{"ph": "M", "pid": {}, "name": "process_name", "args": {{"name": "hotforge"}}}})", getpid());
  for (const auto& [id, thread] : trace.threads) {
    const std::string start = fmt::format(",\n{{\"pid\": {}, \"tid\": {}, ", getpid(), id);
    out +=
        fmt::format(R"({}"ph": "M", "name": "thread_name", "args": {{"name": {}}}}})", start, json_string(thread.name));
    for (const auto& [number, time] : thread.events) {
      const Trace::Label& label = trace.labels[number];
      out += fmt::format(
          R"({}"ph": "X", "name": {}, "cat": "{}", "ts": {:.3f}, "dur": {:.3f}, "args": {{"source": {}}}}})", start,
          json_string(label.name), label.category, 1e-3 * static_cast<double>(time.begin),
          1e-3 * static_cast<double>(time.end - time.begin), json_string(label.source));
    }
  }
  return out + "]}\n";
}

struct TraceFile {
  std::string path;
  pid_t process = getpid();
  std::shared_ptr<Trace> trace = std::make_shared<Trace>();
};
std::atomic<const TraceFile*> trace_file{nullptr};

/// Static destructors and atexit never run here (see exit.cpp), but this does.
[[gnu::destructor]] void write_trace_file() {
  const TraceFile* file = trace_file;
  if (file == nullptr || file->process != getpid()) return;
  try {
    import::write_file(file->path, {chrome_json(file->trace->contents())});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hotforge: %s\n", error.what());
  }
}

}  // namespace

Trace::Trace() {
  contents_.start = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Trace::step_ran(const StepRun& run) {
  const kernel::Step& step = run.step;
  if (run.one_tile || step.kind == kernel::Step::Kind::Swap) return;
  std::string name = step_name(step);
  if (step.kind == kernel::Step::Kind::Group) {
    for (const kernel::Step& member : step.blocks[0])
      name += (&member == &step.blocks[0][0] ? ": " : ", ") + step_name(member);
  }
  record({std::move(name), run.tier, short_location(step.location)}, run.time);
}

void Trace::program_ran(const Executable& executable, Interval time) { record({executable.name(), "call"}, time); }

void Trace::compiled(std::string_view what, const std::string& name, Interval time) {
  record({fmt::format("{} {}", what, name), what}, time);
}

void Trace::record(Label label, Interval time) {
  const int64_t thread_id = gettid();
  const std::lock_guard lock(trace_mutex());
  contents_.dropped = std::max<int64_t>(0, ++count_ - kCapacity);
  if (contents_.dropped > 0) return;
  const auto [number, is_new] = label_numbers_.try_emplace(std::move(label), contents_.labels.size());
  if (is_new) contents_.labels.push_back(number->first);
  Thread& thread = contents_.threads[thread_id];
  if (std::array<char, 16> name{}; thread.events.empty() && pthread_getname_np(pthread_self(), name.data(), 16) == 0)
    thread.name = name.data();
  thread.events.push_back({number->second, {time.begin - start_, time.end - start_}});
}

Trace::Contents Trace::contents() const {
  const std::lock_guard lock(trace_mutex());
  return contents_;
}

void trace_to_file(const std::string& path) {
  if (trace_file != nullptr) return;
  // A path that cannot be written is better reported now than at exit.
  import::check_writable(path);
  auto file = std::make_unique<const TraceFile>(std::filesystem::absolute(path));
  if (const TraceFile* none = nullptr; trace_file.compare_exchange_strong(none, file.get()))
    add_observer(file.release()->trace);
}

}  // namespace hotforge::runtime
