#pragma once

#include "passes/rewrite.h"

/// The rules of the simplify pass, beside those of algebra.h.
namespace hotforge::passes {

Value simplify_movement(Builder& b, const Node& node);
Value simplify_indexing(Builder& b, const Node& node);

/// For a select between an array and updates of it: those updates, each applied where its side is chosen.
Value guard_updates(Builder& b, const Node& select);

/// For an elementwise op on constants and one array of booleans: a select between its two results.
Value choose_between_two(Builder& b, const Node& node);

/// Whether two shapes differ only in axes of size 1.
bool same_but_for_ones(const Dims& a, const Dims& b);

/// For a transpose of a transpose: one, or none.
Value merge_transposes(Builder& b, const Node& node);

/// Moves the transpose that a pad, a slice or a windows op reads to after it.
Value delay_transpose(Builder& b, const Node& node);

}  // namespace hotforge::passes
