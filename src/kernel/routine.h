#pragma once

#include <cstdint>
#include <span>

#include "support/function_ref.h"
#include "support/memory.h"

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
  /// If set, the call has one thread and may allocate nothing, and this is `Routine::workspace_bytes` for it to use.
  std::byte* workspace = nullptr;
  const FunctionRef<void()>* check_interrupt = nullptr;

  /// For a routine that may run long and cannot be cut into pieces. Throws if the call is to end.
  void interruption_point() const {
    if (check_interrupt != nullptr) (*check_interrupt)();
  }
};

/// Precompiled code, bound to one Work. It is called like a kernel, for any part of that work's range.
class Routine {
 public:
  virtual ~Routine() = default;
  virtual void run(void* const* buffers, int64_t begin, int64_t end, const CallContext& context) const = 0;
  /// What it needs beside its buffers, on one thread. Once this has been asked, it needs no other memory.
  virtual int64_t workspace_bytes() const { return 0; }
};

/// A routine's temporary memory: the call's workspace if it has one, and otherwise some from the pool.
class RoutineMemory {
 public:
  RoutineMemory(const CallContext& context, int64_t bytes)
      : own_(context.workspace != nullptr || bytes == 0 ? Allocation() : Allocation(bytes)),
        data_(context.workspace != nullptr ? context.workspace : own_.data()) {}

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  Allocation own_;
  std::byte* data_;
};

}  // namespace hotforge::kernel
