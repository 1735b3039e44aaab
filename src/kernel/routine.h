#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace hotforge::kernel {

class Peers;

/// Which execution of a program is under way, and which of its devices this is.
struct Execution {
  int64_t run = 0;
  int32_t device_ordinal = 0;  ///< Among the devices of this process.
  int32_t replica = 0;
  int32_t partition = 0;
  int32_t replicas = 1;
  int32_t partitions = 1;
};

/// The caller's side of a program's `send` and `recv`, and of its collectives.
class HostChannels {
 public:
  virtual ~HostChannels() = default;
  virtual void send(int64_t channel, std::span<const std::byte> data) = 0;
  virtual void receive(int64_t channel, std::span<std::byte> data) = 0;
  /// Null unless the program runs on several devices.
  virtual Peers* peers() { return nullptr; }
  virtual Execution execution() const { return {}; }
};

struct CallContext {
  int threads = 1;
  HostChannels* host = nullptr;
};

/// Precompiled code, bound to its shapes. It is called like a kernel, for any part of [0, extent).
class Routine {
 public:
  virtual ~Routine() = default;
  virtual std::string name() const = 0;
  virtual void run(void* const* buffers, int64_t begin, int64_t end, const CallContext& context) const = 0;

  int64_t extent = 1;
  /// Parts much shorter than this run inefficiently, and multiples of it run best.
  int64_t grain = 1;
  /// In the unit of Kernel::cost.
  double cost = 0;
};

}  // namespace hotforge::kernel
