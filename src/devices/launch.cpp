#include "devices/launch.h"

#include <condition_variable>
#include <thread>
#include <utility>

#include "devices/exchange.h"
#include "devices/helper.h"
#include "runtime/interrupt.h"
#include "support/thread_pool.h"

namespace hotforge::devices {
namespace {

using kernel::Collective;
using Lock = std::unique_lock<std::mutex>;

/// A thread works only while it holds one of the budget's turns. It runs one device after another, and a device that
/// waits for others passes its turn on. So a program without collectives uses no more threads than the budget.
class Launch final : public Helper::Job {
 public:
  Launch(Cluster& cluster, std::span<const int> processes, int threads, FunctionRef<void(int64_t, kernel::Peers&)> body)
      : cluster_(cluster),
        processes_(processes),
        body_(body),
        threads_(threads),
        local_(std::ranges::count(processes, cluster.process())),
        seats_(processes.size()) {
    for (int64_t id = 0; id < length(processes); ++id) {
      if (processes[id] != cluster.process()) continue;
      LocalDevice& device = local_[active_];
      device.launch = this;
      device.id = id;
      device.position = active_++;
      seats_[id] = &device;
    }
  }

  void run() {
    if (threads_per_device(threads_, length(local_)) > 1) widen_pool(threads_);
    Lock lock(mutex_);
    for (int64_t turn = 1; turn < std::min<int64_t>(threads_, length(local_)); ++turn) pass_turn();
    run_devices(lock);
    for (size_t i = 0; i < helpers_.size(); ++i) {
      if (!helpers_[i]->withdraw(*this)) continue;
      --helping_;
      pass_turn();
    }
    sleep(lock, helpers_left_, true, [&] { return helping_ == 0; });
    if (!error_) return;
    if (length(local_) < length(processes_)) cluster_.disconnect();
    std::rethrow_exception(error_);
  }

  void work() noexcept override {
    const runtime::Cancellation cancellation(cancelled_);
    Lock lock(mutex_);
    run_devices(lock);
  }

  void leave() noexcept override {
    const Lock lock(mutex_);
    if (--helping_ == 0) helpers_left_.notify_one();
  }

 private:
  struct LocalDevice : kernel::Peers {
    int64_t device() const override { return id; }
    void meet(const Collective& collective, const void* operand, void* result) override {
      arrays = {launch->cluster_.process(), static_cast<const std::byte*>(operand), static_cast<std::byte*>(result)};
      launch->meet(*this, collective);
    }

    Launch* launch = nullptr;
    int64_t id = 0;
    int64_t position = 0;
    Member arrays{};
    /// Set until the last member of its group comes.
    const Collective* waits_at = nullptr;
    std::atomic<bool> may_go{false};
    std::condition_variable woken;
  };

  bool is_crowded() const { return length(local_) > threads_; }
  bool on_calling_thread() const { return std::this_thread::get_id() == caller_; }

  void run_devices(Lock& lock) {
    while (next_ < length(local_) && !error_) {
      LocalDevice& device = local_[next_++];
      unlocked(lock, [&] { body_(device.position, device); });
      deactivate();
    }
    pass_turn();
  }

  template <class Work>
  void unlocked(Lock& lock, const Work& work) {
    lock.unlock();
    std::exception_ptr error;
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (error) stop(error);
  }

  void stop(const std::exception_ptr& error) {
    if (error_) return;
    error_ = error;
    cancelled_ = 1;
    for (LocalDevice& device : local_) {
      if (std::exchange(device.waits_at, nullptr) != nullptr) resume(device);
    }
  }

  /// For a device that ends or starts to wait. If it was the last that could go on, none ever will.
  void deactivate() {
    if (--active_ > 0) return;
    const auto stuck =
        std::ranges::find_if(local_, [](const LocalDevice& device) { return device.waits_at != nullptr; });
    if (stuck == local_.end()) return;
    stop(std::make_exception_ptr(
        Error(ErrorKind::FailedPrecondition,
              fmt::format("device {} waits for devices that have finished or wait elsewhere", stuck->id))
            .at(stuck->waits_at->location, ir::info(stuck->waits_at->op).name)));
  }

  void pass_turn() {
    if (!queue_.empty()) {
      wake(*queue_.front());
      queue_.erase(queue_.begin());
    } else if (next_ == length(local_) || error_) {
      ++spare_turns_;
    } else if (Helper* helper = Helper::offer(*this, length(helpers_) + 1 < threads_)) {
      helpers_.push_back(helper);
      ++helping_;
    } else {
      ++spare_turns_;
      stop(std::make_exception_ptr(Error(ErrorKind::OutOfMemory, "the system refuses a thread for another device")));
    }
  }

  static void wake(LocalDevice& device) {
    device.may_go = true;
    device.woken.notify_one();
  }

  void resume(LocalDevice& device) {
    if (is_crowded() && spare_turns_ == 0) return queue_.push_back(&device);
    --spare_turns_;
    wake(device);
  }

  template <class Done>
  void sleep(Lock& lock, std::condition_variable& condition, bool spins, const Done& done) {
    if (spins && !done()) unlocked(lock, [&] { spin_briefly(done); });
    if (done()) return;
    if (!on_calling_thread()) return condition.wait(lock, done);
    while (!condition.wait_for(lock, std::chrono::milliseconds(50), done)) unlocked(lock, [&] { check_interrupt(); });
  }

  /// Most waits are too short to be worth watching for Ctrl-C.
  void check_interrupt() {
    if (!interrupts_) interrupts_.emplace(true);
    if (interrupts_->flag() != 0) runtime::InterruptWatch::handle();
  }

  void await_turn(Lock& lock, LocalDevice& self) {
    sleep(lock, self.woken, !is_crowded(), [&] { return self.may_go.load(); });
    self.may_go = false;
  }

  void meet(LocalDevice& self, const Collective& collective) {
    require(collective.group_of.size() == seats_.size(), "is for {} devices, and the program runs on {}",
            collective.group_of.size(), seats_.size());
    const int64_t group = collective.group_of[self.id];
    Lock lock(mutex_);
    if (error_) throw Interrupted();
    const bool is_last = std::ranges::all_of(collective.groups[group], [&](int64_t id) {
      const LocalDevice* other = seats_[id];
      return other == nullptr || other == &self ||
             (other->waits_at != nullptr && other->waits_at->signature == collective.signature);
    });
    if (is_last) {
      serve_group(lock, self, collective, group);
    } else {
      self.waits_at = &collective;
      deactivate();
      if (is_crowded()) pass_turn();
      await_turn(lock, self);
    }
    // The error that counts is the first one, which `run` throws.
    if (error_) throw Interrupted();
  }

  /// The last member to come does the work of all, so that a collective takes one meeting.
  void serve_group(Lock& lock, LocalDevice& self, const Collective& collective, int64_t group) {
    SmallVector<Member, 16> members;
    SmallVector<LocalDevice*, 16> served;
    for (const int64_t id : collective.groups[group]) {
      members.push_back(seats_[id] != nullptr ? seats_[id]->arrays : Member{processes_[id]});
      if (seats_[id] == nullptr) continue;
      seats_[id]->waits_at = nullptr;
      served.push_back(seats_[id]);
    }
    active_ += length(served) - 1;
    // Another process may be waiting for another group, which needs a turn to get there.
    const bool yields = is_crowded() && served.size() < members.size() && served.size() < local_.size();
    if (yields) pass_turn();
    const auto check = [&] {
      if (on_calling_thread()) check_interrupt();
      if (cancelled_ != 0) throw Interrupted();
    };
    unlocked(lock, [&] {
      const auto threads = static_cast<int>(std::max<int64_t>(1, threads_ * length(served) / length(local_)));
      try {
        exchange({collective, group, {members.data(), members.size()}, cluster_, threads, check});
      } catch (const Interrupted&) {
        throw;
      } catch (const Error& error) {
        throw error.at(collective.location, ir::info(collective.op).name);
      }
    });
    for (LocalDevice* device : served) {
      if (device != &self || yields) resume(*device);
    }
    if (yields) await_turn(lock, self);
  }

  Cluster& cluster_;
  std::span<const int> processes_;
  FunctionRef<void(int64_t, kernel::Peers&)> body_;
  int threads_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::optional<runtime::InterruptWatch> interrupts_;
  std::vector<LocalDevice> local_;
  /// For each of the program's devices. Null for those of other processes.
  SmallVector<LocalDevice*, 16> seats_;

  std::mutex mutex_;
  int64_t next_ = 0;    ///< The first device that has not started.
  int64_t active_ = 0;  ///< Devices that have not ended, and do not wait for one of this process.
  int64_t spare_turns_ = 0;
  SmallVector<LocalDevice*, 16> queue_;  ///< Those that lack only a turn.
  SmallVector<Helper*, 16> helpers_;
  std::atomic<int64_t> helping_{0};
  std::condition_variable helpers_left_;
  std::exception_ptr error_;
  std::atomic<int32_t> cancelled_{0};
};

}  // namespace

void launch(Cluster& cluster, std::span<const int> processes, int threads,
            FunctionRef<void(int64_t, kernel::Peers&)> body) {
  Launch(cluster, processes, threads, body).run();
}

}  // namespace hotforge::devices
