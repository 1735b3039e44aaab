#include "devices/helper.h"

#include <pthread.h>

#include <memory>
#include <mutex>
#include <vector>

#include "support/thread_pool.h"

namespace hotforge::devices {
namespace {

struct Idle {
  std::mutex mutex;
  std::vector<Helper*> helpers;
};

Idle& idle() {
  static Idle* instance = [] {
    // A forked child has none of the threads.
    pthread_atfork(nullptr, nullptr, [] { instance = new Idle; });
    return new Idle;
  }();
  return *instance;
}

Helper* take_idle() {
  const std::lock_guard lock(idle().mutex);
  if (idle().helpers.empty()) return nullptr;
  Helper* helper = idle().helpers.back();
  idle().helpers.pop_back();
  return helper;
}

}  // namespace

Helper* Helper::offer(Job& job, bool spins) {
  Helper* helper = take_idle();
  if (helper == nullptr) {
    auto fresh = std::make_unique<Helper>();
    if (!start_thread("hotforge-device", [self = fresh.get()] { self->serve(); })) return nullptr;
    helper = fresh.release();
  }
  helper->spins_ = spins;
  helper->job_ = &job;
  ++helper->offers_;
  helper->offers_.notify_one();
  return helper;
}

bool Helper::withdraw(Job& job) {
  Job* offered = &job;
  if (!job_.compare_exchange_strong(offered, nullptr)) return false;
  become_idle();
  return true;
}

void Helper::become_idle() {
  const std::lock_guard lock(idle().mutex);
  idle().helpers.push_back(this);
}

void Helper::serve() {
  for (;;) {
    const uint32_t seen = offers_;
    if (Job* job = job_.exchange(nullptr)) {
      job->work();
      become_idle();
      job->leave();
      continue;
    }
    if (spins_) spin_briefly([&] { return offers_ != seen; });
    offers_.wait(seen);
  }
}

}  // namespace hotforge::devices
