#pragma once

#include "ir/builder.h"

namespace hotforge::passes {

/// The part of a graph that some of its values need.
struct Extract {
  ir::Graph graph;
  ir::Values sources;  ///< The value that each parameter stands for.
};

/// Stops at the values that are `given`, and at parameters. The time does not depend on the rest of the graph.
Extract extract(const ir::Graph& graph, const ir::Values& roots, FunctionRef<bool(ir::Value)> given);

/// The same part, with a constant in place of each parameter that it reads.
ir::Graph close_over(const ir::Graph& graph, const ir::Values& roots,
                     FunctionRef<std::shared_ptr<const ir::Literal>(ir::Value)> literal_of);

/// Shares the literal.
ir::Value add_constant(ir::Builder& b, const ir::Type& type, std::shared_ptr<const ir::Literal> literal);

}  // namespace hotforge::passes
