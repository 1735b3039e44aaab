#include "runtime/code.h"

#include <unordered_map>

#include "kernel/general.h"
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
/// A kernel that has general code gets its own after this many calls and this heat. The layers of a model make fewer
/// calls for a size that does not come again.
constexpr int64_t kFixedSizeCalls = 100;
constexpr double kFixedSizeHeat = 0.05;
/// Or after any number of calls and this heat, since what general code loses is only a guess.
constexpr double kAnySizeHeat = 4;

/// Nanoseconds of LLVM, on a processor that the interpreter's estimates fit. Fitted to the kernels of PP-OCR.
constexpr double kCompileTime = 2e6;
constexpr double kTimePerInstruction = 4e4;
/// The back end unrolls loops up to this long, and writes a vector loop's body about this many times.
constexpr int64_t kUnrolledTrips = 9;
constexpr double kVectorCopies = 2;

/// The first compile brings 10 MB of LLVM into memory, a sixth of all that a small model needs. So a model waits until
/// the process has lost this many nanoseconds.
constexpr double kFirstCompileWait = 1e7;
std::atomic<double> lost_before_first_compile{0};

std::atomic<int64_t> native_count{0};
std::atomic<int64_t> native_total_bytes{0};
std::atomic<int64_t> compiles{0};
std::atomic<int64_t> disk_hits{0};

void note_loss(double nanoseconds) {
  const double before = lost_before_first_compile.load(std::memory_order_relaxed);
  if (before < kFirstCompileWait) lost_before_first_compile.store(before + nanoseconds, std::memory_order_relaxed);
}

double compile_time_of(const kernel::Kernel& kernel) {
  double copies = 1;
  for (const kernel::Loop& loop : kernel.loops) {
    const bool unrolls = !loop.vector && loop.most_trips <= kUnrolledTrips;
    copies *= loop.vector ? kVectorCopies : unrolls ? static_cast<double>(loop.most_trips) : 1;
  }
  return kCompileTime +
         kTimePerInstruction * static_cast<double>(kernel.size) * std::min(copies, kVectorCopies * kUnrolledTrips);
}

/// Holds no code alive, so its bound is that of the programs: those in use, and those in the program cache.
class SharedCode {
 public:
  /// Returns the equal code that is already shared, or else shares new code.
  std::shared_ptr<Code> share(Digest digest, const Code::Setting& setting, FunctionRef<std::shared_ptr<Code>()> make) {
    Hasher hasher;
    hasher.add_digest(digest);
    hasher.add(setting.isa, setting.tier);
    hasher.add_text(setting.cache_dir);
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= sweep_at_) sweep();
    std::weak_ptr<Code>& entry = entries_[hasher.finish()];
    std::shared_ptr<Code> code = entry.lock();
    if (!code) entry = code = make();
    return code;
  }

  /// The caller releases them outside the lock.
  std::vector<std::shared_ptr<Code>> list() {
    std::vector<std::shared_ptr<Code>> alive;
    const std::lock_guard lock(mutex_);
    alive.reserve(entries_.size());
    for (const auto& [digest, entry] : entries_) {
      if (std::shared_ptr<Code> code = entry.lock()) alive.push_back(std::move(code));
    }
    return alive;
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

/// The code of all kernels that differ only in their sizes.
class GeneralCode : public Code {
 public:
  GeneralCode(Name name, kernel::Kernel kernel, Setting setting, Digest first_kernel, int64_t program)
      : Code(name, kernel.digest, compile_time_of(kernel), std::move(setting)),
        kernel_(std::move(kernel)),
        first_kernel_(first_kernel),
        first_program_(program) {}

  using Code::queue;
  using Code::spend;
  std::string compile(native::Format format) const override { return native::compile(kernel_, setting_.isa, format); }

  /// Code that another process has left is a sign that the sizes vary.
  bool load() {
    const bool is_found = find_on_disk();
    if (is_found) varies_ = true;
    return is_found;
  }

  void note_user(Digest kernel, int64_t program) {
    if (kernel != first_kernel_ && program != first_program_) varies_ = true;
  }
  /// Whether it has been seen with other sizes in another program.
  bool varies() const { return varies_.load(std::memory_order_relaxed); }

  /// A process that compiles for one size leaves a note on disk, so that the next knows its own size is not the first.
  void leave_note() const { DiskCache(setting_.cache_dir).store(note_key(), "seen"); }
  void look_for_note() {
    if (!has_looked_.load(std::memory_order_relaxed) && !has_looked_.exchange(true) &&
        DiskCache(setting_.cache_dir).find(note_key()))
      varies_ = true;
  }

 private:
  Digest note_key() const { return DiskCache::key_for({digest_.low, ~digest_.high}, setting_.isa); }

  kernel::Kernel kernel_;
  Digest first_kernel_;
  int64_t first_program_;
  std::atomic<bool> varies_{false};
  std::atomic<bool> has_looked_{false};
};

struct KernelCode::General {
  std::shared_ptr<GeneralCode> code;
  std::vector<int64_t> sizes;
  double overhead = 0;
};

Code::Code(Name name, Digest digest, double compile_time, Setting setting)
    : name_(name), digest_(digest), setting_(std::move(setting)), compile_time_(compile_time) {}

Code::~Code() {
  native_count -= static_cast<int>(loaded_ != nullptr);
  native_total_bytes -= native_bytes_;
}

double Code::spend(double nanoseconds) {
  // Threads may lose each other's additions, which only delays the compile a little.
  const double before = spent_.load(std::memory_order_relaxed);
  spent_.store(before + nanoseconds, std::memory_order_relaxed);
  return before / compile_time_;
}

bool Code::find_on_disk() {
  return !searched_disk_.load(std::memory_order_relaxed) && !searched_disk_.exchange(true) && load_from_disk();
}

void Code::queue() {
  if (queued_.load(std::memory_order_relaxed)) return;
  if (setting_.is_model && compiles == 0 && lost_before_first_compile < kFirstCompileWait) return;
  if (!queued_.exchange(true)) compile_in_background(weak_from_this());
}

void Code::warm(double nanoseconds, Urgency urgency) {
  note_loss(nanoseconds);
  const double before = spend(nanoseconds);
  if (heat() >= kRepeatedHeat && !find_on_disk() && (urgency == Urgency::Repeated || before >= 1)) queue();
}

std::string Code::name() const {
  const std::string name = kernel::code_name(name_.op, digest_);
  return name_.location.known() ? fmt::format("{} ({})", name, short_location(name_.location)) : name;
}

bool Code::load_from_disk() {
  const int64_t begin = now();
  const std::optional<std::string> object =
      DiskCache(setting_.cache_dir).find(DiskCache::key_for(digest_, setting_.isa));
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
  DiskCache(setting_.cache_dir).store(DiskCache::key_for(digest_, setting_.isa), object);
  stored_on_disk();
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

std::shared_ptr<KernelCode> KernelCode::get(const kernel::Step& step, const Options& options, int64_t program) {
  return std::static_pointer_cast<KernelCode>(shared_code().share(
      step.kernel->digest, options, [&] { return std::make_shared<KernelCode>(step, options, program); }));
}

KernelCode::KernelCode(const kernel::Step& step, const Options& options, int64_t program)
    : Code({step.op, step.location}, step.kernel->digest, compile_time_of(*step.kernel), options),
      kernel_(step.kernel),
      program_(program) {}

KernelCode::~KernelCode() {
  delete interpreted_.load();
  delete general_.load();
}

const KernelCode::General& KernelCode::general() {
  const General* known = general_.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  kernel::GeneralKernel made = kernel::generalise(*kernel_);
  auto code = std::static_pointer_cast<GeneralCode>(shared_code().share(made.kernel.digest, setting_, [&] {
    return std::make_shared<GeneralCode>(name_, std::move(made.kernel), setting_, digest_, program_);
  }));
  code->note_user(digest_, program_);
  auto fresh = std::make_unique<const General>(std::move(code), std::move(made.sizes), made.overhead);
  return *(general_.compare_exchange_strong(known, fresh.get()) ? fresh.release() : known);
}

const Code* KernelCode::general_code() const {
  const General* known = general_.load(std::memory_order_acquire);
  return known != nullptr ? known->code.get() : nullptr;
}

void KernelCode::make_general() { general().code->make_native(); }

bool KernelCode::is_native() const {
  return entry() != nullptr || (general_code() != nullptr && general_code()->entry() != nullptr);
}

void KernelCode::run(void* const* buffers, int64_t begin, int64_t end) {
  const General* known = general_.load(std::memory_order_acquire);
  if (void* native = known != nullptr ? known->code->entry() : nullptr) {
    SmallVector<void*, 24> all(buffers, buffers + kernel_->buffers.size());
    all.push_back(const_cast<int64_t*>(known->sizes.data()));
    return reinterpret_cast<kernel::KernelFunction>(native)(all.data(), begin, end);
  }
  const interpreter::Program* program = interpreted_.load(std::memory_order_acquire);
  (program != nullptr ? program : assemble())->run(buffers, begin, end);
}

void KernelCode::warm(double nanoseconds, Urgency urgency) {
  const General& own = general();
  GeneralCode& shared = *own.code;
  // The kernels of a program that repeats, and that nothing else resembles, go straight to code of their own. Those
  // of a model do not, since its layers resemble each other.
  const auto stays_fixed = [&] {
    return urgency == Urgency::Repeated && !setting_.is_model && !shared.varies() && !own.sizes.empty();
  };
  if (shared.entry() == nullptr) {
    note_loss(nanoseconds);
    spend(nanoseconds);
    const double before = shared.spend(nanoseconds);
    if (shared.heat() < kRepeatedHeat) return;
    if (urgency != Urgency::Inlined && heat() >= kRepeatedHeat && !own.sizes.empty() && find_on_disk()) return;
    if (shared.load()) return;
    if (urgency != Urgency::Inlined && heat() >= kRepeatedHeat) shared.look_for_note();
    if (stays_fixed()) {
      if (heat() >= kRepeatedHeat) queue();
    } else if (shared.varies() || urgency == Urgency::Repeated ||
               (urgency == Urgency::FirstCall && (before >= 1 || setting_.is_model))) {
      shared.queue();
    }
  } else if (urgency != Urgency::Inlined && !own.sizes.empty()) {
    const int64_t calls = general_calls_.load(std::memory_order_relaxed);
    general_calls_.store(calls + 1, std::memory_order_relaxed);
    // What the interpreter lost is no reason for more code now.
    if (calls == 0) spent_ = 0;
    note_loss(own.overhead);
    spend(stays_fixed() ? nanoseconds : own.overhead);
    const double wanted = stays_fixed() ? kRepeatedHeat : calls >= kFixedSizeCalls ? kFixedSizeHeat : kAnySizeHeat;
    if (heat() >= wanted && !find_on_disk()) queue();
  }
}

void KernelCode::stored_on_disk() {
  if (const General* known = general_.load(std::memory_order_acquire)) known->code->leave_note();
}

const interpreter::Program* KernelCode::assemble() {
  auto fresh = std::make_unique<const interpreter::Program>(*kernel_, setting_.isa);
  const interpreter::Program* winner = nullptr;
  return interpreted_.compare_exchange_strong(winner, fresh.get()) ? fresh.release() : winner;
}

LoopCode::LoopCode(const kernel::Step& step, kernel::NativeLoop loop, const Options& options)
    : Code({step.op, step.location}, loop.digest, kCompileTime + kTimePerInstruction * static_cast<double>(loop.size),
           options),
      loop_(std::move(loop)) {}

std::shared_ptr<LoopCode> LoopCode::get(const kernel::Step& step, kernel::NativeLoop loop, const Options& options) {
  return std::static_pointer_cast<LoopCode>(shared_code().share(
      loop.digest, options, [&] { return std::make_shared<LoopCode>(step, std::move(loop), options); }));
}

CodeStats code_stats() {
  const int64_t entries = std::ranges::count_if(shared_code().list(), [](const std::shared_ptr<Code>& code) {
    const auto* kernel = dynamic_cast<const KernelCode*>(code.get());
    return kernel == nullptr || kernel->entry() != nullptr || kernel->general_code() == nullptr;
  });
  return {entries, native_count, native_total_bytes, compiles, disk_hits, pending_compiles()};
}

void forget_shared_code() { shared_code().clear(); }

}  // namespace hotforge::runtime
