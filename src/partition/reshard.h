#pragma once

#include "ir/collectives.h"
#include "ir/sharding.h"

namespace hotforge::partition {

/// One device's part of an array.
struct Shard {
  ir::Value value = ir::kNoValue;
  ir::Sharding sharding;
};

/// The sets of devices that differ only in these digits, each in the order of its pieces.
ir::Groups groups_along(const ir::Digits& digits, int64_t devices);

/// Which piece this device holds, as a scalar of i64.
ir::Value own_piece(ir::Builder& b, const ir::Digits& digits);

/// Adds the collectives and slices that turn a shard into the shard that `target` gives this device.
ir::Value reshard(ir::Builder& b, Shard shard, const ir::Sharding& target, int64_t devices);

}  // namespace hotforge::partition
