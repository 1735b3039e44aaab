// Describes the work of an opaque node as data. A routine reads its operands through strides, so `x.T @ w` needs no
// transpose: the product's left operand is x, with its two strides exchanged. Each description also says into how many
// parts its buffers can be cut, which is what lets a product join a group.

#include "schedule/routines.h"

#include "ir/packing.h"
#include "schedule/elements.h"

namespace hotforge::schedule {
namespace {

using ir::Axes;
using ir::Graph;
using ir::Node;
using ir::Op;
using ir::View;

/// Into how many parts the `leading` axes of a view cut its base, each part staying within its own memory.
int64_t local_parts(const Graph& graph, const View& view, const Dims& leading) {
  const Axes outer = view.pick(leading).merged();
  const Axes inner = view.pick(other_axes(length(view.axes.sizes), leading));
  int64_t reach = view.offset;
  for (const Axes* axes : {&outer, &inner}) {
    for (size_t i = 0; i < axes->sizes.size(); ++i) {
      if (axes->strides[i] < 0) return 1;
      reach += (axes->sizes[i] - 1) * axes->strides[i];
    }
  }
  int64_t parts = 1;
  for (size_t i = 0; i < outer.sizes.size(); ++i) {
    reach -= (outer.sizes[i] - 1) * outer.strides[i];
    if (outer.strides[i] * outer.sizes[i] * parts != graph.type(view.base).elements() || reach >= outer.strides[i])
      break;
    parts *= outer.sizes[i];
  }
  return parts;
}

kernel::TiledProduct::Operand operand_of(const Graph& graph, const Node& node, int index, const Dims& batch,
                                         const Dims& depth) {
  const ir::View view = operand_view(graph, node, index);
  const Dims free = other_axes(length(view.axes.sizes), join(batch, depth));
  return {graph.type(view.base).dtype, view.offset, view.pick(batch).merged(), view.pick(free).merged(),
          view.pick(depth).merged()};
}

std::shared_ptr<const kernel::Kernel> scalar_kernel(const Graph& region) {
  kernel::Builder b;
  Regs arguments;
  for (const ir::Type& type : region.parameter_types())
    arguments.push_back(b.load(b.add_buffer(type.bytes()), kernel::register_type(type.dtype), 0));
  const Fusion none;
  const kernel::Reg result = Elements(region, none, {}, b).call(region, arguments)[0];
  b.store(b.add_buffer(region.type(region.results[0]).bytes()), 0, result);
  return std::make_shared<const kernel::Kernel>(b.finish());
}

kernel::Attention describe_attention(const Graph& graph, const Node& node) {
  const Dims batch = sequence(0, node.number());
  const int64_t last = node.type.rank() - 1;
  kernel::Attention work{.queries = operand_of(graph, node, 0, batch, {last}),
                         .keys = operand_of(graph, node, 1, batch, {node.number() + 1}),
                         .values = operand_of(graph, node, 2, batch, {node.number()}),
                         .score = scalar_kernel(node.region())};
  for (int i = 3; i < length(node.operands); ++i) {
    const Node& base = graph[operand_view(graph, node, i).base];
    const bool counts =
        base.op == Op::Iota && base.type.rank() == 1 && kernel::register_type(base.type.dtype) == base.type.dtype;
    work.extras.push_back({operand_of(graph, node, i, batch, {last}), counts});
  }
  return work;
}

Described describe_product(const Graph& graph, const Node& node) {
  const bool packed = node.op != Op::Dot;
  const Dims& batch = node.list(0);
  const Dims& contracted = node.list(packed ? int{ir::pack::kContract} : int{ir::dot::kLhsContract});
  const Dims rhs_batch = packed ? sequence(0, length(batch)) : node.list(ir::dot::kRhsBatch);
  kernel::TiledProduct product{
      node.type.dtype, operand_of(graph, node, 0, batch, contracted),
      operand_of(graph, node, 1, rhs_batch, packed ? Dims{} : node.list(ir::dot::kRhsContract)),
      node.attributes->allows_tf32 && graph.type(node.operands[0]).dtype == ir::DType::F32};
  const int64_t rows = product.lhs.batch.elements() * product.lhs.free.elements();
  if (packed) {
    product.panel = product.is_narrow() ? ir::kNarrowPanel : graph.type(node.operands[1]).dims.back();
    product.rhs.free = {{node.type.elements() / rows}, {1}};
    product.rhs.depth = {{product.lhs.depth.elements()}, {product.panel}};
  }
  const View lhs = operand_view(graph, node, 0);
  const Dims leading = join(batch, other_axes(length(lhs.axes.sizes), join(batch, contracted)));
  Described described{{},
                      {local_parts(graph, lhs, leading), local_parts(graph, operand_view(graph, node, 1), rhs_batch)}};
  if (node.op == Op::ScaledDot) {
    using namespace ir::scaled;
    product.codes = {node.number(kBits), node.number(kBlock), graph.type(node.operands[3]).rank() == 0,
                     node.number(kAllowsBytes) != 0};
    append(described.parts, Dims{1, 1});
  }
  described.parts.push_back(rows);
  described.passes.emplace_back(std::move(product));
  return described;
}

Described describe_pack(const Graph& graph, const Node& node) {
  const Dims& batch = node.list(ir::pack::kBatch);
  const kernel::Packing packing{operand_of(graph, node, 0, batch, node.list(ir::pack::kContract)),
                                node.number(ir::pack::kPanel)};
  return {{packing}, {local_parts(graph, operand_view(graph, node, 0), batch), packing.range().extent}};
}

Described describe_transpose(const Graph& graph, const Node& node) {
  View source = operand_view(graph, node, 0);
  source.axes = source.pick(node.list()).merged();
  const kernel::TiledTranspose transpose{ir::byte_size(node.type.dtype), source.offset, source.axes};
  const Dims leading = sequence(0, std::max<int64_t>(0, index_of(source.axes.strides, 1)));
  return {{transpose}, {local_parts(graph, source, leading), transpose.range().extent}};
}

Described describe_margins(const Node& pad, const Dims& sizes) {
  const int64_t first = std::ranges::mismatch(sizes, pad.type.dims).in1 - sizes.begin();
  const auto rest = [&](const Dims& list) { return sublist(list, first, length(list)); };
  const kernel::Margins margins{ir::byte_size(pad.type.dtype), product(sublist(sizes, 0, first)), rest(sizes),
                                rest(pad.list(ir::pad::kLow)), rest(pad.list(ir::pad::kHigh))};
  return {{margins}, {1, margins.count}};
}

Described describe_scan(const Node& node) {
  const Dims& dims = node.type.dims;
  const int64_t axis = node.number(ir::scan::kAxis);
  const kernel::RunningFold scan{
      node.type.dtype, static_cast<Op>(node.number(ir::scan::kCombiner)), product(sublist(dims, 0, axis)),
      dims[axis],      product(sublist(dims, axis + 1, length(dims))),    node.number(ir::scan::kReverse) != 0};
  return {{scan}, {scan.outer, scan.outer}};
}

Described describe_sort(const ir::Type& keys, int64_t kept, const Target& target) {
  const int64_t rows = keys.elements() / keys.dims.back();
  if (!target.is_gpu()) return {{kernel::Sort{keys.dtype, rows, keys.dims.back(), kept}}, {rows, rows}};
  Described described;
  for (kernel::SortPass pass{keys.dtype, rows, keys.dims.back(), kept, 1};; pass.run = pass.next_run()) {
    described.passes.emplace_back(pass);
    if (pass.is_last()) return described;
  }
}

kernel::Work describe_factorisation(const Node& node, const ir::Type& type) {
  const int64_t rows = type.dims[type.rank() - 2];
  const int64_t batch = product(sublist(type.dims, 0, type.rank() - 2));
  if (node.op == Op::Cholesky) return kernel::Cholesky{type.dtype, batch, rows};
  if (node.op == Op::Lu) return kernel::Lu{type.dtype, batch, rows, type.dims.back()};
  return kernel::Substitution{type.dtype,
                              batch,
                              rows,
                              type.dims.back(),
                              node.number(ir::solve::kLower) != 0,
                              node.number(ir::solve::kUnitDiagonal) != 0};
}

}  // namespace

Described describe_routine(const Graph& graph, const Node& node, const Target& target) {
  if (node.op == Op::CustomCall)
    return {{kernel::ForeignCall{node.attributes->target, graph.types(node.operands), node.results()}}};
  if (node.op == Op::DeviceId) return {{kernel::Exchange{node.op, Op::Add}}};
  const ir::Type& input = graph.type(node.operands[0]);
  if (ir::is_collective(node.op)) {
    const Op combiner = node.op == Op::AllReduce ? static_cast<Op>(node.number(1)) : Op::Add;
    return {{kernel::Exchange{node.op, combiner, input, node.list()}}};
  }
  switch (node.op) {
    case Op::Dot:
    case Op::PackedDot:
    case Op::ScaledDot: return describe_product(graph, node);
    case Op::Pack: return describe_pack(graph, node);
    case Op::Attention: return {{describe_attention(graph, node)}};
    case Op::Transpose: return describe_transpose(graph, node);
    case Op::Pad: return describe_margins(node, input.dims);
    case Op::Scan: return describe_scan(node);
    case Op::ArgSort: return describe_sort(input, node.number(), target);
    case Op::ColumnFft:
      return {{kernel::Fourier{static_cast<ir::FftType>(node.number(ir::fft::kType)), node.type,
                               node.list(ir::fft::kLength), node.number(ir::fft::kInnerAxes)}}};
    case Op::Fft: {
      const auto kind = static_cast<ir::FftType>(node.number(ir::fft::kType));
      return {{kernel::Fourier{kind, kind == ir::kInverseRealFft ? input : node.type, node.list(ir::fft::kLength)}}};
    }
    case Op::Cholesky:
    case Op::Lu: return {{describe_factorisation(node, input)}};
    case Op::TriangularSolve: return {{describe_factorisation(node, node.type)}};
    default: bug("there is no routine for {}", ir::info(node.op).name);
  }
}

}  // namespace hotforge::schedule
