#include "runtime/gpu_kernels.h"

#include "backends/gpu/commands.h"
#include "runtime/disk_cache.h"
#include "support/thread_pool.h"

namespace hotforge::runtime {
namespace {

/// What live programs have on the device, for others to use too.
template <class Thing>
class Registry {
 public:
  std::shared_ptr<const Thing> find(const std::string& name) {
    const std::lock_guard lock(mutex_);
    const auto found = things_.find(name);
    return found != things_.end() ? found->second.lock() : nullptr;
  }

  void add(const std::string& name, const std::shared_ptr<const Thing>& thing) {
    const std::lock_guard lock(mutex_);
    things_[name] = thing;
    if (things_.size() < next_sweep_) return;
    std::erase_if(things_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * things_.size() + 64;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Thing>> things_;
  size_t next_sweep_ = 64;
};

std::string binary_for(const std::string& source, drivers::Driver& driver, const Options& options) {
  const std::string compiler = driver.compiler_identity();
  const DiskCache disk(compiler.empty() ? "" : options.cache_dir);
  Hasher hasher;
  hasher.add_text(compiler);
  hasher.add_text(source);
  const Digest key = DiskCache::key_for(hasher.finish(), options.isa);
  if (std::optional<std::string> stored = disk.find(key)) {
    ++gpu_stats().disk_hits;
    return std::move(*stored);
  }
  std::string binary = driver.compile(source);
  ++gpu_stats().compiles;
  disk.store(key, binary);
  return binary;
}

}  // namespace

LoadedKernels load_kernels(const std::vector<gpu::FunctionPointer>& kernels, const Options& options) {
  // A name holds a digest of the text, dialect and all.
  static auto* registry = new Registry<LoadedKernel>;
  drivers::Driver& driver = drivers::Driver::open(options.device);
  LoadedKernels loaded;
  std::vector<gpu::FunctionPointer> missing;
  for (const gpu::FunctionPointer& kernel : kernels) {
    if (!(loaded[kernel->name] = registry->find(kernel->name))) missing.push_back(kernel);
  }
  if (missing.empty()) return loaded;
  // Kernels that we compile and cache get a module each, longest first. A driver that does it all is called once.
  const bool together = driver.compiler_identity().empty() && std::ranges::none_of(missing, &gpu::Function::is_given);
  const int64_t each = together ? length(missing) : 1;
  const auto members = [&](int64_t module) { return std::span(missing).subspan(module * each, each); };
  std::vector<std::string> texts(missing.size() / each);
  for (int64_t i = 0; i < length(texts); ++i) texts[i] = gpu::source_of(members(i), options.device);
  Dims order = sequence(0, length(texts));
  std::ranges::sort(order, std::greater(), [&](int64_t i) { return texts[i].size(); });
  std::atomic<int64_t> next{0};
  parallel_for(options.threads, length(texts), [&](int64_t) {
    std::string& text = texts[order[next++]];
    text = binary_for(text, driver, options);
  });
  for (int64_t i = 0; i < length(texts); ++i) {
    const std::shared_ptr<drivers::Module> module = driver.load(texts[i]);
    for (const gpu::FunctionPointer& kernel : members(i))
      registry->add(kernel->name, loaded[kernel->name] = std::make_shared<const LoadedKernel>(
                                      module, module->kernel(kernel->name, kernel->shared_bytes)));
  }
  return loaded;
}

std::shared_ptr<const Allocation> load_constant(const ir::Literal& literal, DeviceKind device) {
  static auto* registry = new Registry<Allocation>;
  const std::string name =
      fmt::format("{} {:x} {:x}", device_name(device), literal.digest().low, literal.digest().high);
  std::shared_ptr<const Allocation> memory = registry->find(name);
  if (memory) return memory;
  memory = std::make_shared<const Allocation>(upload(drivers::Driver::open(device), literal.data(), literal.size()));
  registry->add(name, memory);
  return memory;
}

GpuStats& gpu_stats() {
  static GpuStats stats;
  return stats;
}

}  // namespace hotforge::runtime
