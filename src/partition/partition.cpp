#include "partition/partition.h"

#include "import/import.h"
#include "partition/combine.h"
#include "partition/localise.h"
#include "support/cpu.h"

namespace hotforge::partition {

Partitioned read_program(std::string_view bytes, std::string_view file_name, std::optional<ir::DeviceCount> devices,
                         const Freedom& freedom) {
  ir::ShardedProgram sharded = import::read_sharded_program(bytes, file_name, devices);
  Assignment assignment;
  if (sharded.devices.partitions > 1) {
    const FloatMode mode(FloatMode::Subnormals::Keep);
    assignment = propagate(sharded, freedom);
    sharded.program.graph = localise(sharded, assignment);
  }
  if (sharded.devices.total() > 1) combine_all_reduces(sharded.program.graph);
  return {std::move(sharded.program), sharded.devices, std::move(assignment.parameters), std::move(assignment.results)};
}

}  // namespace hotforge::partition
