#include "schedule/device_routines.h"

#include "schedule/elements.h"

namespace hotforge::schedule {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;

std::shared_ptr<const kernel::DeviceRoutine> make(kernel::DeviceRoutine::Work work, std::string name,
                                                  int64_t elements) {
  auto routine = std::make_shared<kernel::DeviceRoutine>(std::move(work), std::move(name));
  routine->cost = static_cast<double>(elements) / 16;
  return routine;
}

kernel::TiledProduct::Operand operand_of(const Graph& graph, const Node& node, int index, const Dims& batch,
                                         const Dims& depth) {
  const ir::View view = operand_view(graph, node, index);
  const Dims free = other_axes(length(view.axes.sizes), join(batch, depth));
  return {graph.type(view.base).dtype, view.offset, view.pick(batch).merged(), view.pick(free).merged(),
          view.pick(depth).merged()};
}

kernel::TiledProduct::Operand product_operand(const Graph& graph, const Node& node, int side) {
  return operand_of(graph, node, side, node.list(ir::dot::kLhsBatch + side), node.list(ir::dot::kLhsContract + side));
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

DeviceRoutines attention(const Graph& graph, const Node& node) {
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
  const Dims sizes = {work.queries.batch.elements(), work.queries.free.elements(), work.keys.free.elements(),
                      work.keys.depth.elements()};
  return {make(std::move(work), fmt::format("attention {}", fmt::join(sizes, "x")), 2 * product(sizes))};
}

DeviceRoutines sort_passes(const ir::Type& keys, int64_t kept) {
  kernel::SortPass pass{keys.dtype, keys.elements() / keys.dims.back(), keys.dims.back(), kept, 1};
  DeviceRoutines passes;
  for (bool done = false; !done; pass.run = pass.next_run()) {
    passes.push_back(
        make(pass, fmt::format("sort runs of {}", std::min(pass.next_run(), pass.length)), 64 * keys.elements()));
    done = pass.is_last();
  }
  return passes;
}

}  // namespace

DeviceRoutines bind_device_routines(const Graph& graph, const Node& node) {
  const ir::DType dtype = node.type.dtype;
  const Dims& dims = node.type.dims;
  const int64_t rank = length(dims);
  const int64_t elements = node.type.elements();
  switch (node.op) {
    case Op::Dot: {
      const kernel::TiledProduct work{
          dtype, product_operand(graph, node, 0), product_operand(graph, node, 1),
          node.attributes->allows_tf32 && graph.type(node.operands[0]).dtype == ir::DType::F32};
      return {make(work,
                   fmt::format("product {}x{}x{}x{}", work.lhs.batch.elements(), work.lhs.free.elements(),
                               work.rhs.free.elements(), work.lhs.depth.elements()),
                   work.multiplications())};
    }
    case Op::Attention: return attention(graph, node);
    case Op::Transpose: {
      const ir::View source = operand_view(graph, node, 0);
      return {make(kernel::TiledTranspose{ir::byte_size(dtype), source.offset, source.pick(node.list()).merged()},
                   "transpose", 4 * elements)};
    }
    case Op::Scan: {
      const int64_t axis = node.number(ir::scan::kAxis);
      const kernel::RunningFold work{dtype,
                                     static_cast<Op>(node.number(ir::scan::kCombiner)),
                                     product(sublist(dims, 0, axis)),
                                     dims[axis],
                                     product(sublist(dims, axis + 1, rank)),
                                     node.number(ir::scan::kReverse) != 0};
      return {make(work, fmt::format("scan {} of {}", ir::info(work.combiner).name, work.length), 8 * elements)};
    }
    case Op::ArgSort: return sort_passes(graph.type(node.operands[0]), node.number());
    case Op::TriangularSolve: {
      const kernel::Substitution work{
          dtype,       product(sublist(dims, 0, rank - 2)), dims[rank - 2],
          dims.back(), node.number(ir::solve::kLower) != 0, node.number(ir::solve::kUnitDiagonal) != 0};
      return {make(work, fmt::format("triangular solve of {}", work.size), elements * work.size)};
    }
    default: return {};
  }
}

std::optional<int64_t> count_trips(const Graph& graph, const Node& loop) {
  const Graph& test = loop.region(0);
  const Graph& body = loop.region(1);
  const Node& less = test[test.results[0]];
  if (test.has_effects || less.op != Op::Lt || less.operands[0] >= length(body.results)) return std::nullopt;
  const ir::Value counter = less.operands[0];
  const ir::DType dtype = test.type(counter).dtype;
  const Node& next = body[body.results[counter]];
  if (!ir::is_signed(dtype) || next.op != Op::Add || next.operands[0] != counter ||
      ir::splat_bits(body, next.operands[1]) != 1)
    return std::nullopt;
  const std::optional<uint64_t> first = ir::splat_bits(graph, loop.operands[counter]);
  const std::optional<uint64_t> limit = ir::splat_bits(test, less.operands[1]);
  int64_t trips = 0;
  if (!first || !limit ||
      __builtin_sub_overflow(ir::integer_value(dtype, *limit), ir::integer_value(dtype, *first), &trips))
    return std::nullopt;
  return std::max<int64_t>(trips, 0);
}

}  // namespace hotforge::schedule
