#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "support/function_ref.h"

/// One pool of workers serves the process. It takes any number of jobs, from any threads and from inside other jobs.
/// A job and all the jobs inside it keep to the outermost one's number of threads. The caller always works on its own
/// job, so none has to wait for a worker.
namespace hotforge {

constexpr int kMaxThreads = 256;

/// Runs `body(task)` for each task below `tasks` on up to `threads` threads, and rethrows the first exception. Each
/// thread starts on the same share of the tasks every time, where it may find its data in cache, and then helps the
/// others.
void parallel_for(int threads, int64_t tasks, FunctionRef<void(int64_t)> body);

/// For each task, the later ones that wait for it.
using TaskGraph = std::vector<std::vector<int32_t>>;

/// The same for tasks that wait for each other. While the caller has nothing to do it calls `while_idle` now and then,
/// and an exception from that counts like one from a task. After an exception no more tasks start.
void parallel_graph(int threads, const TaskGraph& graph, FunctionRef<void(int64_t)> body,
                    FunctionRef<void()> while_idle);

/// The pool has one worker less than the most threads that a job has asked for. Callers that share a budget of threads
/// between their jobs name it here.
void widen_pool(int threads);

/// While one is set, each job of the process is handed to it, and runs on its caller alone.
class JobRecorder {
 public:
  virtual ~JobRecorder() = default;
  /// Has to run the tasks in order. `graph` is null for those of `parallel_for`.
  virtual void run(int threads, int64_t tasks, const TaskGraph* graph, FunctionRef<void(int64_t)> body) = 0;
};
void record_jobs(JobRecorder* recorder);

/// Starts a detached thread that receives no signals. Returns false if the system refuses.
bool start_thread(const char* name, std::function<void()> body);

/// While one exists, the pool leaves a core to the thread that made it.
class ReservedCore {
 public:
  ReservedCore();
  ~ReservedCore();
  ReservedCore(const ReservedCore&) = delete;
  ReservedCore& operator=(const ReservedCore&) = delete;
};

}  // namespace hotforge
