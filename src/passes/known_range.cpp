#include "passes/known_range.h"

#include <cmath>

#include "passes/cutting.h"

namespace hotforge::passes {
namespace {

/// Far more nodes than any library's masks have.
constexpr int kSearchBudget = 200;

/// Of whole numbers that their type holds exactly.
struct Range {
  double low;
  double high;
};
using Known = std::optional<Range>;

Range truth(bool always, bool never) { return {always ? 1.0 : 0.0, never ? 0.0 : 1.0}; }

bool fits(Range range, DType dtype) {
  if (ir::is_complex(dtype) || ir::is_unsigned_float(dtype)) return false;
  if (dtype == DType::Bool) return range.low >= 0 && range.high <= 1;
  const double limit =
      std::ldexp(1, std::min(ir::is_float(dtype) ? ir::info(dtype).mantissa_bits + 1 : ir::info(dtype).bits - 1, 40));
  return range.low > (ir::is_unsigned(dtype) ? -1 : -limit) && range.high < limit;
}

class Search {
 public:
  explicit Search(const Graph& graph) : graph_(graph) {}

  Known range(Value value, const Box& box) {
    const DType dtype = graph_.type(value).dtype;
    const Known found = --budget_ < 0 || ir::is_complex(dtype) ? std::nullopt : of_node(graph_[value], box);
    return found && fits(*found, dtype) ? found : dtype == DType::Bool ? Known({0, 1}) : std::nullopt;
  }

 private:
  Known of_node(const Node& node, const Box& box) {
    if (node.op == Op::Constant) return of_constant(node, box);
    if (node.op == Op::Iota)
      return {{static_cast<double>(box.start[node.number()]), static_cast<double>(box.limit[node.number()] - 1)}};
    if (ir::is_reindexing(node.op)) return range(node.operands[0], source_box(node, box));
    if (node.op == Op::Select) {
      const Range test = range(node.operands[0], box).value_or(Range{0, 1});
      const Known first = range(node.operands[test.high > 0 ? 1 : 2], box);
      const Known second = test.low == test.high ? first : range(node.operands[2], box);
      return first && second ? Known({std::min(first->low, second->low), std::max(first->high, second->high)})
                             : std::nullopt;
    }
    if (!ir::has_trait(node.op, ir::kElementwise)) return std::nullopt;
    const Known x = range(node.operands[0], box);
    const Known y = x && node.operands.size() > 1 ? range(node.operands[1], box) : x;
    return x && y ? apply(node, *x, *y) : std::nullopt;
  }

  static Known apply(const Node& node, Range x, Range y) {
    const bool is_bool = node.type.dtype == DType::Bool;
    const bool same = x.low == x.high && y.low == y.high && x.low == y.low;
    const bool apart = x.high < y.low || y.high < x.low;
    const Range least{std::min(x.low, y.low), std::min(x.high, y.high)};
    const Range most{std::max(x.low, y.low), std::max(x.high, y.high)};
    switch (node.op) {
      case Op::Convert: return is_bool ? truth(x.low > 0 || x.high < 0, x.low == 0 && x.high == 0) : x;
      case Op::Add: return {{x.low + y.low, x.high + y.high}};
      case Op::Sub: return {{x.low - y.high, x.high - y.low}};
      case Op::Mul: return least.low >= 0 ? Known({x.low * y.low, x.high * y.high}) : std::nullopt;
      case Op::Min: return least;
      case Op::Max: return most;
      case Op::And: return is_bool ? Known(least) : std::nullopt;
      case Op::Or: return is_bool ? Known(most) : std::nullopt;
      case Op::Not: return is_bool ? Known({1 - x.high, 1 - x.low}) : std::nullopt;
      case Op::Lt: return truth(x.high < y.low, x.low >= y.high);
      case Op::Le: return truth(x.high <= y.low, x.low > y.high);
      case Op::Eq: return truth(same, apart);
      case Op::Ne: return truth(apart, same);
      default: return std::nullopt;
    }
  }

  /// It may hold more than is read.
  Box source_box(const Node& node, const Box& box) const {
    const Dims& dims = graph_.type(node.operands[0]).dims;
    Box source{Dims(dims.size(), 0), dims};
    for (int64_t axis = 0; axis < node.type.rank(); ++axis) {
      const bool shifts = node.op == Op::Slice && node.list(ir::slice::kStrides)[axis] == 1;
      const int64_t from = shifts ? axis : operand_axis(graph_, node, 0, axis);
      if (from < 0) continue;
      const int64_t shift = shifts ? node.list(ir::slice::kStart)[axis] : 0;
      source.start[from] = box.start[axis] + shift;
      source.limit[from] = box.limit[axis] + shift;
    }
    return source;
  }

  static Known of_constant(const Node& node, const Box& box) {
    const DType dtype = node.type.dtype;
    const Dims strides = row_major_strides(node.type.dims);
    Range found{INFINITY, -INFINITY};
    for (Dims index = box.start;;) {
      int64_t offset = 0;
      for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
      const double number = ir::decode(dtype, node.attributes->literal->bits(dtype, offset));
      found = {std::min(found.low, number), std::max(found.high, number)};
      if (number != std::floor(number) || (dtype == DType::Bool && found.low != found.high)) return std::nullopt;
      int64_t axis = length(index) - 1;
      for (; axis >= 0 && ++index[axis] == box.limit[axis]; --axis) index[axis] = box.start[axis];
      if (axis < 0) return found;
    }
  }

  const Graph& graph_;
  int budget_ = kSearchBudget;
};

}  // namespace

std::optional<bool> known_truth(const Graph& graph, Value value, const Box& box) {
  const Known range = Search(graph).range(value, box);
  return range && range->low == range->high ? std::optional(range->low != 0) : std::nullopt;
}

}  // namespace hotforge::passes
