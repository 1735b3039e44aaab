#pragma once

#include "ir/builder.h"
#include "passes/inference.h"

/// The halves of `precompute`, for a graph that several layers share and that gets their weights as arguments.
namespace hotforge::passes {

/// A constant whose contents are not known. It has to be replaced before any pass but a rewrite sees it.
ir::Value add_stand_in(ir::Builder& b, const ir::Type& type, int64_t number);
/// -1 for any other value.
int64_t stand_in_number(const ir::Graph& graph, ir::Value value);

/// The values that `precompute` turns into constants.
ir::Values worth_storing(const ir::Graph& graph);
/// For values that depend only on constants. Looks in the cache first.
std::vector<WeightCache::Entry> evaluate_constants(const ir::Graph& graph, const ir::Values& values,
                                                   const Evaluator& evaluator, WeightCache& cache);

}  // namespace hotforge::passes
