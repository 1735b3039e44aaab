#include "passes/expand_for_gpu.h"

#include <set>

#include "ir/scatter.h"
#include "passes/passes.h"

namespace hotforge::passes {
namespace {

using namespace ir::indexing;

/// Up to this many updates that may collide are applied by one thread, in order.
constexpr int64_t kFewUpdates = 32;

/// A scatter whose updates may collide becomes one whose indices are sorted, so that the updates to each element are
/// neighbours, in their first order. The indexed axes of the target become one, and so do those of the updates.
class ScatterSorter {
 public:
  ScatterSorter(Builder& b, const Node& node)
      : b_(b),
        node_(node),
        count_(length(node.results())),
        dims_(node.results()[0].dims),
        update_dims_(b.dims(node.operands.back())),
        axes_(b.graph(), node),
        keyed_(other_axes(length(dims_), axes_.free_in_target)),
        update_keyed_(other_axes(length(update_dims_), axes_.free)) {}

  Value run() {
    const int64_t updates = product(pick(update_dims_, update_keyed_));
    const int64_t batch = product(pick(dims_, node_.list(kOperandBatch)));
    if (axes_.one_window_per_batch || updates <= kFewUpdates * batch) return kNoValue;
    const Value keys = b_.reshape(find_keys(), {updates});
    const Value order = b_.add(Op::ArgSort, {keys}, std::vector<Dims>{{updates}});
    const Dims order_of_axes = join(keyed_, axes_.free_in_target);
    const Dims windows = sequence(1, length(axes_.free_in_target) + 1);
    Values operands;
    for (int64_t i = 0; i < count_; ++i) {
      operands.push_back(b_.reshape(b_.transpose(node_.operands[i], order_of_axes),
                                    join({product(pick(dims_, keyed_))}, pick(dims_, axes_.free_in_target))));
    }
    operands.push_back(b_.take_along_axis(keys, order, 0));
    for (int64_t i = 0; i < count_; ++i) {
      const Dims sizes = pick(update_dims_, axes_.free);
      const Value rows = b_.reshape(b_.transpose(node_.operands[count_ + 1 + i], join(update_keyed_, axes_.free)),
                                    join({updates}, sizes));
      operands.push_back(b_.add(Op::Gather, {rows, order}, {windows, {0}, {}, {}, {0}, {1}, join({1}, sizes)}));
    }
    ir::Attributes attributes{
        .lists = {windows, {0}, {}, {}, {0}, {1}}, .regions = node_.attributes->regions, .in_gpu_form = true};
    Values results = b_.results(b_.add(Op::Scatter, operands, std::move(attributes), {}));
    for (Value& result : results)
      result = b_.transpose(b_.reshape(result, pick(dims_, order_of_axes)), inverse_permutation(order_of_axes));
    return b_.tuple(results);
  }

 private:
  /// For each update, the row of the target that it goes to; or the number of rows, if it is out of bounds.
  Value find_keys() {
    const Type type{DType::U64, pick(update_dims_, update_keyed_)};
    const auto counter = [&](int64_t update_axis) {
      return Expr{&b_, b_.iota(type, index_of(update_keyed_, update_axis))};
    };
    const Expr zero{&b_, b_.splat(type, 0)};
    std::vector<Expr> position(dims_.size(), zero);
    Dims sizes(dims_.size(), 1);
    for (size_t i = 0; i < axes_.spanned.size(); ++i) {
      sizes[axes_.spanned[i]] = update_dims_[node_.list(kWindowAxes)[i]];
      if (contains(keyed_, axes_.spanned[i])) position[axes_.spanned[i]] = counter(node_.list(kWindowAxes)[i]);
    }
    for (size_t i = 0; i < axes_.batch.size(); ++i) position[node_.list(kOperandBatch)[i]] = counter(axes_.batch[i]);
    const int64_t vector_axis = node_.number(kVectorAxis);
    Dims places;
    for (const int64_t axis : axes_.enumerating) places.push_back(index_of(update_keyed_, axis));
    Expr inside = eq(zero, zero);
    const Value indices = node_.operands[count_];
    for (int64_t i = 0; i < length(node_.list(kIndexMap)); ++i) {
      const int64_t axis = node_.list(kIndexMap)[i];
      const Value column = vector_axis < b_.rank(indices) ? b_.slice_axis(indices, vector_axis, i, i + 1) : indices;
      const Expr start =
          zero.wrap(b_.broadcast(b_.reshape(column, pick(update_dims_, axes_.enumerating)), type.dims, places))
              .to(DType::I64)
              .as(DType::U64);
      inside = inside & (start <= zero.like_bits(dims_[axis] - sizes[axis]));
      position[axis] = position[axis] + start;
    }
    Expr key = zero;
    for (const int64_t axis : keyed_) key = key * zero.like_bits(dims_[axis]) + position[axis];
    const int64_t rows = product(pick(dims_, keyed_));
    return select(inside, key, zero.like_bits(rows)).to(rows <= INT32_MAX ? DType::U32 : DType::U64);
  }

  Builder& b_;
  const Node& node_;
  int64_t count_;
  Dims dims_;
  Dims update_dims_;
  ir::ScatterAxes axes_;
  /// The axes that are not free; of the target, and of the updates.
  Dims keyed_, update_keyed_;
};

/// A few long lines would leave most of the GPU idle. Their chunks are scanned, and then the chunks' totals.
Value split_scan(Builder& b, const Node& node) {
  const int64_t axis = node.number(ir::scan::kAxis);
  const Dims& dims = node.type.dims;
  const Dims lines = {product(sublist(dims, 0, axis)), dims[axis], product(sublist(dims, axis + 1, length(dims)))};
  const int64_t chunk = lines[2] == 1 ? 2048 : 32;
  if (lines[1] <= 4 * chunk || lines[0] * lines[2] >= (lines[2] == 1 ? 64 : 16384)) return kNoValue;
  const auto combiner = static_cast<Op>(node.number(ir::scan::kCombiner));
  const auto scan = [&](Value x, int64_t along) {
    return b.add(Op::Scan, {x}, {{along}, node.list(ir::scan::kCombiner), {0}});
  };
  const Dims reversed = node.number(ir::scan::kReverse) != 0 ? Dims{1} : Dims{};
  const int64_t chunks = ceil_div(lines[1], chunk);
  const Value identity = b.identity(combiner, {node.type.dtype, {}});
  const Value padded = b.pad(b.reverse(b.reshape(node.operands[0], lines), reversed), identity, {0, 0, 0},
                             {0, chunks * chunk - lines[1], 0});
  const Dims cut = {lines[0], chunks, chunk, lines[2]};
  const Value within = scan(b.reshape(padded, cut), 2);
  const Value totals = scan(b.reshape(b.slice_axis(within, 2, chunk - 1, chunk), {lines[0], chunks, lines[2]}), 1);
  const Value before = b.broadcast(b.pad(totals, identity, {0, 1, 0}, {0, -1, 0}), cut, {0, 1, 3});
  const Value whole = b.reshape(b.add(combiner, {before, within}), {lines[0], chunks * chunk, lines[2]});
  return b.reshape(b.reverse(b.slice_axis(whole, 1, 0, lines[1]), reversed), dims);
}

}  // namespace

PassStats expand_for_gpu(Graph& graph) {
  return rewrite(graph, [](Builder& b, const Node& node) {
    if (node.op == Op::Fft) return expand_fft(b, node);
    if (node.op == Op::Scan) return split_scan(b, node);
    return node.op == Op::Scatter && !node.attributes->in_gpu_form ? ScatterSorter(b, node).run() : kNoValue;
  });
}

PassStats absorb_transposes(Graph& graph) {
  // One with another user would be computed twice. A rewrite keeps a node's attributes, so those identify it.
  std::set<const ir::Attributes*> reused;
  for_each_graph(graph, [&](Graph& each) {
    const std::vector<int32_t> uses = ir::count_uses(each);
    for (Value value = 0; value < each.size(); ++value) {
      if (each[value].op == Op::Dot && uses[value] > 1) reused.insert(each[value].attributes.get());
    }
  });
  const PassStats stats = rewrite(graph, [&](Builder& b, const Node& node) {
    if (node.op != Op::Transpose || b[node.operands[0]].op != Op::Dot) return kNoValue;
    const Node& dot = b[node.operands[0]];
    if (reused.contains(dot.attributes.get())) return kNoValue;
    const Dims& wanted = node.list();
    const int64_t batch = length(dot.list(ir::dot::kLhsBatch));
    const Dims batches = sublist(wanted, 0, batch);
    if (std::ranges::any_of(batches, [&](int64_t axis) { return axis >= batch; }) || batch == length(wanted))
      return kNoValue;
    const int64_t depth = length(dot.list(ir::dot::kLhsContract));
    const int64_t first_of_rhs = b.rank(dot.operands[0]) - depth;
    Values operands;
    std::vector<Dims> orders;
    int64_t next = batch;
    for (const int side : wanted[batch] < first_of_rhs ? std::array{0, 1} : std::array{1, 0}) {
      const Dims& own_batch = dot.list(ir::dot::kLhsBatch + side);
      const Dims& contracted = dot.list(ir::dot::kLhsContract + side);
      const Dims free = other_axes(b.rank(dot.operands[side]), join(own_batch, contracted));
      Dims order = join(pick(own_batch, batches), contracted);
      for (size_t i = 0; i < free.size(); ++i) {
        const int64_t position = wanted[next++] - (side == 0 ? batch : first_of_rhs);
        if (position < 0 || position >= length(free)) return kNoValue;
        order.push_back(free[position]);
      }
      operands.push_back(dot.operands[side]);
      orders.push_back(order);
    }
    for (size_t i = 0; i < 2; ++i) operands[i] = b.transpose(operands[i], orders[i]);
    const Dims contracted = sequence(batch, batch + depth);
    ir::Attributes attributes = *dot.attributes;
    attributes.lists = {sequence(0, batch), sequence(0, batch), contracted, contracted};
    attributes.in_gpu_form = true;
    return b.add(Op::Dot, operands, std::move(attributes), node.type);
  });
  if (stats.nodes_modified > 0) remove_dead_code(graph);
  return stats;
}

}  // namespace hotforge::passes
