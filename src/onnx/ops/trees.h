#pragma once

#include "onnx/context.h"

/// Ensembles of decision trees.
namespace hotforge::onnx {

/// Checks the lists that describe a node's trees, in any of the three ops' forms, and replaces them by tables.
void prepare_trees(Node& node);

/// For [row, feature], gives the trees' weights in f64 as [row, target], combined as the node says.
Array evaluate_trees(const Context& c, Array x);

// What `prepare_trees` notes among the attributes.
/// How many targets there are.
constexpr std::string_view kTreeTargets = "__targets";
/// The targets that some leaf has a weight for.
constexpr std::string_view kWeightedTargets = "__weighted";
constexpr std::string_view kHasNegativeWeight = "__negative";

/// A list of floats that may also be given as a tensor, with "_as_tensor" after its name.
std::vector<double> reals_in(const Attribute* list, const Attribute* tensor);

}  // namespace hotforge::onnx
