#include "devices/cluster.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "devices/addresses.h"
#include "ir/collectives.h"
#include "support/settings.h"

namespace hotforge::devices {
namespace {

/// As XLA:CPU. One process may save or evaluate for this long, and a death is noticed without it.
constexpr int64_t kDefaultTimeoutSeconds = 1800;
constexpr int64_t kLongestTimeoutSeconds = 1'000'000;
constexpr std::chrono::seconds kConnectTimeout{60};

std::atomic<bool> any_disconnected{false};

/// Equal for processes that may run on the same cores of one machine.
std::string cores_in_use() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  return boot + Digest::of(&cores, sizeof(cores)).to_string();
}

std::unique_ptr<Transport> load_transport() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_transport), &self);
  std::error_code ignored;
  const std::filesystem::path path =
      std::filesystem::weakly_canonical(self.dli_fname != nullptr ? self.dli_fname : "", ignored)
          .replace_filename("libhotforge_gloo.so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* factory = library != nullptr ? dlsym(library, "hotforge_new_transport") : nullptr;
  if (factory == nullptr)
    unsupported("several processes need Gloo: use the wheel, or run scripts/setup and build hotforge again ({})",
                dlerror());
  std::unique_ptr<Transport> transport(reinterpret_cast<NewTransport*>(factory)());
  if (!transport) throw std::bad_alloc();
  return transport;
}

/// A job may make several clients, one after another, and a key can be written only once.
Store with_fresh_keys(const Store& store) {
  static std::atomic<int> clients{0};
  const std::string prefix = fmt::format("hotforge/{}/", clients++);
  return {[=](const std::string& key, const std::string& value) { store.put(prefix + key, value); },
          [=](const std::string& key) { return store.get(prefix + key); }};
}

}  // namespace

Cluster::Cluster(int64_t local_devices, Connection connection, runtime::Options& options)
    : process_(connection.process), owner_(getpid()) {
  local_devices = count_setting("HOTFORGE_NUM_DEVICES", local_devices, kMaxLocalDevices);
  require(local_devices > 0 && local_devices <= kMaxLocalDevices,
          "{} devices are asked for, and a process can have from 1 to {}", local_devices, kMaxLocalDevices);
  require(process_ >= 0 && process_ < connection.processes, "there is no process {} among {}", process_,
          connection.processes);
  if (options.device != DeviceKind::Cpu && (local_devices > 1 || connection.processes > 1)) {
    unsupported("HOTFORGE_DEVICE={} gives one device in one process, and {} devices in each of {} are asked for",
                device_name(options.device), local_devices, connection.processes);
  }
  if (connection.processes == 1) {
    processes_.resize(local_devices);
    return;
  }

  timeout_ = std::chrono::seconds(
      count_setting("HOTFORGE_COLLECTIVE_TIMEOUT", kDefaultTimeoutSeconds, kLongestTimeoutSeconds));
  require(connection.store.put && connection.store.get, "several processes need the key-value callbacks");
  transport_ = load_transport();
  connection.store = with_fresh_keys(connection.store);
  // PyTorch takes a list here, and spreads its groups over them. A job here is one group.
  const std::string interfaces(setting("GLOO_SOCKET_IFNAME"));
  connection.interface = interfaces.substr(0, interfaces.find(','));
  const std::string cores = cores_in_use();
  connection.store.put(fmt::format("process/{}", process_),
                       fmt::format("{} {} {}", local_devices, connection.address, cores));
  std::vector<std::string> addresses;
  int neighbours = 0;
  for (int process = 0; process < connection.processes; ++process) {
    const std::string entry = connection.store.get(fmt::format("process/{}", process));
    const size_t space = entry.find(' ');
    const int64_t count = parse_count("another process's count of devices", entry.substr(0, space), kMaxLocalDevices);
    addresses.push_back(entry.substr(space + 1, entry.rfind(' ') - space - 1));
    processes_.insert(processes_.end(), count, process);
    require(length(processes_) <= ir::kMaxDevices, "a job can have {} devices at most", ir::kMaxDevices);
    neighbours += entry.ends_with(cores) ? 1 : 0;
  }
  connection.address = reachable_address(connection.address, addresses);
  if (setting("HOTFORGE_NUM_THREADS").empty() && setting("OMP_NUM_THREADS").empty())
    options.threads = std::max(1, options.threads / std::max(1, neighbours));
  try {
    transport_->connect(connection, kConnectTimeout);
  } catch (const std::exception& error) {
    throw Error(ErrorKind::FailedPrecondition,
                fmt::format("process {} cannot connect to the others (GLOO_SOCKET_IFNAME chooses the network): {}",
                            process_, error.what()));
  }
}

Cluster::~Cluster() {
  // A forked child has none of the threads that the transport would wait for.
  if (getpid() != owner_) std::ignore = transport_.release();
}

Transport& Cluster::transport() const {
  if (disconnected_)
    throw Error(ErrorKind::FailedPrecondition, "this process has left the job, because an earlier call failed");
  return *transport_;
}

void Cluster::disconnect() {
  any_disconnected = true;
  if (!disconnected_.exchange(true)) transport_->disconnect();
}

bool Cluster::has_disconnected() { return any_disconnected; }

}  // namespace hotforge::devices
