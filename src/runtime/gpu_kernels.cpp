#include "runtime/gpu_kernels.h"

#include "backends/gpu/commands.h"
#include "backends/gpu/general.h"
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

/// The forms that programs have had, and the kernels for many sizes that were made of them.
struct History {
  /// Some dozens of models. Past that it starts again.
  static constexpr size_t kMostForms = 4096;

  struct Entry {
    std::vector<uint64_t> first_sizes;
    std::vector<bool> varying;
    std::string general_name;
  };

  std::mutex mutex;
  std::unordered_map<Digest, Entry, DigestHash> forms;
  /// By name. Such kernels outlive their programs, since the next size may come after the last has gone.
  std::unordered_map<std::string, std::shared_ptr<const LoadedKernel>> general;
};

History& history(DeviceKind device) {
  static auto* all = new std::array<History, kDeviceNames.size()>;
  return (*all)[static_cast<size_t>(device)];
}

void keep_general(const LoadedKernels& loaded, DeviceKind device) {
  History& known = history(device);
  const std::lock_guard lock(known.mutex);
  for (const auto& [name, kernel] : loaded) {
    if (const auto found = known.general.find(name); found != known.general.end()) found->second = kernel;
  }
}

}  // namespace

std::vector<ChosenKernel> share_across_sizes(const std::vector<gpu::FunctionPointer>& kernels, DeviceKind device) {
  std::vector<gpu::Form> forms;
  for (const gpu::FunctionPointer& kernel : kernels) forms.push_back(gpu::form_of(*kernel));
  History& known = history(device);
  const std::lock_guard lock(known.mutex);
  if (known.forms.size() > History::kMostForms) {
    known.forms.clear();
    known.general.clear();
  }
  std::vector<History::Entry*> entries(kernels.size());
  for (size_t i = 0; i < kernels.size(); ++i) {
    const auto found = known.forms.find(forms[i].digest);
    if (found == known.forms.end() || found->second.first_sizes == forms[i].sizes) continue;
    entries[i] = &found->second;
    for (size_t j = 0; j < forms[i].sizes.size(); ++j) {
      if (forms[i].sizes[j] != entries[i]->first_sizes[j]) entries[i]->varying[j] = true;
    }
  }
  std::vector<ChosenKernel> chosen;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (entries[i] == nullptr) {
      known.forms.try_emplace(forms[i].digest,
                              History::Entry{forms[i].sizes, std::vector<bool>(forms[i].sizes.size())});
      chosen.push_back({kernels[i]});
      continue;
    }
    chosen.push_back({gpu::with_size_arguments(*kernels[i], entries[i]->varying), std::move(forms[i].sizes)});
    const std::string& name = chosen.back().function->name;
    if (entries[i]->general_name != name) known.general.erase(std::exchange(entries[i]->general_name, name));
    known.general.try_emplace(name);
  }
  return chosen;
}

LoadedKernels load_kernels(const std::vector<gpu::FunctionPointer>& kernels, const Options& options) {
  // A name holds a digest of the text, dialect and all.
  static auto* registry = new Registry<LoadedKernel>;
  drivers::Driver& driver = drivers::Driver::open(options.device);
  LoadedKernels loaded;
  std::vector<gpu::FunctionPointer> missing;
  for (const gpu::FunctionPointer& kernel : kernels) {
    const auto [entry, is_new] = loaded.emplace(kernel->name, registry->find(kernel->name));
    if (is_new && !entry->second) missing.push_back(kernel);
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
  keep_general(loaded, options.device);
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
