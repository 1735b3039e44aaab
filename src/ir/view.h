#pragma once

#include "ir/graph.h"

namespace hotforge::ir {

/// Some axes of an array in memory. Strides count elements.
struct Axes {
  Dims sizes;
  Dims strides;

  int64_t elements() const { return product(sizes); }
  /// The same walk through memory, in as few axes as possible.
  Axes merged() const;
  bool is_contiguous() const;
};

/// A value as a strided walk over the row-major elements of `base`.
struct View {
  Value base = kNoValue;
  int64_t offset = 0;
  Axes axes;

  Axes pick(const Dims& which) const {
    return {hotforge::pick(axes.sizes, which), hotforge::pick(axes.strides, which)};
  }
};

/// A value as a view of itself.
View whole_view(const Graph& graph, Value value);

/// Looks through as many reindexing ops as strides can express.
View deepest_view(const Graph& graph, Value value);

}  // namespace hotforge::ir
