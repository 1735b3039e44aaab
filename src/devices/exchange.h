#pragma once

#include "devices/cluster.h"
#include "kernel/peers.h"

namespace hotforge::devices {

/// A device in a collective. Only those of this process have their arrays here.
struct Member {
  int process;
  const std::byte* operand = nullptr;
  std::byte* result = nullptr;
};

/// One group's collective, once all its members in this process have come.
struct Meeting {
  const kernel::Collective& collective;
  int64_t group;
  std::span<const Member> members;
  const Cluster& cluster;
  int threads;
  /// Called now and then while other processes are waited for. It throws to give up.
  FunctionRef<void()> check;
};

/// Fills in the results of all members in this process.
void exchange(const Meeting& meeting);

}  // namespace hotforge::devices
