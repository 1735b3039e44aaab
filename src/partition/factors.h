#pragma once

#include "ir/sharding.h"

namespace hotforge::partition {

constexpr int64_t kWhole = -1;

/// The ways in which an op can be cut, written like an einsum. Each axis of each array has the number of a factor, or
/// kWhole if the op needs all of that axis. Axes with the same factor have the same size, and are cut alike.
struct Factors {
  std::vector<Dims> operands;
  std::vector<Dims> results;
  int64_t count = 0;
  /// No result has these. Cutting one leaves partial results, which have to be combined.
  Dims reduced;
};

/// Not for Reshape, Annotate, Result or control flow.
Factors factors_of(const ir::Graph& graph, const ir::Node& node);

/// The part of a sharding that survives a reshape, as a sharding of the new shape.
ir::Sharding through_reshape(const ir::Sharding& sharding, const Dims& from, const Dims& to);

/// The two sides of an Enter or a Leave. `inside_of` drops the manual digits, and what cannot pass with them.
ir::Sharding inside_of(const ir::Annotation& boundary, const ir::Sharding& outside);
ir::Sharding outside_of(const ir::Annotation& boundary, const ir::Sharding& inside);

}  // namespace hotforge::partition
