#include "support/fork_safe_mutex.h"

#include <pthread.h>

#include <atomic>
#include <vector>

namespace hotforge {
namespace {

struct Entry {
  std::mutex* mutex;
  ForkSafeMutex::Level level;
  std::function<void()> in_child;
  Entry* next;
};

// Lock-free, because a thread may construct a leaf while fork() waits for its outer mutex.
std::atomic<Entry*> entries{nullptr};
thread_local std::vector<Entry*> held;

void lock_all() {
  for (const auto level : {ForkSafeMutex::Level::Outer, ForkSafeMutex::Level::Leaf}) {
    for (Entry* entry = entries.load(); entry != nullptr; entry = entry->next) {
      if (entry->level != level) continue;
      entry->mutex->lock();
      held.push_back(entry);
    }
  }
}

void unlock_all() {
  for (Entry* entry : held) entry->mutex->unlock();
  held.clear();
}

void unlock_all_in_child() {
  for (Entry* entry : held) {
    if (entry->in_child) entry->in_child();
  }
  unlock_all();
}

}  // namespace

ForkSafeMutex::ForkSafeMutex(Level level, std::function<void()> in_child) {
  [[maybe_unused]] static const int registered = pthread_atfork(lock_all, unlock_all, unlock_all_in_child);
  auto* entry = new Entry{this, level, std::move(in_child), entries.load()};
  while (!entries.compare_exchange_weak(entry->next, entry)) {
  }
}

}  // namespace hotforge
