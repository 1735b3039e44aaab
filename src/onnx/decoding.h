#pragma once

#include "ir/builder.h"

namespace hotforge::onnx {

/// Whether `lower_for_decoding` may replace the node.
bool may_read_cache(const ir::Graph& graph, const ir::Node& node);

/// A rewrite rule. A decoder's cache has a new length for each token, so kernels that read it never become native. This
/// gives its growth, and its products with a few rows, to routines that take any size and read it where it lies.
ir::Value lower_for_decoding(ir::Builder& b, const ir::Node& node);

}  // namespace hotforge::onnx
