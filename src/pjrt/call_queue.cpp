#include "pjrt/call_queue.h"

#include <pthread.h>

#include <cstdlib>
#include <list>
#include <thread>

#include "backends/llvm/headroom.h"
#include "runtime/interrupt.h"
#include "support/clock.h"
#include "support/fork_safe_mutex.h"
#include "support/thread_pool.h"

namespace hotforge::pjrt {
namespace {

using namespace std::chrono_literals;
using Lock = std::unique_lock<std::mutex>;

/// As on XLA. It bounds the memory that the arguments of waiting calls hold.
constexpr size_t kLongestQueue = 32;
/// An idle queue's thread ends after this long.
constexpr auto kIdleTime = 2s;
constexpr auto kPollTime = 20ms;
/// JAX looks for Ctrl-C five times a second while it waits, and has to find that before it finds the call's error.
constexpr int64_t kGraceNanoseconds = 500'000'000;
/// After Ctrl-C a call may take this many times its usual time.
constexpr int64_t kOverrun = 3;

thread_local bool runs_queue = false;

class Queues {
 public:
  Queues() { sem_init(&interrupts_, 0, 0); }

  bool add(const std::shared_ptr<QueuedCall>& call) {
    const runtime::Interrupts interrupts = runtime::keep_watching_interrupts(interrupts_);
    Lock lock(mutex_);
    wait_for_room(lock);
    Queue* queue = own_queue();
    if (queue == nullptr) queue = start_queue();
    if (queue == nullptr) return false;
    if (interrupts != runtime::Interrupts::Unseen && !has_watcher_)
      has_watcher_ = start_thread("ctrl-c", [this] { watch(); });
    queue->entries.push_back({call, interrupts});
    lock.unlock();
    work_.notify_all();
    return true;
  }

  void cancel(const PJRT_Client* client) {
    Lock lock(mutex_);
    progress_.wait(lock, [&] {
      bool is_done = true;
      for_each_entry([&](Entry& entry) {
        if (client != nullptr && entry.call->client != client) return;
        entry.call->cancelled = 1;
        is_done = false;
      });
      return is_done;
    });
  }

  /// A child has none of the threads, so every array has to be whole by then.
  void before_fork() {
    Lock lock(mutex_);
    ++forks_;
    progress_.wait(
        lock, [&] { return std::ranges::all_of(queues_, [](const Queue& queue) { return queue.entries.empty(); }); });
  }

  void after_fork() {
    const Lock lock(mutex_);
    --forks_;
    progress_.notify_all();
  }

 private:
  struct Entry {
    std::shared_ptr<QueuedCall> call;
    runtime::Interrupts interrupts;
    int64_t started = 0;
    int64_t interrupted = 0;
  };
  struct Queue {
    std::thread::id caller = std::this_thread::get_id();
    std::deque<Entry> entries;  ///< The first one is running.
  };

  template <class Visit>
  void for_each_entry(const Visit& visit) {
    for (Queue& queue : queues_) std::ranges::for_each(queue.entries, visit);
  }

  Queue* own_queue() {
    const auto own = std::ranges::find(queues_, std::this_thread::get_id(), &Queue::caller);
    return own != queues_.end() ? &*own : nullptr;
  }

  Queue* start_queue() {
    if (!native::has_headroom(native::kThreadBytes)) return nullptr;
    const auto queue = queues_.emplace(queues_.end());
    if (start_thread("queued-calls", [this, queue] { serve(queue); })) return &*queue;
    queues_.erase(queue);
    return nullptr;
  }

  void wait_for_room(Lock& lock) {
    const auto has_room = [&] { return own_queue() == nullptr || own_queue()->entries.size() < kLongestQueue; };
    if (!has_room()) {
      // After Ctrl-C the call is taken all the same, so that the caller gets to see the signal.
      const runtime::InterruptWatch watch(true);
      while (watch.flag() == 0 && !progress_.wait_for(lock, kPollTime, has_room)) {
      }
    }
    progress_.wait(lock, [&] { return forks_ == 0; });
  }

  void serve(std::list<Queue>::iterator queue) {
    runs_queue = true;
    Lock lock(mutex_);
    while (work_.wait_for(lock, kIdleTime, [&] { return !queue->entries.empty(); })) {
      queue->entries.front().started = now();
      std::shared_ptr<QueuedCall> call = queue->entries.front().call;
      lock.unlock();
      {
        const runtime::Cancellation cancellation(call->cancelled);
        call->run();
      }
      lock.lock();
      queue->entries.pop_front();
      lock.unlock();
      progress_.notify_all();
      // It may hold the last reference to its executable, whose destructor takes other locks.
      call = nullptr;
      lock.lock();
    }
    queues_.erase(queue);
  }

  static bool should_end(const Entry& entry) {
    const QueuedCall& call = *entry.call;
    if (std::ranges::all_of(call.outputs, &std::weak_ptr<Block>::expired)) return true;
    return entry.interrupts == runtime::Interrupts::Stop && entry.started != 0 &&
           now() > std::max(entry.interrupted + kGraceNanoseconds,
                            entry.started + kGraceNanoseconds + kOverrun * call.usual_nanoseconds);
  }

  [[noreturn]] void watch() {
    for (bool has_interrupted = false;;) {
      if (has_interrupted) std::this_thread::sleep_for(kPollTime);
      const bool is_new = (has_interrupted ? sem_trywait(&interrupts_) : sem_wait(&interrupts_)) == 0;
      const Lock lock(mutex_);
      has_interrupted = false;
      for_each_entry([&](Entry& entry) {
        if (is_new && entry.interrupts != runtime::Interrupts::Unseen && entry.interrupted == 0)
          entry.interrupted = now();
        if (entry.interrupted == 0) return;
        has_interrupted = true;
        if (should_end(entry)) entry.call->cancelled = 1;
      });
    }
  }

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  std::list<Queue> queues_;
  int forks_ = 0;
  bool has_watcher_ = false;
  sem_t interrupts_{};
};

std::atomic<Queues*> the_queues{nullptr};

Queues& queues() {
  [[maybe_unused]] static const bool registered = [] {
    // Handlers that are registered later run earlier, and calls need those mutexes to finish.
    static const auto* const earlier = new ForkSafeMutex;
    the_queues = new Queues;
    pthread_atfork([] { runs_queue ? void() : the_queues.load()->before_fork(); },
                   [] { runs_queue ? void() : the_queues.load()->after_fork(); }, [] { the_queues = new Queues; });
    // Not atexit, which does nothing here (see runtime/exit.cpp). A call may be using other libraries.
    on_exit([](int, void*) { cancel_calls(nullptr); }, nullptr);
    return earlier != nullptr;
  }();
  return *the_queues;
}

}  // namespace

void enqueue(const std::shared_ptr<QueuedCall>& call) {
  bool is_queued = false;
  try {
    is_queued = queues().add(call);
  } catch (const std::bad_alloc&) {
    is_queued = false;
  }
  if (!is_queued) call->run();
}

bool is_queue_thread() { return runs_queue; }

void cancel_calls(const PJRT_Client* client) {
  if (Queues* all = the_queues; all != nullptr && !runs_queue) all->cancel(client);
}

}  // namespace hotforge::pjrt
