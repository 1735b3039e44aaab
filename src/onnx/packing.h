#pragma once

#include "ir/builder.h"
#include "support/cpu.h"

namespace hotforge::onnx {

/// Whether a product by this f32 matrix should read it packed.
bool is_worth_packing(const ir::Type& matrix, int64_t depth_axis);
ir::Value add_pack(ir::Builder& b, ir::Value matrix, int64_t depth_axis, Isa isa);

/// Whether the node is a Dot by such a matrix, which is constant.
bool needs_packing(const ir::Graph& graph, const ir::Node& node);
/// The PackedDot for such a node.
ir::Value packed_product(ir::Builder& b, const ir::Node& node, Isa isa);

}  // namespace hotforge::onnx
