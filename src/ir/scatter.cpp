#include "ir/scatter.h"

namespace hotforge::ir {

ScatterAxes::ScatterAxes(const Graph& graph, const Node& scatter) {
  using namespace indexing;
  const Dims& updates = graph.type(scatter.operands.back()).dims;
  const Dims& target = scatter.results()[0].dims;
  enumerating = other_axes(length(updates), scatter.list(kWindowAxes));
  spanned = other_axes(length(target), join(scatter.list(kCollapsed), scatter.list(kOperandBatch)));
  for (const int64_t axis : scatter.list(kIndexBatch))
    batch.push_back(enumerating[axis - static_cast<int>(axis > scatter.number(kVectorAxis))]);
  for (size_t i = 0; i < spanned.size(); ++i) {
    const int64_t axis = scatter.list(kWindowAxes)[i];
    // Windows at different starts can overlap, unless they can only start at 0.
    if (contains(scatter.list(kIndexMap), spanned[i]) && updates[axis] < target[spanned[i]]) continue;
    free.push_back(axis);
    free_in_target.push_back(spanned[i]);
  }
  one_window_per_batch = product(pick(updates, enumerating)) == product(pick(updates, batch));
}

}  // namespace hotforge::ir
