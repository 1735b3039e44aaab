#include <map>

#include "harness/tensor.h"

namespace hotforge::tests {
namespace {

using ir::DType;
using ir::Node;
using ir::Op;

/// For each result element, `terms(index, take)` calls `take` with the offset of each of its terms, or -1 for padding.
/// A region that is not a plain combiner gets them in order, so it must give the same in any other.
template <class Terms>
Tensors reduce(const Node& node, const Operands& operands, Terms terms) {
  const size_t count = operands.size() / 2;
  const std::optional<Op> combiner = ir::combiner_of(node.region());
  const auto term = [&](size_t i, int64_t at) -> const Element& {
    return at < 0 ? operands[count + i]->elements[0] : operands[i]->elements[at];
  };
  Tensors results(node.results().begin(), node.results().end());
  for_each_index(results[0].type.dims, [&](const Dims& index) {
    if (combiner) {
      Total total(*combiner, results[0].type.dtype);
      total.add(term(0, -1));
      terms(index, [&](int64_t at) { total.add(term(0, at)); });
      results[0][index] = total.result();
      return;
    }
    Elements state;
    for (size_t i = 0; i < count; ++i) state.push_back(term(i, -1));
    terms(index, [&](int64_t at) {
      for (size_t i = 0; i < count; ++i) state.push_back(term(i, at));
      state = call(node.region(), std::move(state));
    });
    for (size_t i = 0; i < count; ++i) results[i][index] = state[i];
  });
  return results;
}

auto along_axes(const Tensor& x, const Dims& axes) {
  return [&x, axes, kept = other_axes(x.type.rank(), axes)](const Dims& index, auto take) {
    const Dims first = placed(x.type.dims, kept, index);
    for_each_index(pick(x.type.dims, axes), [&](const Dims& inner) { take(x.offset(placed(first, axes, inner))); });
  };
}

auto in_windows(const Tensor& x, const Dims& sizes, const Dims& strides, const Dims& spacing, const Dims& dilations,
                const Dims& padding) {
  return [=, &x](const Dims& index, auto take) {
    for_each_index(sizes, [&](Dims at) {
      for (size_t axis = 0; axis < at.size(); ++axis) {
        const int64_t place = index[axis] * strides[axis] + at[axis] * spacing[axis] - padding[2 * axis];
        at[axis] = place % dilations[axis] == 0 ? place / dilations[axis] : -1;
      }
      take(x.has(at) ? x.offset(at) : -1);
    });
  };
}

Tensor select_and_scatter(const Node& node, const Tensor& x, const Tensor& source, const Element& initial) {
  using namespace ir::select_and_scatter;
  const Dims ones(x.type.rank(), 1);
  const auto window = in_windows(x, node.list(kSizes), node.list(kStrides), ones, ones, node.list(kPadding));
  const DType dtype = x.type.dtype;
  std::map<int64_t, Total> totals;
  bool lost = false;
  for_each_index(source.type.dims, [&](const Dims& index) {
    int64_t chosen = -1;
    window(index, [&](int64_t at) {
      if (at < 0) return;
      const Element keep = chosen < 0 ? Element{} : call(node.region(0), {x.elements[chosen], x.elements[at]})[0];
      lost |= keep.is_any();
      if (keep.bits == 0) chosen = at;
    });
    if (chosen < 0) return;
    const auto [total, fresh] = totals.try_emplace(chosen, *ir::combiner_of(node.region(1)), dtype, dtype);
    if (fresh) total->second.add(initial);
    total->second.add(source[index]);
  });
  if (lost) return Tensor(x.type, Element::any());
  Tensor result(x.type, initial);
  for (const auto& [at, total] : totals) result.elements[at] = total.result();
  return result;
}

/// Calls `visit` with the offsets of each line along `axis`, and the line's index.
template <class Visit>
void for_each_line(const Tensor& x, int64_t axis, Visit visit) {
  for_each_index(placed(x.type.dims, {axis}, {1}), [&](Dims index) {
    std::vector<int64_t> line;
    for (; index[axis] < x.type.dims[axis]; ++index[axis]) line.push_back(x.offset(index));
    visit(line, index);
  });
}

Tensor scan(const Node& node, const Tensor& x) {
  Tensor result(x.type);
  for_each_line(x, node.number(ir::scan::kAxis), [&](std::vector<int64_t>& line, const Dims&) {
    if (node.number(ir::scan::kReverse) != 0) std::ranges::reverse(line);
    Total total(static_cast<Op>(node.number(ir::scan::kCombiner)), x.type.dtype);
    for (const int64_t at : line) {
      total.add(x.elements[at]);
      result.elements[at] = total.result();
    }
  });
  return result;
}

/// Returns false if some comparison could go either way.
template <class Less>
bool sort_stably(std::vector<int64_t>& offsets, Less less) {
  bool certain = true;
  std::ranges::stable_sort(offsets, [&](int64_t a, int64_t b) {
    const Element answer = certain ? less(a, b) : Element{};
    certain = certain && !answer.is_any();
    return answer.bits != 0;
  });
  return certain;
}

Tensors sort(const Node& node, const Operands& operands) {
  Tensors results(node.results().begin(), node.results().end());
  for_each_line(*operands[0], node.number(), [&](const std::vector<int64_t>& line, const Dims&) {
    std::vector<int64_t> order = line;
    const bool certain = sort_stably(order, [&](int64_t a, int64_t b) {
      Elements pairs;
      for (const Tensor* operand : operands) append(pairs, std::array{operand->elements[a], operand->elements[b]});
      return call(node.region(), std::move(pairs))[0];
    });
    for (size_t i = 0; i < results.size(); ++i) {
      for (size_t j = 0; j < line.size(); ++j)
        results[i].elements[line[j]] = certain ? operands[i]->elements[order[j]] : Element::any();
    }
  });
  return results;
}

Tensors top_k(const Node& node, const Tensor& x) {
  Tensors results(node.results().begin(), node.results().end());
  for_each_line(x, x.type.rank() - 1, [&](const std::vector<int64_t>& line, Dims index) {
    std::vector<int64_t> order = line;
    const bool certain = sort_stably(order, [&](int64_t a, int64_t b) {
      return ir::is_float(x.type.dtype) ? Element::truth(precedes_in_total_order(x.elements[b].re, x.elements[a].re))
                                        : compute(Op::Lt, x.type.dtype, x.elements[b], x.elements[a]);
    });
    for (index.back() = 0; index.back() < node.number(); ++index.back()) {
      results[0][index] = certain ? x.elements[order[index.back()]] : Element::any();
      results[1][index] = certain ? Element::integer(DType::I32, order[index.back()] - line[0]) : Element::any();
    }
  });
  return results;
}

}  // namespace

Tensors evaluate_fold(const Node& node, const Operands& operands) {
  using namespace ir::window;
  const Tensor& x = *operands[0];
  switch (node.op) {
    case Op::Reduce: return reduce(node, operands, along_axes(x, node.list()));
    case Op::ReduceWindow:
      return reduce(node, operands,
                    in_windows(x, node.list(kSizes), node.list(kStrides), node.list(kDilations),
                               node.list(kBaseDilations), node.list(kPadding)));
    case Op::Fold:
      return {tabulate(node.type, [&, terms = along_axes(x, node.list())](const Dims& index) {
        Total total(static_cast<Op>(node.number(ir::fold::kCombiner)), x.type.dtype);
        terms(index, [&](int64_t at) { total.add(x.elements[at]); });
        return total.result();
      })};
    case Op::Scan: return {scan(node, x)};
    case Op::SelectAndScatter: return {select_and_scatter(node, x, *operands[1], operands[2]->elements[0])};
    case Op::Sort: return sort(node, operands);
    case Op::TopK: return top_k(node, x);
    default: bug("the reference has no {}", ir::info(node.op).name);
  }
}

}  // namespace hotforge::tests
