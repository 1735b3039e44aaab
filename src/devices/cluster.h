#pragma once

#include <sys/types.h>

#include <atomic>
#include <vector>

#include "devices/transport.h"
#include "runtime/options.h"

namespace hotforge::devices {

constexpr int kMaxLocalDevices = 1024;

/// The processes of a job, and their devices, which are numbered in the order of the processes.
class Cluster {
 public:
  /// HOTFORGE_NUM_DEVICES overrides `local_devices`. With several processes, this waits for the others and connects
  /// to them; and if they share cores, it lowers `options.threads` to this one's part.
  Cluster(int64_t local_devices, Connection connection, runtime::Options& options);
  ~Cluster();

  int process() const { return process_; }
  /// For each device.
  const std::vector<int>& processes() const { return processes_; }
  /// How long a device waits for another process.
  std::chrono::duration<double> timeout() const { return timeout_; }

  /// Throws after `disconnect`.
  Transport& transport() const;
  /// After a failure the processes no longer agree on what comes next, so this one leaves.
  void disconnect();
  /// Whether any cluster of this process has.
  static bool has_disconnected();

 private:
  int process_;
  pid_t owner_;
  std::vector<int> processes_;
  std::chrono::duration<double> timeout_{};
  std::unique_ptr<Transport> transport_;
  std::atomic<bool> disconnected_{false};
};

}  // namespace hotforge::devices
