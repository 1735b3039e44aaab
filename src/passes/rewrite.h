#pragma once

#include "ir/expr.h"
#include "passes/pass.h"

namespace hotforge::passes {

using ir::Builder;
using ir::DType;
using ir::Expr;
using ir::Graph;
using ir::kNoValue;
using ir::Node;
using ir::Op;
using ir::Type;
using ir::Value;
using ir::Values;

/// Rebuilds the live nodes of a graph and its regions through `rule`, merging duplicates.
PassStats rewrite(Graph& graph, const ir::Rule& rule);

/// Applies `transform` to each region of each node, innermost first, and then to the graph itself.
void for_each_graph(Graph& graph, FunctionRef<void(Graph&)> transform);

/// Which nodes the results or the effects need.
std::vector<bool> find_live(const Graph& graph);

/// A copy of `node` with other regions.
Node with_regions(Node node, std::vector<ir::Region> regions);

/// Adds a While that runs `body(builder, counter, values)` `trips` times; the first `carries` values change.
Values counted_loop(Builder& b, int64_t trips, const Values& values, size_t carries,
                    FunctionRef<Values(Builder&, Value, const Values&)> body);

/// Types of rank 0 with the dtypes of `values`.
std::vector<Type> scalar_types(const Builder& b, const Values& values);

inline Values concat(Values first, const Values& second) {
  append(first, second);
  return first;
}

}  // namespace hotforge::passes
