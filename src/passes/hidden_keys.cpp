// Where a mask hides keys, each score is the filler, so each weight is exp(filler - largest) for its row. The sum of
// the weights then gains that times the number of keys, and the result that times the sum of their values. The weight
// is nearly always zero. It is computed all the same, so a row that may see no key at all still gives what the program
// says.

#include "passes/hidden_keys.h"

#include "passes/narrow_products.h"

namespace hotforge::passes {
namespace {

/// The widest tile of a product.
constexpr int64_t kKeyMultiple = 64;

bool is_filled(const Graph& graph, const Node& select, const Box& box, int64_t axis) {
  const std::optional<bool> test = known_truth(graph, select.operands[0], box);
  return test && is_uniform_along(graph, select.operands[*test ? 1 : 2], {axis});
}

/// Some positions of the axis. A value that is the same at all of them has only one.
class Span {
 public:
  Span(Builder& b, const Graph& graph, const Cut& cut, const Values& mapped, std::pair<int64_t, int64_t> ends)
      : b_(b), graph_(graph), cut_(cut), mapped_(mapped), start_(ends.first), count_(ends.second - ends.first) {}

  void add_member(Value value) {
    const Node& node = graph_[value];
    const Cut::Axes& axes = cut_.nodes.at(value);
    if (node.op == Op::Select) {
      Box box{Dims(node.type.rank(), 0), node.type.dims};
      box.start[axes.own] = start_;
      box.limit[axes.own] = start_ + count_;
      if (const std::optional<bool> test = known_truth(graph_, node.operands[0], box)) {
        parts_[value] = operand(value, *test ? 1 : 2);
        return;
      }
    }
    parts_[value] = compute(value);
  }

  Value sink(Value value) {
    const Node& node = graph_[value];
    const Cut::Axes& axes = cut_.nodes.at(value);
    if (axes.own >= 0) return stretched(compute(value), axes.own);
    Values operands;
    for (int i = 0; i < length(node.operands); ++i) operands.push_back(operand(value, i));
    const auto is_single = [&](int i) { return b_.dims(operands[i])[axes.operands[i]] == 1; };
    const Op op = joining_op(node);
    if (node.op == Op::Fold && is_single(0) && (op == Op::Max || op == Op::Min))
      return b_.add_like(node, operands, node.type);
    if (node.op == Op::Fold && is_single(0) && op == Op::Add && ir::is_float(node.type.dtype))
      return Expr{&b_, b_.add_like(node, operands, node.type)} * count_;
    const int single = node.op == Op::Fold ? -1 : is_single(0) ? 0 : is_single(1) ? 1 : -1;
    for (int i = 0; i < length(operands); ++i) {
      if (i == single) continue;
      Dims dims = b_.dims(operands[i]);
      dims[axes.operands[i]] = 1;
      operands[i] = stretched(operands[i], axes.operands[i]);
      if (single >= 0) operands[i] = b_.reshape(b_.fold(Op::Add, operands[i], {axes.operands[i]}), dims);
    }
    return b_.add_like(node, operands, node.type);
  }

 private:
  Value operand(Value user, int index) {
    const Value value = graph_[user].operands[index];
    const int64_t axis = cut_.nodes.at(user).operands[index];
    if (const auto found = parts_.find(value); found != parts_.end()) return found->second;
    if (axis == kWhole) return mapped_[value];
    return b_.slice_axis(mapped_[value], axis, start_, start_ + (is_uniform_along(graph_, value, {axis}) ? 1 : count_));
  }

  Value stretched(Value x, int64_t axis) {
    Dims dims = b_.dims(x);
    dims[axis] = count_;
    return b_.broadcast(x, dims, sequence(0, length(dims)));
  }

  /// For a node that keeps the axis.
  Value compute(Value value) {
    const Cut::Axes& axes = cut_.nodes.at(value);
    Values operands;
    int64_t count = 1;
    for (int i = 0; i < length(axes.operands); ++i) {
      operands.push_back(operand(value, i));
      if (axes.operands[i] >= 0) count = std::max(count, b_.dims(operands[i])[axes.operands[i]]);
    }
    for (int i = 0; i < length(operands) && count > 1; ++i) {
      if (axes.operands[i] >= 0) operands[i] = stretched(operands[i], axes.operands[i]);
    }
    return add_part(b_, graph_[value], operands, axes.own, count);
  }

  Builder& b_;
  const Graph& graph_;
  const Cut& cut_;
  const Values& mapped_;
  int64_t start_;
  int64_t count_;
  std::map<Value, Value> parts_;
};

}  // namespace

std::pair<int64_t, int64_t> visible_span(const Graph& graph, Value select, Box box, int64_t axis) {
  const auto is_hidden = [&](int64_t start, int64_t limit) {
    box.start[axis] = start;
    box.limit[axis] = limit;
    return is_filled(graph, graph[select], box, axis);
  };
  int64_t start = 0;
  int64_t limit = graph.type(select).dims[axis];
  while (limit > kKeyMultiple && is_hidden((limit - 1) / kKeyMultiple * kKeyMultiple, limit))
    limit = (limit - 1) / kKeyMultiple * kKeyMultiple;
  while (start + kKeyMultiple < limit && is_hidden(start, start + kKeyMultiple)) start += kKeyMultiple;
  return {start, limit};
}

void skip_hidden(Graph& graph, const Web& web, Value select, int64_t axis) {
  const Dims& dims = graph.type(select).dims;
  const auto [start, limit] = visible_span(graph, select, {Dims(dims.size(), 0), dims}, axis);
  const std::optional<Cut> cut = follow_axis(graph, web, select, axis);
  if (!cut || limit - start == cut->size) return;
  Builder b(graph.parameter_types());
  Values mapped = b.parameters();
  mapped.resize(graph.size());
  std::vector<Span> spans;
  for (const auto& ends : {std::pair<int64_t, int64_t>{0, start}, {start, limit}, {limit, cut->size}}) {
    if (ends.first < ends.second) spans.emplace_back(b, graph, *cut, mapped, ends);
  }
  for (Value value = graph.parameter_count; value < graph.size(); ++value) {
    Node node = graph[value];
    b.location = node.location;
    if (contains(web.sinks, value)) {
      Values parts;
      for (Span& span : spans) parts.push_back(span.sink(value));
      mapped[value] = join_parts(b, node, cut->nodes.at(value).own, parts);
    } else if (cut->nodes.contains(value)) {
      for (Span& span : spans) span.add_member(value);
    } else {
      for (Value& operand : node.operands) operand = mapped[operand];
      mapped[value] = b.insert(std::move(node));
    }
  }
  graph = b.finish(pick(mapped, Dims(graph.results.begin(), graph.results.end())));
}

}  // namespace hotforge::passes
