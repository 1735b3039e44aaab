#pragma once

#include "harness/run.h"
#include "harness/tensor.h"

namespace hotforge::tests {

/// A plain evaluator that shares no pass, schedule or kernel with hotforge. It gives the range that each element of
/// each result must lie in at any optimisation level. That is one value where no rounding or order could differ.
Tensors reference(const ir::Graph& graph, const Arrays& inputs);

/// Empty if every element is in its range.
std::string violation(const Arrays& got, const Tensors& want);

}  // namespace hotforge::tests
