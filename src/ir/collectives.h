#pragma once

#include "ir/builder.h"

/// StableHLO's collectives, for every type and reducer, built from the few that the runtime has.
namespace hotforge::ir {

constexpr int64_t kMaxDevices = 1 << 16;

/// Sets of devices that take part together. Each device is in exactly one.
using Groups = std::vector<Dims>;

/// Reads the attribute `groups`. Throws unless it lists each of some number of devices once.
Groups split_groups(const Dims& attribute);

/// Reductions combine the members from the first to the last, so the result does not depend on where they run. Floats
/// narrower than f32 are summed in f32 and rounded once.
Value all_reduce(Builder& b, Value x, const Groups& groups, Op combiner);
Value all_reduce(Builder& b, Value x, const Groups& groups, const Graph& reducer);
Value reduce_scatter(Builder& b, Value x, int64_t axis, const Groups& groups, Op combiner);
Value reduce_scatter(Builder& b, Value x, int64_t axis, const Groups& groups, const Graph& reducer);

/// Stacks the members' arrays along a new first axis.
Value all_stack(Builder& b, Value x, const Groups& groups, bool inserted);
Value all_gather(Builder& b, Value x, int64_t axis, const Groups& groups, bool inserted);
Value all_to_all(Builder& b, Value x, int64_t split_axis, int64_t concat_axis, const Groups& groups);

/// Device d gets the array of device `sources[d]`, or zeros if that is -1.
Value permute(Builder& b, Value x, const Dims& sources);

}  // namespace hotforge::ir
