#include "runtime/code.h"

#include <unordered_map>

#include "runtime/background.h"
#include "runtime/disk_cache.h"
#include "runtime/observer.h"
#include "runtime/perf_map.h"
#include "support/fork_safe_mutex.h"
#include "support/function_ref.h"

namespace hotforge::runtime {
namespace {

/// A program that has run twice will probably run many times.
constexpr double kRepeatedHeat = 0.02;

std::atomic<int64_t> native_count{0};
std::atomic<int64_t> native_total_bytes{0};
std::atomic<int64_t> compiles{0};
std::atomic<int64_t> disk_hits{0};

/// Holds no code alive, so its bound is that of the programs: those in use, and those in the program cache.
class SharedCode {
 public:
  /// Returns the equal code that is already shared, or else shares new code.
  std::shared_ptr<Code> share(Digest digest, const Options& options, FunctionRef<std::shared_ptr<Code>()> make) {
    Hasher hasher;
    hasher.add_digest(digest);
    hasher.add(options.isa, options.tier);
    hasher.add_text(options.cache_dir);
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= sweep_at_) sweep();
    std::weak_ptr<Code>& entry = entries_[hasher.finish()];
    std::shared_ptr<Code> code = entry.lock();
    if (!code) entry = code = make();
    return code;
  }

  int64_t count() {
    const std::lock_guard lock(mutex_);
    sweep();
    return length(entries_);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    entries_.clear();
  }

 private:
  void sweep() {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * entries_.size() + 1024;
  }

  ForkSafeMutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<Code>, DigestHash> entries_;
  size_t sweep_at_ = 0;
};

SharedCode& shared_code() {
  static auto* instance = new SharedCode;
  return *instance;
}

}  // namespace

Code::Code(const kernel::Step& step, Digest digest, int64_t size, const Options& options)
    : isa_(options.isa),
      op_(step.op),
      location_(step.location),
      digest_(digest),
      cache_dir_(options.cache_dir),
      compile_time_(2e6 + 4e4 * static_cast<double>(size)) {}

Code::~Code() {
  native_count -= static_cast<int>(loaded_ != nullptr);
  native_total_bytes -= native_bytes_;
}

void Code::warm(double nanoseconds, Urgency urgency) {
  // Threads may lose each other's additions, which only delays the compile a little.
  const double before = spent_.load(std::memory_order_relaxed);
  spent_.store(before + nanoseconds, std::memory_order_relaxed);
  if (before + nanoseconds < kRepeatedHeat * compile_time_ || queued_.load(std::memory_order_relaxed)) return;
  if (!searched_disk_.load(std::memory_order_relaxed) && !searched_disk_.exchange(true) && load_from_disk()) return;
  if ((urgency == Urgency::Repeated || before >= compile_time_) && !queued_.exchange(true))
    compile_in_background(weak_from_this());
}

std::string Code::name() const {
  const std::string name = kernel::code_name(op_, digest_);
  return location_.known() ? fmt::format("{} ({})", name, short_location(location_)) : name;
}

bool Code::load_from_disk() {
  const int64_t begin = now();
  const std::optional<std::string> object = DiskCache(cache_dir_).find(DiskCache::key_for(digest_, isa_));
  if (!object) return false;
  try {
    install(*object);
  } catch (const Error&) {
    return false;
  }
  ++disk_hits;
  if (const Observers observers; observers) observers.compiled("load", name(), {begin, now()});
  return true;
}

void Code::make_native() {
  if (entry() != nullptr || load_from_disk()) return;
  ++compiles;
  const int64_t begin = now();
  const std::string object = compile(native::Format::Object);
  install(object);
  if (const Observers observers; observers) observers.compiled("compile", name(), {begin, now()});
  DiskCache(cache_dir_).store(DiskCache::key_for(digest_, isa_), object);
}

void Code::install(const std::string& object) {
  auto loaded = std::make_unique<native::LoadedCode>(object);
  if (void* none = nullptr; !entry_.compare_exchange_strong(none, loaded->entry())) return;
  loaded_ = std::move(loaded);
  if (perf_map_wanted()) add_to_perf_map(loaded_->entry(), loaded_->entry_bytes(), name());
  native_bytes_ = length(object);
  native_total_bytes += length(object);
  ++native_count;
}

std::shared_ptr<KernelCode> KernelCode::get(const kernel::Step& step, const Options& options) {
  return std::static_pointer_cast<KernelCode>(
      shared_code().share(step.kernel->digest, options, [&] { return std::make_shared<KernelCode>(step, options); }));
}

const interpreter::Program* KernelCode::assemble() {
  auto fresh = std::make_unique<const interpreter::Program>(*kernel_, isa_);
  const interpreter::Program* winner = nullptr;
  return interpreted_.compare_exchange_strong(winner, fresh.get()) ? fresh.release() : winner;
}

std::shared_ptr<LoopCode> LoopCode::get(const kernel::Step& step, kernel::NativeLoop loop, const Options& options) {
  return std::static_pointer_cast<LoopCode>(shared_code().share(
      loop.digest, options, [&] { return std::make_shared<LoopCode>(step, std::move(loop), options); }));
}

CodeStats code_stats() {
  return {shared_code().count(), native_count, native_total_bytes, compiles, disk_hits, pending_compiles()};
}

void forget_shared_code() { shared_code().clear(); }

}  // namespace hotforge::runtime
