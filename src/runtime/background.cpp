#include "runtime/background.h"

#include <cstdio>
#include <vector>

#include "backends/llvm/headroom.h"
#include "support/fork_safe_mutex.h"
#include "support/thread_pool.h"

namespace hotforge::runtime {
namespace {

/// Its thread exists only while there is work.
class Compiler {
 public:
  void add(std::weak_ptr<Code> code) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(code));
    if (running_) return;
    running_ = native::has_headroom(native::kThreadBytes) && start_thread("hotforge-llvm", [this] { work(); });
    if (running_) return;
    queue_.clear();
    warn("there is no room for the compiler's thread");
  }

  int64_t pending() {
    const std::lock_guard lock(mutex_);
    return length(queue_) + static_cast<int>(running_);
  }

 private:
  /// The interpreter gives the same results, so the program goes on.
  void warn(const char* reason) {
    if (!has_warned_.exchange(true)) std::fprintf(stderr, "hotforge: some code stays in the interpreter: %s\n", reason);
  }

  /// Code is released only outside the lock, because unloading it takes another.
  std::shared_ptr<Code> take_hottest() {
    std::vector<std::shared_ptr<Code>> alive;
    const std::lock_guard lock(mutex_);
    try {
      alive.reserve(queue_.size());
    } catch (const std::bad_alloc&) {
      queue_.clear();
      warn("out of memory");
    }
    for (const std::weak_ptr<Code>& queued : queue_) {
      if (std::shared_ptr<Code> code = queued.lock()) alive.push_back(std::move(code));
    }
    running_ = !alive.empty();
    if (running_)
      std::iter_swap(std::ranges::max_element(alive, {}, [](const auto& code) { return code->heat(); }),
                     alive.end() - 1);
    queue_.assign(alive.begin(), alive.end() - static_cast<int>(running_));
    current_ = running_ ? alive.back() : nullptr;
    return running_ ? alive.back() : nullptr;
  }

  void work() {
    const ReservedCore core;
    while (const std::shared_ptr<Code> code = take_hottest()) {
      try {
        code->make_native();
      } catch (const std::exception& error) {
        warn(error.what());
      }
    }
  }

  /// The child has no thread. Its next request starts one, which also does what the parent had left.
  void after_fork() {
    running_ = false;
    queue_.push_back(current_);
  }

  ForkSafeMutex mutex_{ForkSafeMutex::Level::Leaf, [this] { after_fork(); }};
  std::vector<std::weak_ptr<Code>> queue_;
  std::weak_ptr<Code> current_;
  bool running_ = false;
  std::atomic<bool> has_warned_{false};
};

Compiler& compiler() {
  static auto* instance = new Compiler;
  return *instance;
}

}  // namespace

void compile_in_background(std::weak_ptr<Code> code) { compiler().add(std::move(code)); }

int64_t pending_compiles() { return compiler().pending(); }

}  // namespace hotforge::runtime
