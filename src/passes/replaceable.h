#pragma once

#include "passes/pass.h"

/// A weight is kept once, in the form that is used. When `precompute` makes another form from which the original can be
/// had again, such as a packed one, the original is freed. It comes back if something reads it after all.
namespace hotforge::passes {

/// A literal with the same contents and digest, which can give up its memory. It should hold the last reference to
/// `original`.
std::shared_ptr<const ir::Literal> make_replaceable(std::shared_ptr<const ir::Literal> original);

/// Gives the one result of a graph without parameters, and frees the weight that it comes from if it can.
std::shared_ptr<const ir::Literal> evaluate_and_replace(ir::Graph graph, const Evaluator& evaluator);

}  // namespace hotforge::passes
