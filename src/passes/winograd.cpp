#include "passes/inference.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

/// With fewer channels the transforms cost what the products save, and with fewer tiles the larger weights do.
constexpr int64_t kLeastChannels = 32;
constexpr int64_t kLeastTiles = 32;

bool is_worthwhile(const Builder& b, const Node& node) {
  using namespace ir::conv;
  const Dims plain = sequence(0, 4);
  if (node.op != Op::Convolution || node.list(kInput) != plain || node.list(kOutput) != plain) return false;
  const Dims kernel = pick(b.dims(node.operands[1]), node.list(kKernel));
  const Dims& dims = node.type.dims;
  const bool all_f32 = node.type.dtype == DType::F32 && b.dtype(node.operands[0]) == DType::F32 &&
                       b.dtype(node.operands[1]) == DType::F32;
  return all_f32 && kernel[1] == 3 && kernel[2] == 3 && std::min(kernel[0], kernel[3]) >= kLeastChannels &&
         all_equal(join(node.list(kStrides), node.list(kLhsDilation), node.list(kRhsDilation)), 1) &&
         all_equal(join(node.list(kFeatureGroups), node.list(kBatchGroups)), 1) && all_equal(node.list(kReversal), 0) &&
         std::min(dims[1], dims[2]) >= 4 && dims[0] * ceil_div(dims[1], 2) * ceil_div(dims[2], 2) >= kLeastTiles &&
         is_constant(b.graph(), node.operands[1]);
}

/// G k G' for each 3x3 kernel k, as one product. Gives [point, output, input].
Value transform_kernel(Builder& b, Value kernel, const Dims& order) {
  constexpr float kG[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  std::array<float, size_t{16} * 9> both;
  for (size_t i = 0; i < both.size(); ++i) both[i] = kG[i / 36][i % 9 / 3] * kG[i / 9 % 4][i % 3];
  return b.add(Op::Dot,
               {b.constant({DType::F32, {16, 3, 3}}, both.data()), b.transpose(kernel, pick(order, {3, 0, 1, 2}))},
               {{}, {}, {1, 2}, {2, 3}}, {DType::F32, {}});
}

}  // namespace

PassStats use_winograd(Graph& graph, const PassOptions& options) {
  return rewrite(graph, [&](Builder& b, const Node& node) {
    if (!is_worthwhile(b, node)) return kNoValue;
    const int64_t lanes = vector_bytes(options.isa) / ir::byte_size(DType::F32);
    const int64_t panel =
        std::min(round_up(node.type.dims[3], lanes), lanes * product_tile_vectors(vector_bytes(options.isa)));
    const Value weights =
        b.add(Op::Pack, {transform_kernel(b, node.operands[1], node.list(ir::conv::kKernel))}, {{0}, {2}, {panel}});
    return b.add(Op::Winograd, {node.operands[0], weights}, std::vector{pick(node.list(ir::conv::kPadding), {0, 2})},
                 node.type);
  });
}

}  // namespace hotforge::passes
