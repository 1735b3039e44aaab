#include "onnx/packing.h"

#include "passes/inference.h"

namespace hotforge::onnx {
namespace {

using ir::Op;
using ir::Value;
using namespace ir::dot;

/// A second copy of a smaller matrix costs little, and a product by one may do better inside a kernel.
constexpr int64_t kLeastPackedElements = 16384;
/// Fewer columns would leave most of a panel empty.
constexpr int64_t kLeastPackedColumns = 16;

}  // namespace

bool is_worth_packing(const ir::Type& matrix, int64_t depth_axis) {
  return matrix.dtype == ir::DType::F32 && matrix.rank() == 2 && matrix.elements() >= kLeastPackedElements &&
         matrix.dims[1 - depth_axis] >= kLeastPackedColumns;
}

Value add_pack(ir::Builder& b, Value matrix, int64_t depth_axis, Isa isa) {
  const int64_t lanes = vector_bytes(isa) / ir::byte_size(b.dtype(matrix));
  const int64_t widest = lanes * product_tile_vectors(vector_bytes(isa));
  const int64_t panel = std::min(round_up(b.dims(matrix)[1 - depth_axis], lanes), widest);
  return b.add(Op::Pack, {matrix}, {Dims{}, Dims{depth_axis}, Dims{panel}});
}

bool needs_packing(const ir::Graph& graph, const ir::Node& node) {
  return node.op == Op::Dot && node.list(kRhsBatch).empty() && node.list(kRhsContract).size() == 1 &&
         node.type.elements() > 0 && node.type.dtype == ir::DType::F32 &&
         is_worth_packing(graph.type(node.operands[1]), node.number(kRhsContract)) &&
         passes::is_constant(graph, node.operands[1]);
}

Value packed_product(ir::Builder& b, const ir::Node& node, Isa isa) {
  const Value packed = add_pack(b, node.operands[1], node.number(kRhsContract), isa);
  return b.add(Op::PackedDot, {node.operands[0], packed}, {Dims{}, node.list(kLhsContract)}, node.type);
}

}  // namespace hotforge::onnx
