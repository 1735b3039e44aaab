#pragma once

#include "passes/pass.h"
#include "passes/weight_cache.h"

/// The passes for a trained model, whose weights are constants. They run only if PassOptions has a WeightCache.
namespace hotforge::passes {

/// Which values depend on nothing but constants, through ops that `precompute` can evaluate.
std::vector<bool> find_constants(const ir::Graph& graph);
/// The same for one value, by a search that gives up after a few dozen nodes.
bool is_constant(const ir::Graph& graph, ir::Value value);

/// Moves the constant scales and shifts that follow a convolution, such as a batch norm, into its kernel and one bias.
PassStats fold_scales(ir::Graph& graph);

/// Makes every convolution work on channels-last arrays, and carries that layout through the ops between them.
PassStats put_channels_last(ir::Graph& graph);

/// Evaluates what depends only on constants, the packing of weights included, unless the cache already has it.
PassStats precompute(ir::Graph& graph, const PassOptions& options);

}  // namespace hotforge::passes
