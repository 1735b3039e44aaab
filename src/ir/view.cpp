#include "ir/view.h"

namespace hotforge::ir {
namespace {

constexpr size_t kLongestChain = 16;

bool reshape(const Axes& from, Axes& to) {
  const Axes runs = from.merged();
  size_t run = 0;
  int64_t left = runs.sizes.empty() ? 1 : runs.sizes[0];
  for (size_t axis = 0; axis < to.sizes.size(); ++axis) {
    if (to.sizes[axis] == 1) continue;
    if (left == 1) left = runs.sizes[++run];
    if (left % to.sizes[axis] != 0) return false;
    left /= to.sizes[axis];
    to.strides[axis] = runs.strides[run] * left;
  }
  return true;
}

bool apply(const Node& node, View& view) {
  const Axes from = view.axes;
  const int64_t rank = length(from.sizes);
  view.axes = {node.type.dims, Dims(node.type.rank(), 0)};
  Dims& strides = view.axes.strides;
  if (node.op == Op::Reshape) return node.type.elements() > 0 && reshape(from, view.axes);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t stride = from.strides[axis];
    if (node.op == Op::Broadcast) {
      strides[node.list()[axis]] = from.sizes[axis] == 1 ? 0 : stride;
    } else if (node.op == Op::Transpose) {
      strides[axis] = from.strides[node.list()[axis]];
    } else if (node.op == Op::Reverse) {
      const bool reversed = contains(node.list(), axis);
      strides[axis] = reversed ? -stride : stride;
      view.offset += reversed ? stride * (from.sizes[axis] - 1) : 0;
    } else if (node.op == Op::Slice) {
      strides[axis] = node.type.dims[axis] > 1 ? stride * node.list(slice::kStrides)[axis] : 0;
      view.offset += stride * node.list(slice::kStart)[axis];
    } else {
      strides[axis] = node.type.dims[axis] > 1 ? stride * node.list(window::kStrides)[axis] : 0;
      strides[rank + axis] = node.type.dims[rank + axis] > 1 ? stride * node.list(window::kDilations)[axis] : 0;
    }
  }
  return true;
}

}  // namespace

Axes Axes::merged() const {
  Axes runs;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    if (!runs.sizes.empty() && runs.strides.back() == strides[axis] * sizes[axis]) {
      runs.sizes.back() *= sizes[axis];
      runs.strides.back() = strides[axis];
    } else {
      runs.sizes.push_back(sizes[axis]);
      runs.strides.push_back(strides[axis]);
    }
  }
  return runs;
}

bool Axes::is_contiguous() const {
  const Axes runs = merged();
  return runs.sizes.empty() || runs.strides == Dims{1};
}

View whole_view(const Graph& graph, Value value) {
  const Dims& dims = graph.type(value).dims;
  return {value, 0, {dims, row_major_strides(dims)}};
}

View deepest_view(const Graph& graph, Value value) {
  Values chain;
  for (; is_reindexing(graph[value].op) && chain.size() < kLongestChain; value = graph[value].operands[0])
    chain.push_back(value);
  View view = whole_view(graph, value);
  for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
    if (!apply(graph[*link], view)) view = whole_view(graph, *link);
  }
  return view;
}

}  // namespace hotforge::ir
