#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "support/function_ref.h"

namespace hotforge::devices {

/// A table that all processes share. Both functions throw on failure, and `get` waits for the key.
struct Store {
  std::function<void(const std::string& key, const std::string& value)> put;
  std::function<std::string(const std::string& key)> get;
};

struct Connection {
  int process = 0;
  int processes = 1;
  Store store;
  /// Where to listen: a network interface, or else an address, or else the host's name.
  std::string interface;
  std::string address;
};

/// A message on its way. Destroying it gives up its memory.
class Transfer {
 public:
  virtual ~Transfer() = default;
  /// Throws if the other process is gone. Calls `check`, which may throw too, several times a second.
  virtual void wait(FunctionRef<void()> check) = 0;
};

/// Messages between processes. Those with the same ends and tag arrive in order. Any thread may call. It lives in a
/// library of its own, so that only programs of several processes need what that library links to.
class Transport {
 public:
  virtual ~Transport() = default;
  virtual void connect(const Connection& connection, std::chrono::milliseconds timeout) = 0;
  virtual std::unique_ptr<Transfer> send(int process, uint64_t tag, const void* data, int64_t bytes) = 0;
  virtual std::unique_ptr<Transfer> receive(int process, uint64_t tag, void* data, int64_t bytes) = 0;
  /// For good. The other processes see this one as gone.
  virtual void disconnect() = 0;
};

/// What the library exports as `hotforge_new_transport`. Returns null if there is no memory.
using NewTransport = Transport*();

}  // namespace hotforge::devices
