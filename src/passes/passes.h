#pragma once

#include "passes/pass.h"

/// The built-in passes. Each also works inside regions.
namespace hotforge::passes {

/// Replaces composite ops, and ops on empty arrays, by primitives. Common reducers become Fold and Scan.
PassStats expand(ir::Graph& graph);

/// Leaves complex numbers and narrow types only in memory, movement and conversions. Needs `expand` first.
PassStats expand_types(ir::Graph& graph);
bool has_expanded_type(const ir::Node& node);

/// Loops carry, and branches return, the parts of a complex array as two arrays. It comes before `expand_types`.
PassStats split_complex(ir::Graph& graph);

/// Transforms an array along its own axes, where an FFT reads its transpose. It comes before `expand_types`.
PassStats transform_columns(ir::Graph& graph);

PassStats merge_duplicates(ir::Graph& graph);

/// Also removes unused carries, branch results and captured values.
PassStats remove_dead_code(ir::Graph& graph);

/// Evaluates small arrays that depend on no parameter.
PassStats fold_constants(ir::Graph& graph, const PassOptions& options);

/// Algebra that changes no value, the sign of zero included, on arithmetic, movement and branches.
PassStats simplify(ir::Graph& graph);

/// Replaces divisions, powers, angles and shifts by cheaper ops.
PassStats reduce_strength(ir::Graph& graph);

/// Moves invariant work out of loops, and constants and broadcasts into the regions that use them.
PassStats hoist(ir::Graph& graph);

/// Removes transposes of computed arrays, or delays them in the hope that they cancel.
PassStats improve_layout(ir::Graph& graph);

/// Picks the form of each product, and cuts long folds and scatters into chunks. This fixes their order of summation.
PassStats lower_products(ir::Graph& graph, const PassOptions& options);

/// Replaces transforms by kernels, sorts the updates of scatters, and cuts long scans. Needs `expand_types` first.
PassStats expand_for_gpu(ir::Graph& graph);

/// Lets a product read 16-bit floats and 8-bit integers as they are. On the CPU it also reads codes with their scales,
/// and on a GPU it rounds its own result to 16 bits. Needs `expand_types` first.
PassStats narrow_products(ir::Graph& graph, const PassOptions& options);

/// Turns products by operands that were packed for the CPU back into plain ones.
PassStats unpack_products(ir::Graph& graph);

/// Computes the scores of a long attention, and arrays like them, a part at a time, and skips those that a mask hides.
PassStats cut_large_values(ir::Graph& graph);

/// Joins a product, a softmax and a product into an Attention, if nothing else needs the scores.
PassStats fuse_attention(ir::Graph& graph);

/// A loop that adds a few elements among zeros to a running total updates only those.
PassStats add_sparse_sums(ir::Graph& graph);

/// On a GPU, a product reads its operands through any strides, so it can write its result already transposed.
PassStats absorb_transposes(ir::Graph& graph);

/// Fuses each multiply whose only user is a sum into an FMA.
PassStats contract_multiplies(ir::Graph& graph);

}  // namespace hotforge::passes
