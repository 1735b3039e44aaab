// A job lives on its owner's stack, and is offered in one of the pool's slots. Idle workers watch the slots. A thread
// may touch a job only while it is counted among the slot's visitors, and the owner leaves only when there are none.

#include "support/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <exception>
#include <memory>
#include <span>
#include <utility>

#include "support/clock.h"
#include "support/cpu.h"

namespace hotforge {
namespace {

/// Long enough to bridge the Python between two calls; waking a parked thread costs about as much.
constexpr int64_t kSpinNanoseconds = 100'000;
/// How late an idle owner may notice Ctrl-C.
constexpr int64_t kNapNanoseconds = 20'000'000;
constexpr size_t kStackBytes = 16 << 20;
/// With more jobs than this at once, no core is idle, and the rest run on their owners.
constexpr int kSlots = 4 * kMaxThreads;
/// Each woken worker wakes as many again, so that no thread makes a system call for each of the others.
constexpr int kWokenAtOnce = 2;
/// Processors fetch cache lines in pairs.
constexpr size_t kApart = 128;
constexpr auto kRelaxed = std::memory_order_relaxed;

class Job;

std::atomic<int> reserved_cores{0};
std::atomic<JobRecorder*> job_recorder{nullptr};

struct ThreadState {
  int worker = 0;  ///< Its number, from 1, if it is one.
  Job* job = nullptr;
};
thread_local ThreadState this_thread;

struct alignas(kApart) Slot {
  static constexpr uint32_t kOpen = 1U << 31;

  bool has_room() const { return offered.load() > 0 && (visitors.load() & ~kOpen) < most_visitors.load(kRelaxed); }
  bool wants_worker() const { return has_room() && outermost.load(kRelaxed)->seats.load(kRelaxed) > 0; }
  /// The help of the owner of that slot. Only a visitor can tell for sure.
  bool may_want(const Slot& own) const {
    return has_room() && outermost.load(kRelaxed) == own.outermost.load(kRelaxed) &&
           depth.load(kRelaxed) > own.depth.load(kRelaxed);
  }

  std::atomic<bool> taken{false};
  std::atomic<uint32_t> visitors{0};  ///< With kOpen while they may come in.
  std::atomic<uint32_t> most_visitors{0};
  std::atomic<int32_t> offered{0};  ///< Positive while a visitor would find a task.
  std::atomic<int32_t> depth{0};
  std::atomic<Slot*> outermost{nullptr};
  Job* job = nullptr;

  /// In an outermost slot: the owners, of its job or of one inside, that sleep, and the futex that they sleep on.
  alignas(kApart) std::atomic<int32_t> sleepers{0};
  std::atomic<uint32_t> alarms{0};
  /// And how many more workers may join those jobs.
  std::atomic<int32_t> seats{0};
};

void wake_owners(Slot* outermost) {
  if (outermost == nullptr || outermost->sleepers.load() == 0) return;
  ++outermost->alarms;
  syscall(SYS_futex, &outermost->alarms, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0);
}

/// Spins for a while, until `done()`. Returns whether it was.
template <class Done>
bool spin_until(const Done& done) {
  int64_t deadline = 0;
  for (int spins = 1; !done(); ++spins) {
    spin_pause();
    if (spins % 64 != 0) continue;
    if (deadline == 0) deadline = now() + kSpinNanoseconds;
    if (now() >= deadline) return false;
    // The thread that is waited for may need this very core.
    if (spins % 1024 == 0) sched_yield();
  }
  return true;
}

class Pool {
 public:
  Pool() { sem_init(&wakings_, 0, 0); }

  int workers() const { return workers_.load(kRelaxed); }

  void widen(int threads) {
    for (int count = workers_.load(kRelaxed); count < threads - 1; count = workers_.load(kRelaxed)) {
      if (!workers_.compare_exchange_strong(count, count + 1)) continue;
      ++idle_;
      if (start_thread("hotforge-worker", [this, count] { serve(count + 1); })) continue;
      --idle_;
      --workers_;
      break;
    }
  }

  Slot* take_slot() {
    for (int i = 0; i < kSlots; ++i) {
      if (slots_[i].taken.load(kRelaxed) || slots_[i].taken.exchange(true, std::memory_order_acquire)) continue;
      for (int used = used_.load(kRelaxed); used <= i && !used_.compare_exchange_weak(used, i + 1);) {
      }
      return &slots_[i];
    }
    return nullptr;
  }

  void call_workers(int wanted) {
    for (int woken = 0, parked = parked_.load(); parked > 0 && woken < kWokenAtOnce && idle_.load() < wanted;) {
      if (!parked_.compare_exchange_weak(parked, parked - 1)) continue;
      ++idle_;
      sem_post(&wakings_);
      --parked;
      ++woken;
    }
  }

  /// Works on some job: for an idle worker any, and otherwise one inside `own`. Returns whether there was one.
  bool help(const Job* own);
  bool has_work_inside(const Job& own) const;

 private:
  bool visit(Slot& slot, const Job* own);
  bool some_job_wants_worker() const {
    return std::ranges::any_of(std::span(slots_).first(used_.load()), &Slot::wants_worker);
  }

  [[noreturn]] void serve(int number) {
    this_thread.worker = number;
    const FloatMode mode(FloatMode::Subnormals::Flush);
    for (;;) {
      if (spin_until([&] { return help(nullptr); })) continue;
      --idle_;
      ++parked_;
      // An owner that came just now has counted on this worker, and has woken none.
      if (some_job_wants_worker()) call_workers(idle_ + 1);
      while (sem_wait(&wakings_) != 0) {
      }
    }
  }

  std::array<Slot, kSlots> slots_;
  alignas(kApart) std::atomic<int> used_{0};  ///< No later slot has ever been taken.
  std::atomic<int> workers_{0};
  std::atomic<int> parked_{0};
  alignas(kApart) std::atomic<int> idle_{0};  ///< Workers that look for a job, or are waking up to.
  sem_t wakings_{};
};

std::atomic<Pool*> the_pool{nullptr};

Pool& pool() {
  if (Pool* existing = the_pool.load(std::memory_order_acquire)) return *existing;
  // A forked child has no workers: it abandons the parent's pool.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    the_pool = nullptr;
    reserved_cores = 0;
  });
  auto fresh = std::make_unique<Pool>();
  Pool* first = nullptr;
  return the_pool.compare_exchange_strong(first, fresh.get()) ? *fresh.release() : *first;
}

class Job {
 public:
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Runs tasks for as long as there are some to take.
  void work_on() {
    ThreadState& thread = this_thread;
    Job* const outer = std::exchange(thread.job, this);
    take_tasks(thread.worker);
    thread.job = outer;
  }

  bool is_inside(const Job* other) const {
    return parent_ != nullptr && (parent_ == other || parent_->is_inside(other));
  }
  const Slot& slot() const { return *slot_; }

  /// Seats are counted only where the pool has more workers than the outermost job may have.
  bool take_seat() {
    if (!outermost_->counts_seats_ || outermost_->slot_->seats.fetch_sub(1, kRelaxed) > 0) return true;
    leave_seat();
    return false;
  }
  void leave_seat() {
    if (outermost_->counts_seats_) outermost_->slot_->seats.fetch_add(1, kRelaxed);
  }

 protected:
  Job(Pool& pool, Slot& slot, int threads, FunctionRef<void(int64_t)> body)
      : pool_(pool),
        slot_(&slot),
        body_(body),
        parent_(this_thread.job),
        outermost_(parent_ != nullptr ? parent_->outermost_ : this),
        counts_seats_(parent_ == nullptr && pool.workers() >= threads) {
    if (parent_ == nullptr && slot.seats.load(kRelaxed) != threads - 1) slot.seats.store(threads - 1, kRelaxed);
  }
  ~Job() = default;

  virtual void take_tasks(int worker) = 0;

  void open(int helpers, int32_t offered) {
    slot_->job = this;
    slot_->most_visitors.store(helpers, kRelaxed);
    slot_->depth.store(parent_ != nullptr ? parent_->slot_->depth.load(kRelaxed) + 1 : 0, kRelaxed);
    slot_->outermost.store(outermost_->slot_, kRelaxed);
    slot_->offered.store(offered, std::memory_order_release);
    slot_->visitors.fetch_or(Slot::kOpen);
  }

  void announce(int helpers) const {
    pool_.call_workers(helpers);
    wake_owners(outermost_->slot_);
  }

  void run_task(int64_t task) {
    if (!failed_.load(kRelaxed)) guard([&] { body_(task); });
  }

  template <class Body>
  void guard(const Body& body) {
    try {
      body();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  /// Meanwhile the owner helps only with jobs inside its own, which it has to wait for in any case.
  template <class Done, class Idle>
  void wait_until(const Done& done, const Idle& while_idle) {
    Slot& outermost = *outermost_->slot_;
    const auto goes_on = [&] { return done() || pool_.help(this); };
    while (!done()) {
      guard(while_idle);
      if (spin_until(goes_on)) continue;
      for (bool woken = false; !woken;) {
        const uint32_t alarms = outermost.alarms.load();
        ++outermost.sleepers;
        const timespec nap{0, kNapNanoseconds};
        if (!done() && !pool_.has_work_inside(*this))
          syscall(SYS_futex, &outermost.alarms, FUTEX_WAIT_PRIVATE, alarms, &nap, nullptr, 0);
        --outermost.sleepers;
        woken = goes_on();
        guard(while_idle);
      }
    }
  }

  void close() {
    if (slot_->visitors.fetch_and(~Slot::kOpen) != Slot::kOpen)
      wait_until([&] { return slot_->visitors.load() == 0; }, [] {});
    slot_->taken.store(false, std::memory_order_release);
    if (error_) std::rethrow_exception(error_);
  }

  Pool& pool_;
  Slot* const slot_;

 private:
  FunctionRef<void(int64_t)> body_;
  Job* const parent_;
  Job* const outermost_;
  const bool counts_seats_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

class RangeJob final : public Job {
 public:
  RangeJob(Pool& pool, Slot& slot, int threads, FunctionRef<void(int64_t)> body) : Job(pool, slot, threads, body) {}

  void run(int threads, int64_t tasks) {
    share_count_ = std::min(threads, kMostShares);
    for (int i = 0; i < share_count_; ++i) shares_[i] = {tasks * i / share_count_, tasks * (i + 1) / share_count_};
    open(threads - 1, 1);
    announce(threads - 1);
    work_on();
    close();
  }

 private:
  /// It bounds the stack that a job takes. Further threads start on a share that another has too.
  static constexpr int kMostShares = 64;

  struct alignas(kApart) Share {
    int64_t next;
    int64_t end;
  };

  void take_tasks(int worker) override {
    for (int turn = 0; turn < share_count_; ++turn) {
      Share& share = shares_[(worker + turn) % share_count_];
      const std::atomic_ref next(share.next);
      while (next.load(kRelaxed) < share.end) {
        if (const int64_t task = next.fetch_add(1, kRelaxed); task < share.end) run_task(task);
      }
    }
    if (slot_->offered.load(kRelaxed) != 0) slot_->offered.store(0, kRelaxed);
  }

  int share_count_ = 0;
  std::array<Share, kMostShares> shares_;
};

class GraphJob final : public Job {
 public:
  /// What may fail to be allocated, and so is made before a slot is taken.
  struct Counters {
    explicit Counters(const TaskGraph& graph) : waits(graph.size()), ready(graph.size()) {
      for (const std::vector<int32_t>& later : graph) {
        for (const int32_t task : later) waits[task].store(waits[task].load(kRelaxed) + 1, kRelaxed);
      }
    }
    std::vector<std::atomic<int32_t>> waits;
    /// A queue of task numbers plus one. Each task enters it at most once.
    std::vector<std::atomic<int32_t>> ready;
  };

  GraphJob(Pool& pool, Slot& slot, int threads, FunctionRef<void(int64_t)> body, const TaskGraph& graph,
           Counters& counters)
      : Job(pool, slot, threads, body), graph_(graph), counters_(counters), unfinished_(std::ssize(graph)) {}

  void run(int threads, FunctionRef<void()> while_idle) {
    for (int32_t task = 0; task < std::ssize(graph_); ++task) {
      if (counters_.waits[task].load(kRelaxed) == 0) enqueue(task);
    }
    const int32_t ready = pushed_.load(kRelaxed);
    open(threads - 1, ready);
    announce(std::min(threads, ready) - 1);
    do {
      work_on();
      wait_until([&] { return unfinished_.load() == 0 || slot_->offered.load() > 0; }, while_idle);
    } while (unfinished_.load() > 0);
    close();
  }

 private:
  void enqueue(int32_t task) { counters_.ready[pushed_++].store(task + 1, std::memory_order_release); }

  /// Returns -1 if no task is ready.
  int32_t dequeue() {
    for (int32_t offered = slot_->offered.load(); offered > 0;) {
      if (!slot_->offered.compare_exchange_weak(offered, offered - 1)) continue;
      const std::atomic<int32_t>& entry = counters_.ready[popped_++];
      while (!spin_until([&] { return entry.load(std::memory_order_acquire) != 0; })) {
      }
      return entry.load(kRelaxed) - 1;
    }
    return -1;
  }

  /// A thread goes on with the first task that it makes ready, whose inputs are in its cache.
  void take_tasks(int) override {
    for (int32_t task = dequeue(); task >= 0;) {
      run_task(task);
      int32_t next = -1;
      int32_t others = 0;
      for (const int32_t later : graph_[task]) {
        if (--counters_.waits[later] > 0) continue;
        if (next >= 0) enqueue(later), ++others;
        if (next < 0) next = later;
      }
      if (others > 0) announce(slot_->offered += others);
      --unfinished_;
      task = next >= 0 ? next : dequeue();
    }
  }

  const TaskGraph& graph_;
  Counters& counters_;
  std::atomic<int32_t> pushed_{0};
  std::atomic<int32_t> popped_{0};
  std::atomic<int64_t> unfinished_;
};

bool Pool::help(const Job* own) {
  for (int i = 0, used = used_.load(kRelaxed); i < used; ++i) {
    Slot& slot = slots_[i];
    if ((own != nullptr ? slot.may_want(own->slot()) : slot.wants_worker()) && visit(slot, own)) return true;
  }
  return false;
}

bool Pool::has_work_inside(const Job& own) const {
  return std::ranges::any_of(std::span(slots_).first(used_.load()),
                             [&](const Slot& slot) { return slot.may_want(own.slot()); });
}

bool Pool::visit(Slot& slot, const Job* own) {
  const uint32_t before = slot.visitors.fetch_add(1);
  const int room = static_cast<int>(slot.most_visitors.load(kRelaxed) - (before & ~Slot::kOpen));
  const bool admitted =
      (before & Slot::kOpen) != 0 && room > 0 && (own != nullptr ? slot.job->is_inside(own) : slot.job->take_seat());
  if (admitted) {
    if (own == nullptr) --idle_;
    // Another job may have counted on this worker too.
    call_workers(std::max(room - 1, own == nullptr && some_job_wants_worker() ? 1 : 0));
    slot.job->work_on();
    if (own == nullptr) slot.job->leave_seat(), ++idle_;
  }
  Slot* const outermost = slot.outermost.load(kRelaxed);
  if (const uint32_t left = --slot.visitors; admitted || left == 0) wake_owners(outermost);
  return admitted;
}

int usable_threads(int threads) {
  if (const int reserved = reserved_cores.load(kRelaxed); reserved > 0) {
    static const int cores = available_cores();
    threads = std::min(threads, cores - reserved);
  }
  return std::min(threads, kMaxThreads);
}

/// Null if the caller has to work alone.
Slot* slot_for(int threads) {
  if (threads <= 1) return nullptr;
  pool().widen(threads);
  return pool().take_slot();
}

}  // namespace

void parallel_for(int threads, int64_t tasks, FunctionRef<void(int64_t)> body) {
  if (threads > 1 && tasks > 1) {
    if (JobRecorder* recorder = job_recorder.load(kRelaxed)) return recorder->run(threads, tasks, nullptr, body);
    threads = usable_threads(threads);
    if (Slot* slot = slot_for(threads))
      return RangeJob(pool(), *slot, threads, body).run(static_cast<int>(std::min<int64_t>(threads, tasks)), tasks);
  }
  for (int64_t task = 0; task < tasks; ++task) body(task);
}

void parallel_graph(int threads, const TaskGraph& graph, FunctionRef<void(int64_t)> body,
                    FunctionRef<void()> while_idle) {
  if (JobRecorder* recorder = job_recorder.load(kRelaxed))
    return recorder->run(threads, std::ssize(graph), &graph, body);
  GraphJob::Counters counters(graph);
  threads = usable_threads(threads);
  if (Slot* slot = slot_for(threads))
    return GraphJob(pool(), *slot, threads, body, graph, counters).run(threads, while_idle);
  for (int64_t task = 0; task < std::ssize(graph); ++task) body(task);
}

void widen_pool(int threads) { pool().widen(std::min(threads, kMaxThreads)); }

void record_jobs(JobRecorder* recorder) { job_recorder = recorder; }

bool start_thread(const char* name, std::function<void()> body) {
  struct Start {
    const char* name;
    std::function<void()> body;
  };
  auto* start = new Start{name, std::move(body)};
  const auto entry = [](void* argument) -> void* {
    const std::unique_ptr<Start> owned(static_cast<Start*>(argument));
    pthread_setname_np(pthread_self(), owned->name);
    owned->body();
    return nullptr;
  };
  sigset_t all;
  sigset_t saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread{};
  const bool started = pthread_create(&thread, &attributes, entry, start) == 0;
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
  if (!started) delete start;
  return started;
}

ReservedCore::ReservedCore() { ++reserved_cores; }
ReservedCore::~ReservedCore() { --reserved_cores; }

}  // namespace hotforge
