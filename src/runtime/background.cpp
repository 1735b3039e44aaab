#include "runtime/background.h"

#include <cstdio>
#include <thread>
#include <vector>

#include "backends/llvm/headroom.h"
#include "support/clock.h"
#include "support/fork_safe_mutex.h"
#include "support/thread_pool.h"

namespace hotforge::runtime {
namespace {

/// Code that has lost this share of its compile time is taken to lose the rest too, and may take a core from a call.
constexpr double kPayingHeat = 0.25;
/// A caller that pauses for less than this between its calls has no core to spare.
constexpr int64_t kPauseNanoseconds = 2'000'000;
/// Cooler code takes a busy core after this wait, so that the queue ends. That is about a twentieth of one core.
constexpr int64_t kLongestWaitNanoseconds = 150'000'000;
constexpr std::chrono::milliseconds kLookAgain{4};

std::atomic<int64_t> busy_calls{0};
std::atomic<int64_t> last_busy{0};

bool is_core_free() { return busy_calls <= 0 && now() - last_busy > kPauseNanoseconds; }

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
  /// Gives null if there is none, or none that should start now.
  std::shared_ptr<Code> take_hottest(bool has_waited, bool& has_more) {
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
    has_more = running_ = !alive.empty();
    if (running_)
      std::iter_swap(std::ranges::max_element(alive, {}, [](const auto& code) { return code->heat(); }),
                     alive.end() - 1);
    const bool starts = running_ && (has_waited || alive.back()->heat() >= kPayingHeat || is_core_free());
    queue_.assign(alive.begin(), alive.end() - static_cast<int>(starts));
    current_ = starts ? alive.back() : nullptr;
    return starts ? alive.back() : nullptr;
  }

  void work() {
    int64_t idle_since = now();
    for (bool has_more = true; has_more;) {
      if (const std::shared_ptr<Code> code = take_hottest(now() - idle_since > kLongestWaitNanoseconds, has_more)) {
        const ReservedCore core;
        try {
          code->make_native();
        } catch (const std::exception& error) {
          warn(error.what());
        }
        idle_since = now();
      } else if (has_more) {
        std::this_thread::sleep_for(kLookAgain);
      }
    }
  }

  /// The child has no thread. Its next request starts one, which also does what the parent had left.
  void after_fork() {
    running_ = false;
    busy_calls = 0;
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

BusyCores::BusyCores(bool are_busy) : are_busy_(are_busy) {
  if (are_busy_) ++busy_calls;
}

BusyCores::~BusyCores() {
  if (!are_busy_) return;
  last_busy = now();
  --busy_calls;
}

int64_t pending_compiles() { return compiler().pending(); }

}  // namespace hotforge::runtime
