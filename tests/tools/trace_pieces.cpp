// Plans a program for some number of threads, runs it on one, and prints as JSON how it would have shared its work.
// bench/many_cores.py replays that.
//
//   trace_pieces THREADS PROGRAM [INPUT ...]      where an input is a file of raw bytes
//
// A task is a list of nanoseconds spent alone, of the names of steps that have just ended, and of jobs. A job has its
// `threads`, its `tasks`, and for those of a section the `later` ones that wait for each.

#include "import/files.h"
#include "import/import.h"
#include "runtime/executable.h"
#include "runtime/observer.h"
#include "support/settings.h"

namespace hotforge::tests {
namespace {

/// In nanoseconds. Unlike the clock, it stands still while another process has the core.
int64_t thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

class PieceTracer : public JobRecorder, public runtime::Observer {
 public:
  std::string trace(FunctionRef<void()> call) {
    out_.clear();
    write_task(call);
    return out_;
  }

  void run(int threads, int64_t tasks, const TaskGraph* graph, FunctionRef<void(int64_t)> body) override {
    write_time();
    out_ += fmt::format(R"(,{{"threads":{},"tasks":[)", threads);
    for (int64_t task = 0; task < tasks; ++task) {
      if (task > 0) out_ += ',';
      write_task([&] { body(task); });
    }
    out_ += R"(],"later":[)";
    for (int64_t task = 0; graph != nullptr && task < tasks; ++task)
      out_ += fmt::format("{}[{}]", task > 0 ? "," : "", fmt::join((*graph)[task], ","));
    out_ += "]},";
    since_ = thread_time();
  }

  void step_ran(const runtime::StepRun& run) override {
    if (run.one_tile) return;
    write_time();
    out_ += fmt::format(R"(,"{}",)", step_name(run.step));
    since_ = thread_time();
  }
  void program_ran(const runtime::Executable&, runtime::Interval) override {}

 private:
  void write_time() { out_ += std::to_string(thread_time() - since_); }

  void write_task(FunctionRef<void()> body) {
    out_ += '[';
    since_ = thread_time();
    body();
    write_time();
    out_ += ']';
  }

  std::string out_;
  int64_t since_ = 0;
};

void trace(std::span<char*> words) {
  require(words.size() >= 2, "it takes a number of threads, a program and its inputs");
  runtime::Options options = runtime::Options::from_environment();
  options.tier = runtime::Tier::Native;
  options.threads = static_cast<int>(parse_count("the number of threads", words[0], kMaxThreads));
  const auto tracer = std::make_shared<PieceTracer>();
  const runtime::Executable executable(import::read_program(import::read_file(words[1]), words[1]), options);
  const ir::Graph& graph = executable.graph();
  require(length(words) - 2 == graph.parameter_count, "the program takes {} inputs", graph.parameter_count);
  std::vector<Allocation> inputs;
  std::vector<runtime::Argument> arguments;
  for (ir::Value i = 0; i < graph.parameter_count; ++i) {
    const std::string bytes = import::read_file(words[2 + i]);
    require(length(bytes) == graph.type(i).bytes(), "{} does not hold {}", words[2 + i], graph.type(i));
    bytes.copy(inputs.emplace_back(length(bytes)).as<char>(), bytes.size());
    arguments.push_back({inputs.back().data()});
  }
  record_jobs(tracer.get());
  runtime::add_observer(tracer);
  // The first call pays for page faults, and any may find its caches taken by another process.
  constexpr int kCalls = 3;
  std::vector<std::string> traces;
  for (int call = 0; call < kCalls; ++call) {
    std::vector<Allocation> results(graph.results.size());
    traces.push_back(tracer->trace([&] { executable.run(arguments, results); }));
  }
  fmt::print("[{}]\n", fmt::join(traces, ","));
}

}  // namespace
}  // namespace hotforge::tests

int main(int count, char** arguments) try {
  hotforge::tests::trace({arguments + 1, arguments + count});
} catch (const std::exception& error) {
  std::fprintf(stderr, "trace_pieces: %s\n", error.what());
  return 1;
}
