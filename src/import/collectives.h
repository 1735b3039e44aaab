#pragma once

#include "import/operations.h"

namespace hotforge::import {

/// all_reduce, all_gather, all_to_all and reduce_scatter.
ir::Values translate_collective(Site& site);
ir::Values translate_collective_permute(Site& site);
ir::Values translate_collective_broadcast(Site& site);
ir::Values translate_collective_reduce(Site& site);
/// partition_id and replica_id.
ir::Values translate_device_id(Site& site);

}  // namespace hotforge::import
