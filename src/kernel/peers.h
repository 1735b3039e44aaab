#pragma once

#include "ir/collectives.h"

namespace hotforge::kernel {

/// One collective node, as the runtime needs it. Devices are numbered as the program numbers them.
struct Collective {
  ir::Op op;
  ir::Op combiner;
  ir::DType dtype;
  int64_t bytes;  ///< Of the operand.
  Location location;
  ir::Groups groups;
  Dims group_of;  ///< For each device.
  Dims sources;   ///< Of a Permute, whose groups are the devices that its pairs connect.
  /// The same in every process for collectives that can meet.
  uint64_t signature;
};

/// The other devices of a call, as one of them sees them.
class Peers {
 public:
  virtual ~Peers() = default;
  virtual int64_t device() const = 0;
  /// Returns once this device has its result and no other needs its operand.
  virtual void meet(const Collective& collective, const void* operand, void* result) = 0;
};

}  // namespace hotforge::kernel
