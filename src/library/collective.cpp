#include "kernel/peers.h"
#include "library/foreign.h"

namespace hotforge::library {
namespace {

using ir::Op;

kernel::Peers* peers_of(const kernel::CallContext& context) {
  return context.host != nullptr ? context.host->peers() : nullptr;
}

class DeviceId : public kernel::Routine {
 public:
  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext& context) const override {
    const kernel::Peers* peers = peers_of(context);
    *static_cast<uint32_t*>(buffers[0]) = peers != nullptr ? peers->device() : 0;
  }
};

ir::Groups connected_devices(const Dims& sources) {
  Dims leaders = sequence(0, length(sources));
  const auto leader = [&](int64_t device) {
    while (leaders[device] != device) device = leaders[device] = leaders[leaders[device]];
    return device;
  };
  for (int64_t device = 0; device < length(sources); ++device) {
    if (sources[device] >= 0) leaders[leader(device)] = leader(sources[device]);
  }
  ir::Groups groups(sources.size());
  for (int64_t device = 0; device < length(sources); ++device) groups[leader(device)].push_back(device);
  std::erase(groups, Dims{});
  return groups;
}

class CollectiveCall : public kernel::Routine {
 public:
  CollectiveCall(const kernel::Exchange& exchange, Location location)
      : collective_{exchange.op, exchange.combiner, exchange.operand.dtype, exchange.operand.bytes(), location} {
    if (exchange.op == Op::Permute) collective_.sources = exchange.devices;
    collective_.groups =
        exchange.op == Op::Permute ? connected_devices(exchange.devices) : ir::split_groups(exchange.devices);
    for (int64_t group = 0; group < length(collective_.groups); ++group) {
      for (const int64_t device : collective_.groups[group]) {
        if (device >= length(collective_.group_of)) collective_.group_of.resize(device + 1);
        collective_.group_of[device] = group;
      }
    }
    Hasher hasher;
    hasher.add(exchange.op, collective_.combiner, collective_.dtype, collective_.bytes);
    hasher.add_list(exchange.devices);
    collective_.signature = hasher.finish().low;
  }

  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext& context) const override {
    kernel::Peers* peers = peers_of(context);
    if (peers == nullptr) fail("needs {} devices, and the program runs on one", collective_.group_of.size());
    peers->meet(collective_, buffers[0], buffers[1]);
  }

 private:
  kernel::Collective collective_;
};

}  // namespace

RoutinePointer make_exchange(const kernel::Exchange& exchange, Location location) {
  if (exchange.op == Op::DeviceId) return std::make_unique<DeviceId>();
  return std::make_unique<CollectiveCall>(exchange, location);
}

}  // namespace hotforge::library
