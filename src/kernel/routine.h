#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace hotforge::kernel {

class Peers;

/// The caller's side of a program's `send` and `recv`, and of its collectives.
class HostChannels {
 public:
  virtual ~HostChannels() = default;
  virtual void send(int64_t channel, std::span<const std::byte> data) = 0;
  virtual void receive(int64_t channel, std::span<std::byte> data) = 0;
  /// Null unless the program runs on several devices.
  virtual Peers* peers() { return nullptr; }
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
