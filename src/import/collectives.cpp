#include "import/collectives.h"

#include "import/mesh_groups.h"
#include "ir/collectives.h"
#include "ir/expr.h"

namespace hotforge::import {
namespace {

using ir::Builder;
using ir::Groups;
using ir::Op;
using ir::Value;
using ir::Values;

/// What the numbers in an op's groups stand for. The names are those of the StableHLO specification.
enum class Mode : uint8_t { CrossReplica, CrossPartition, CrossReplicaAndPartition, FlattenedIds };

bool is_set(const Operation& op, std::string_view name) {
  return op.find(name) != nullptr && op.get(name).integer() > 0;
}

Mode mode_of(const Operation& op) {
  if (!is_set(op, "channel_id")) return Mode::CrossReplica;
  if (is_set(op, "use_global_device_ids")) return Mode::FlattenedIds;
  const bool spans_both = op.name == "all_reduce" || op.name == "all_gather" || op.name == "reduce_scatter";
  return spans_both ? Mode::CrossReplicaAndPartition : Mode::CrossPartition;
}

/// The rows of a matrix of ids below `count`, without the -1 that pads the short ones.
Groups rows_of(const Attribute& matrix, int64_t count) {
  require(matrix.kind == Attribute::Kind::Tensor, "the groups are not a dense tensor");
  const Dims ids = matrix.integers();
  require(ids.empty() || matrix.type.rank() == 2, "the groups are {}, and should be a matrix", matrix.type);
  Groups rows;
  for (int64_t i = 0; i < length(ids); ++i) {
    if (i % matrix.type.dims[1] == 0) rows.emplace_back();
    require(ids[i] >= -1 && ids[i] < count, "the groups name device {}, and there are {}", ids[i], count);
    if (ids[i] >= 0) rows.back().push_back(ids[i]);
  }
  std::erase(rows, Dims{});
  return rows;
}

Groups device_groups(const Site& site, std::string_view attribute) {
  const auto [replicas, partitions] = site.devices;
  const Mode mode = mode_of(site.op);
  const int64_t count = mode == Mode::FlattenedIds     ? replicas * partitions
                        : mode == Mode::CrossPartition ? partitions
                                                       : replicas;
  const Attribute& given = site.op.get(attribute);
  Groups rows =
      given.kind == Attribute::Kind::Dictionary ? mesh_groups(given, *site.meshes, count) : rows_of(given, count);
  if (rows.empty() && attribute == "replica_groups") rows = {sequence(0, count)};
  if (mode == Mode::FlattenedIds) return rows;
  const bool by_partition = mode == Mode::CrossPartition;
  Groups groups;
  for (const Dims& row : rows) {
    for (int64_t other = 0; other < (by_partition ? replicas : partitions); ++other) {
      if (other == 0 || mode != Mode::CrossReplicaAndPartition) groups.emplace_back();
      for (const int64_t id : row)
        groups.back().push_back(by_partition ? other * partitions + id : id * partitions + other);
    }
  }
  return groups;
}

void set_source(Dims& sources, int64_t target, int64_t source) {
  require(sources[target] < 0, "device {} is a target twice", target);
  sources[target] = source;
}

Groups covering_groups(const Site& site) {
  const Groups groups = device_groups(site, "replica_groups");
  Dims listed;
  for (const Dims& group : groups) append(listed, group);
  std::ranges::sort(listed);
  require(listed == sequence(0, site.devices.total()), "the groups do not list each of {} devices once",
          site.devices.total());
  return groups;
}

const ir::Graph& reducer_of(const Site& site) {
  require(site.regions.size() == 1 && site.regions[0]->parameter_count == 2, "needs a region that takes two values");
  return *site.regions[0];
}

Value row_of(Builder& b, Value rows, Value index) {
  Values operands = {rows, index};
  operands.resize(1 + b.rank(rows), b.splat(b.type(index), 0));
  const Dims row = sublist(b.dims(rows), 1, b.rank(rows));
  return b.reshape(b.add(Op::DynamicSlice, operands, std::vector<Dims>{join({1}, row)}), row);
}

/// For each array of the op, the position of its root in a group. Takes them off the operands if they are the last.
Values take_roots(Site& site) {
  Builder& b = site.builder;
  const ir::Type scalar{ir::DType::I32, {}};
  if (!is_set(site.op, "has_dynamic_root")) return Values(site.operands.size(), b.splat(scalar, 0));
  const Value list = site.operand(site.operands.size() - 1);
  site.operands.pop_back();
  require(b.type(list) == ir::Type{scalar.dtype, {length(site.operands)}}, "{} is not a root for each of {} arrays",
          b.type(list), site.operands.size());
  Values roots;
  for (int64_t i = 0; i < length(site.operands); ++i) roots.push_back(b.reshape(b.slice_axis(list, 0, i, i + 1), {}));
  return roots;
}

}  // namespace

Values translate_collective(Site& site) {
  Builder& b = site.builder;
  const Operation& op = site.op;
  const Groups groups = covering_groups(site);
  Values results;
  for (Value x : site.operands) {
    if (op.name == "all_gather") {
      results.push_back(ir::all_gather(b, x, op.get("all_gather_dim").integer(), groups, false));
    } else if (op.name == "all_to_all") {
      results.push_back(
          ir::all_to_all(b, x, op.get("split_dimension").integer(), op.get("concat_dimension").integer(), groups));
    } else {
      const ir::Graph& reducer = reducer_of(site);
      x = b.convert(x, reducer.type(0).dtype);
      results.push_back(op.name == "all_reduce"
                            ? ir::all_reduce(b, x, groups, reducer)
                            : ir::reduce_scatter(b, x, op.get("scatter_dimension").integer(), groups, reducer));
    }
  }
  return results;
}

Values translate_collective_permute(Site& site) {
  Dims sources(site.devices.total(), -1);
  for (const Dims& pair : device_groups(site, "source_target_pairs")) {
    require(pair.size() == 2, "{} is not a source and a target", pair);
    set_source(sources, pair[1], pair[0]);
  }
  return {ir::permute(site.builder, site.operand(0), sources)};
}

Values translate_collective_broadcast(Site& site) {
  Builder& b = site.builder;
  Values results;
  if (is_set(site.op, "has_dynamic_root")) {
    const Groups groups = covering_groups(site);
    for (const Value root : take_roots(site))
      results.push_back(row_of(b, ir::all_stack(b, site.operand(results.size()), groups, false), root));
    return results;
  }
  Dims sources(site.devices.total(), -1);
  for (const Dims& group : device_groups(site, "replica_groups")) {
    for (const int64_t member : group) set_source(sources, member, group[0]);
  }
  for (const Value x : site.operands) results.push_back(ir::permute(b, x, sources));
  return results;
}

Values translate_collective_reduce(Site& site) {
  Builder& b = site.builder;
  const Groups groups = covering_groups(site);
  const ir::Graph& reducer = reducer_of(site);
  Dims positions(site.devices.total());
  for (const Dims& group : groups) {
    for (int64_t i = 0; i < length(group); ++i) positions[group[i]] = i;
  }
  const Value device = positions.size() > 1 ? b.add(Op::DeviceId, {}) : b.splat({ir::DType::U32, {}}, 0);
  const Value own = row_of(b, b.indices(positions), device);
  Values results;
  for (const Value root : take_roots(site)) {
    const Value x = b.convert(site.operand(results.size()), reducer.type(0).dtype);
    const ir::Expr total{&b, ir::all_reduce(b, x, groups, reducer)};
    results.push_back(select(total.wrap(b.broadcast(b.add(Op::Eq, {own, root}), b.dims(x))), total, 0));
  }
  return results;
}

Values translate_device_id(Site& site) {
  Builder& b = site.builder;
  const bool of_partition = site.op.name == "partition_id";
  if ((of_partition ? site.devices.partitions : site.devices.replicas) == 1) return {b.splat({ir::DType::U32, {}}, 0)};
  const ir::Expr device{&b, b.add(Op::DeviceId, {})};
  return {device.apply(of_partition ? Op::Rem : Op::Div, device.like(site.devices.partitions))};
}

}  // namespace hotforge::import
