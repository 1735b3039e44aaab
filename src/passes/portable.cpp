#include "passes/portable.h"

#include "ir/packing.h"
#include "ir/print.h"
#include "passes/expand.h"
#include "passes/narrow_products.h"

namespace hotforge::passes {
namespace {

Value reduce(Builder& b, Op reduction, Op combiner, Value x, std::vector<Dims> lists) {
  const Type scalar{b.dtype(x), {}};
  const ir::Region region =
      b.region({scalar, scalar}, [&](Builder& inner, const Values& pair) { return Values{inner.add(combiner, pair)}; });
  const Value initial = b.identity(combiner, scalar);
  return b.result(b.add(reduction, {x, initial}, ir::Attributes{std::move(lists), {region}}, {}), 0);
}

Value fold(Builder& b, const Node& node) {
  const auto combiner = static_cast<Op>(node.number(ir::fold::kCombiner));
  Value x = node.operands[0];
  Dims axes = node.list();
  if (const int64_t chunk = node.number(ir::fold::kChunk); chunk > 0) {
    Dims dims = b.dims(x);
    Dims after(dims.size(), 0);
    const int64_t size = dims[axes[0]];
    after[axes[0]] = round_up(size, chunk) - size;
    dims[axes[0]] = chunk;
    dims.insert(dims.begin() + axes[0], ceil_div(size, chunk));
    x = b.reshape(b.pad(x, b.identity(combiner, {node.type.dtype, {}}), Dims(after.size(), 0), after), dims);
    for (int64_t& axis : axes) ++axis;
  }
  return reduce(b, Op::Reduce, combiner, x, {axes});
}

Value scan(Builder& b, const Node& node) {
  const int64_t axis = node.number(ir::scan::kAxis);
  const Dims ones(node.type.rank(), 1);
  Dims window = ones;
  Dims padding(2 * ones.size(), 0);
  window[axis] = node.type.dims[axis];
  padding[2 * axis + node.number(ir::scan::kReverse)] = window[axis] - 1;
  return reduce(b, Op::ReduceWindow, static_cast<Op>(node.number(ir::scan::kCombiner)), node.operands[0],
                {window, ones, ones, ones, padding});
}

/// One gather for each axis, of the positions that its windows cover.
Value windows(Builder& b, const Node& node) {
  Value x = node.operands[0];
  const int64_t rank = b.rank(x);
  Dims order(2 * rank);
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Type grid{DType::I64, {node.type.dims[axis], node.type.dims[rank + axis]}};
    const Expr starts = Expr{&b, b.iota(grid, 0)} * node.list(ir::window::kStrides)[axis];
    const Value positions = starts + Expr{&b, b.iota(grid, 1)} * node.list(ir::window::kDilations)[axis];
    Dims sizes = b.dims(x);
    sizes[axis] = 1;
    x = b.add(Op::Gather, {x, positions},
              {other_axes(b.rank(x) + 1, {axis, axis + 1}), {axis}, {}, {}, {axis}, {2}, sizes});
    order[axis] = 2 * axis;
    order[rank + axis] = 2 * axis + 1;
  }
  return b.transpose(x, order);
}

Value arg_sort(Builder& b, const Node& node) {
  const Type keys = b.type(node.operands[0]);
  const Type key{keys.dtype, {}};
  const Type position{DType::I32, {}};
  const int64_t axis = keys.rank() - 1;
  const ir::Region less = b.region({key, key, position, position}, [](Builder& inner, const Values& all) {
    return Values{inner.add(Op::Lt, {all[0], all[1]})};
  });
  const Value sorted =
      b.add(Op::Sort, {node.operands[0], b.iota(keys.with(DType::I32), axis)}, ir::Attributes{{{axis}}, {less}}, {});
  return b.slice_axis(b.result(sorted, 1), axis, 0, node.number());
}

/// Leaves the shapes that bitcast_convert allows, as which it prints.
Value reinterpret(Builder& b, const Node& node) {
  const Value x = node.operands[0];
  const DType from = b.dtype(x);
  const DType to = node.type.dtype;
  if (from == to) return b.reshape(x, node.type.dims);
  if (ir::is_complex(from)) {
    const Value flat = b.reshape(x, {b.type(x).elements(), 1});
    return b.reinterpret(b.concatenate({b.add(Op::Real, {flat}), b.add(Op::Imag, {flat})}, 1), node.type);
  }
  if (ir::is_complex(to)) {
    const Value parts = b.reinterpret(x, {ir::real_type(to), {node.type.elements(), 2}});
    return b.reshape(b.add(Op::Complex, {b.slice_axis(parts, 1, 0, 1), b.slice_axis(parts, 1, 1, 2)}), node.type.dims);
  }
  if (from == DType::Bool) return b.reinterpret(b.convert(x, DType::U8), node.type);
  if (to == DType::Bool) return b.convert(b.reinterpret(x, node.type.with(DType::U8)), to);
  if (std::min(ir::info(from).bits, ir::info(to).bits) < 8) unsupported("there is no standard op for it");
  const int64_t wide = std::max(ir::byte_size(from), ir::byte_size(to));
  const auto split = [&](DType dtype) {
    const int64_t count = node.type.bytes() / wide;
    return ir::byte_size(dtype) == wide ? Dims{count} : Dims{count, wide / ir::byte_size(dtype)};
  };
  if (b.dims(x) == split(from) && node.type.dims == split(to)) return kNoValue;
  return b.reshape(b.reinterpret(b.reshape(x, split(from)), {to, split(to)}), node.type.dims);
}

/// How many elements of the depth lie side by side in a packed column.
int64_t packed_run(DType dtype) { return ir::packs_in_words(dtype) ? 4 / ir::byte_size(dtype) : 1; }

Value pack(Builder& b, const Node& node) {
  const Value x = node.operands[0];
  const Dims used = join(node.list(ir::pack::kBatch), node.list(ir::pack::kContract));
  const Dims rest = other_axes(b.rank(x), used);
  const int64_t batch = length(node.list(ir::pack::kBatch));
  const Dims& dims = node.type.dims;
  const int64_t run = packed_run(node.type.dtype);
  const int64_t panel = node.number(ir::pack::kPanel);
  const int64_t depth = product(pick(b.dims(x), node.list(ir::pack::kContract)));
  const int64_t columns = product(pick(b.dims(x), rest));
  const int64_t matrices = product(sublist(dims, 0, batch));
  const Value matrix = b.reshape(b.transpose(x, join(used, rest)), {matrices, depth, columns});
  const Value padded = b.pad(matrix, b.splat({node.type.dtype, {}}, 0), {0, 0, 0},
                             {0, dims[batch + 1] * run - depth, dims[batch] * panel - columns});
  return b.reshape(
      b.transpose(b.reshape(padded, {matrices, dims[batch + 1], run, dims[batch], panel}), {0, 3, 1, 4, 2}), dims);
}

/// The result of a Pack as [batch..., depth, columns], with its filling.
Value unpacked(Builder& b, Value packed) {
  if (b.rank(packed) == 0) return packed;
  const Dims dims = b.dims(packed);
  const int64_t first = length(dims) - 3;
  const Dims batch = sublist(dims, 0, first);
  const int64_t run = packed_run(b.dtype(packed));
  const Value split = b.reshape(packed, {product(batch), dims[first], dims[first + 1], dims.back() / run, run});
  return b.reshape(b.transpose(split, {0, 2, 4, 1, 3}),
                   join(batch, {dims[first + 1] * run, dims[first] * dims.back() / run}));
}

Value packed_dot(Builder& b, const Node& node) {
  const Value lhs = node.operands[0];
  if (b.type(lhs).elements() == 0) return b.splat(node.type, 0);
  if (node.op == Op::ScaledDot)
    return scaled_as_dot(b, node,
                         {unpacked(b, node.operands[1]), unpacked(b, node.operands[2]), unpacked(b, node.operands[3])});
  const Dims& batch = node.list(ir::pack::kBatch);
  const Dims& contracted = node.list(ir::pack::kContract);
  const int64_t first = length(batch);
  const Dims matrices = pick(b.dims(lhs), batch);
  const Dims depth = pick(b.dims(lhs), contracted);
  const int64_t columns = product(sublist(node.type.dims, b.rank(lhs) - length(contracted), node.type.rank()));
  const Value filled =
      b.slice(unpacked(b, node.operands[1]), Dims(first + 2, 0), join(matrices, {product(depth), columns}));
  const Values operands = {b.convert(lhs, node.type.dtype),
                           b.convert(b.reshape(filled, join(matrices, depth, {columns})), node.type.dtype)};
  return b.reshape(b.add(Op::Dot, operands,
                         {batch, sequence(0, first), contracted, sequence(first, first + length(depth))}, node.type),
                   node.type.dims);
}

Value standard_form(Builder& b, const Node& node) {
  if (!ir::has_trait(node.op, ir::kOwn) || ir::is_chlo(node.op)) return kNoValue;
  if (!ir::has_trait(node.op, ir::kMultiple) && node.type.elements() == 0) return b.constant(node.type, nullptr);
  const auto operand = [&](int index) { return Expr{&b, node.operands[index]}; };
  switch (node.op) {
    case Op::Fma: return operand(0) * operand(1) + operand(2);
    case Op::Rotl: {
      const int bits = ir::info(node.type.dtype).bits;
      const Expr count = operand(1) & (bits - 1);
      const Expr high = operand(0) << count;
      return high | (operand(0) >> (bits - count));
    }
    case Op::OrderKey:
    case Op::Winograd:
    case Op::Attention:
    case Op::Threefry: return expand_composite(b, node);
    case Op::ColumnFft: return expand_column_fft(b, node);
    case Op::Fold: return fold(b, node);
    case Op::Scan: return scan(b, node);
    case Op::Windows: return windows(b, node);
    case Op::ArgSort: return arg_sort(b, node);
    case Op::Reinterpret: return reinterpret(b, node);
    case Op::Pack: return pack(b, node);
    case Op::PackedDot:
    case Op::ScaledDot: return packed_dot(b, node);
    default: unsupported("there is no standard op for it");
  }
}

}  // namespace

void make_portable(Graph& graph) {
  const auto is_own = [](const Node& node) { return ir::has_trait(node.op, ir::kOwn) && !ir::is_chlo(node.op); };
  if (ir::any_node(graph, is_own)) rewrite(graph, standard_form);
}

}  // namespace hotforge::passes
