#pragma once

#include <utility>

#include "harness/element.h"

namespace hotforge::tests {

/// An array of the reference evaluator.
struct Tensor {
  ir::Type type;
  Elements elements;

  explicit Tensor(ir::Type shape, Element fill = {}) : type(std::move(shape)), elements(type.elements(), fill) {}
  int64_t offset(const Dims& index) const {
    int64_t position = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) position = position * type.dims[axis] + index[axis];
    return position;
  }
  bool has(const Dims& index) const {
    return std::ranges::equal(index, type.dims, [](int64_t i, int64_t size) { return i >= 0 && i < size; });
  }
  const Element& operator[](const Dims& index) const { return elements[offset(index)]; }
  Element& operator[](const Dims& index) { return elements[offset(index)]; }
};
using Tensors = std::vector<Tensor>;
using Operands = std::vector<const Tensor*>;

/// In row-major order.
template <class Visit>
void for_each_index(const Dims& dims, Visit visit) {
  Dims index(dims.size(), 0);
  for (int64_t left = product(dims); left > 0; --left) {
    visit(std::as_const(index));
    for (int64_t axis = length(dims) - 1; axis >= 0 && ++index[axis] == dims[axis]; --axis) index[axis] = 0;
  }
}

template <class Define>
Tensor tabulate(const ir::Type& type, Define define) {
  Tensor result(type);
  Element* next = result.elements.data();
  for_each_index(type.dims, [&](const Dims& index) { *next++ = define(index); });
  return result;
}

/// `index` with `values` at `axes`.
inline Dims placed(Dims index, const Dims& axes, const Dims& values) {
  for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = values[i];
  return index;
}

/// Runs a region of elementwise ops on scalars.
Elements call(const ir::Graph& region, Elements arguments);

// The ops, in families. Each follows the StableHLO specification, an element at a time.
Tensor evaluate_movement(const ir::Node& node, const Operands& operands);
Tensors evaluate_scatter(const ir::Node& node, const Operands& operands);
/// Reductions, scans and sorts.
Tensors evaluate_fold(const ir::Node& node, const Operands& operands);
/// Products, transforms and factorisations.
Tensors evaluate_linear(const ir::Node& node, const Operands& operands);

}  // namespace hotforge::tests
