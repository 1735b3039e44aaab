#include "partition/factors.h"

#include "support/function_ref.h"

namespace hotforge::partition {
namespace {

using ir::Digit;
using ir::Digits;
using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Sharding;
using ir::Value;

class FactorFinder {
 public:
  FactorFinder(const Graph& graph, const Node& node) : graph_(graph), node_(node) {
    for (const Value operand : node.operands) factors_.operands.emplace_back(graph.type(operand).rank(), kWhole);
    if (!ir::has_trait(node.op, ir::kMultiple)) {
      factors_.results.emplace_back(node.type.rank(), kWhole);
      return;
    }
    for (const ir::Type& type : node.results()) factors_.results.emplace_back(type.rank(), kWhole);
  }

  Factors find() {
    if (!node_.operands.empty() && in(0).elements() > 0) by_op();
    return std::move(factors_);
  }

 private:
  const ir::Type& in(int64_t index) const { return graph_.type(node_.operands[index]); }

  /// Gives a factor to each axis of operand 0 that passes `test`, and to the same axis of all other arrays but scalars.
  void in_place(FunctionRef<bool(int64_t)> test) {
    for (int64_t axis = 0; axis < in(0).rank(); ++axis) {
      if (!test(axis)) continue;
      for (std::vector<Dims>* arrays : {&factors_.operands, &factors_.results}) {
        for (Dims& array : *arrays) {
          if (axis < length(array)) array[axis] = factors_.count;
        }
      }
      ++factors_.count;
    }
  }

  void all_but(const Dims& axes) {
    in_place([&](int64_t axis) { return !contains(axes, axis); });
  }

  void leading(int64_t count) {
    in_place([&](int64_t axis) { return axis < count; });
  }

  /// Gives one new factor to these axes, and returns it.
  template <class... Axes>
  int64_t tie(Axes&... axes) {
    ((axes = factors_.count), ...);
    return factors_.count++;
  }

  void by_op() {
    if (ir::has_trait(node_.op, ir::kElementwise)) return all_but({});
    const Dims& dims = in(0).dims;
    const int64_t rank = length(dims);
    Dims& operand = factors_.operands[0];
    const auto keeps_size = [&](int64_t axis) { return node_.type.dims[axis] == dims[axis]; };
    switch (node_.op) {
      case Op::Threefry:
      case Op::Map:
      case Op::AllReduce:
      case Op::Permute: return all_but({});
      case Op::AllToAll: return all_but({0});
      case Op::AllGather:
        for (int64_t axis = 0; axis < rank; ++axis) tie(operand[axis], factors_.results[0][axis + 1]);
        return;
      case Op::Broadcast:
        for (int64_t axis = 0; axis < rank; ++axis) {
          const int64_t target = node_.list()[axis];
          if (dims[axis] == node_.type.dims[target]) tie(operand[axis], factors_.results[0][target]);
        }
        for (int64_t& factor : factors_.results[0]) factor = factor == kWhole ? factors_.count++ : factor;
        return;
      case Op::Transpose:
        for (int64_t axis = 0; axis < rank; ++axis) tie(operand[node_.list()[axis]], factors_.results[0][axis]);
        return;
      case Op::Reverse:
      case Op::Concatenate:
      case Op::Scan:
      case Op::Sort: return all_but(node_.list());
      case Op::Slice:
      case Op::DynamicSlice: return in_place(keeps_size);
      case Op::Reinterpret: return leading(std::ranges::mismatch(dims, node_.type.dims).in1 - dims.begin());
      case Op::DynamicUpdate: return in_place([&](int64_t axis) { return in(1).dims[axis] == dims[axis]; });
      case Op::Pad:
        return in_place([&](int64_t axis) {
          return keeps_size(axis) && node_.list(ir::pad::kLow)[axis] == 0 && node_.list(ir::pad::kHigh)[axis] == 0;
        });
      case Op::Gather: return indexing(node_.type.dims, factors_.operands[1], factors_.results[0], false);
      case Op::Scatter: return scatter();
      case Op::Reduce: return reduction();
      case Op::Fold:
        if (node_.number(ir::fold::kChunk) == 0) reduction();
        return;
      case Op::ReduceWindow:
        return windows(ir::window::kPadding, {ir::window::kSizes, ir::window::kStrides, ir::window::kBaseDilations});
      case Op::SelectAndScatter:
        return windows(ir::select_and_scatter::kPadding,
                       {ir::select_and_scatter::kSizes, ir::select_and_scatter::kStrides});
      case Op::TopK:
      case Op::ArgSort: return leading(rank - 1);
      case Op::Fft: return leading(rank - length(node_.list(ir::fft::kLength)));
      case Op::Cholesky:
      case Op::TriangularSolve:
      case Op::Lu: return leading(rank - 2);
      case Op::Dot: return dot();
      case Op::Convolution: return convolution();
      case Op::CustomCall: return lapack_call();
      default: return;
    }
  }

  void windows(int padding, const Dims& all_ones) {
    in_place([&](int64_t axis) {
      return node_.list(padding)[2 * axis] == 0 && node_.list(padding)[2 * axis + 1] == 0 &&
             std::ranges::all_of(all_ones, [&](int64_t list) { return node_.list(static_cast<int>(list))[axis] == 1; });
    });
  }

  /// Each shard starts from the initial value. StableHLO allows that, but a sum from 1 should not depend on the mesh.
  bool may_cut_reduced_axes() const {
    const std::optional<Op> combiner = node_.op == Op::Reduce ? ir::combiner_of(node_.region()) : std::nullopt;
    if (combiner != Op::Add && combiner != Op::Mul && combiner != Op::Xor) return true;
    const Node& initial = graph_[node_.operands[1]];
    if (initial.op != Op::Constant) return false;
    const ir::DType part = ir::real_type(initial.type.dtype);
    const auto component = [&](int index) { return ir::decode(part, initial.attributes->literal->bits(part, index)); };
    return component(0) == (combiner == Op::Mul ? 1 : 0) && (part == initial.type.dtype || component(1) == 0);
  }

  void reduction() {
    const int64_t rank = in(0).rank();
    const Dims kept = other_axes(rank, node_.list());
    Dims input = sequence(0, rank);
    factors_.count = rank;
    if (may_cut_reduced_axes()) {
      factors_.reduced = node_.list();
    } else {
      for (const int64_t axis : node_.list()) input[axis] = kWhole;
    }
    for (size_t i = 0; i < factors_.results.size(); ++i) {
      factors_.operands[i] = input;
      factors_.results[i] = kept;
    }
  }

  /// `slices` are the result of a gather or the updates of a scatter.
  void indexing(const Dims& slice_dims, Dims& indices, Dims& slices, bool scatters) {
    using namespace ir::indexing;
    Dims& operand = factors_.operands[0];
    const Dims& window = node_.list(kWindowAxes);
    const Dims spanned = other_axes(in(0).rank(), join(node_.list(kCollapsed), node_.list(kOperandBatch)));
    for (size_t i = 0; i < window.size(); ++i) {
      if (slice_dims[window[i]] == in(0).dims[spanned[i]] && !contains(node_.list(kIndexMap), spanned[i]))
        tie(operand[spanned[i]], slices[window[i]]);
    }
    const Dims index_axes = other_axes(length(indices), {node_.number(kVectorAxis)});
    const Dims slice_axes = other_axes(length(slices), window);
    for (size_t i = 0; i < index_axes.size(); ++i) {
      if (const int64_t batch = index_of(node_.list(kIndexBatch), index_axes[i]); batch >= 0) {
        tie(operand[node_.list(kOperandBatch)[batch]], indices[index_axes[i]], slices[slice_axes[i]]);
      } else if (!scatters) {
        tie(indices[index_axes[i]], slices[slice_axes[i]]);
      } else if (ir::combiner_of(node_.region()) == Op::Add) {
        factors_.reduced.push_back(tie(indices[index_axes[i]], slices[slice_axes[i]]));
      }
    }
  }

  void scatter() {
    const int64_t inputs = length(factors_.results);
    std::vector<Dims>& operands = factors_.operands;
    indexing(in(inputs + 1).dims, operands[inputs], operands[inputs + 1], true);
    for (int64_t i = 0; i < inputs; ++i) {
      factors_.results[i] = operands[i] = operands[0];
      operands[inputs + 1 + i] = operands[inputs + 1];
    }
  }

  void dot() {
    using namespace ir::dot;
    Dims& lhs = factors_.operands[0];
    Dims& rhs = factors_.operands[1];
    auto result = factors_.results[0].begin();
    for (size_t i = 0; i < node_.list(kLhsBatch).size(); ++i)
      tie(lhs[node_.list(kLhsBatch)[i]], rhs[node_.list(kRhsBatch)[i]], *result++);
    for (size_t i = 0; i < node_.list(kLhsContract).size(); ++i)
      factors_.reduced.push_back(tie(lhs[node_.list(kLhsContract)[i]], rhs[node_.list(kRhsContract)[i]]));
    for (Dims* side : {&lhs, &rhs}) {
      for (int64_t& factor : *side) {
        if (factor == kWhole) tie(factor, *result++);
      }
    }
  }

  void convolution() {
    using namespace ir::conv;
    Dims& input = factors_.operands[0];
    Dims& kernel = factors_.operands[1];
    Dims& output = factors_.results[0];
    const bool one_batch_group = node_.number(kBatchGroups) == 1;
    if (one_batch_group) tie(input[node_.list(kInput)[0]], output[node_.list(kOutput)[0]]);
    if (node_.number(kFeatureGroups) != 1) return;
    factors_.reduced.push_back(tie(input[node_.list(kInput).back()], kernel[node_.list(kKernel)[0]]));
    if (one_batch_group) tie(kernel[node_.list(kKernel).back()], output[node_.list(kOutput).back()]);
  }

  /// jaxlib's LAPACK targets work on batches of matrices, and all their arrays start with the batch.
  void lapack_call() {
    if (!node_.attributes->target->name.starts_with("lapack_")) return;
    std::vector<ir::Type> types = graph_.types(node_.operands);
    const int64_t batch = std::ranges::max(types, {}, &ir::Type::rank).rank() - 2;
    append(types, node_.results());
    const auto starts_with_batch = [&](const ir::Type& type) {
      return type.rank() >= batch && sublist(type.dims, 0, batch) == sublist(in(0).dims, 0, batch);
    };
    if (batch > 0 && std::ranges::all_of(types, starts_with_batch)) leading(batch);
  }

  const Graph& graph_;
  const Node& node_;
  Factors factors_;
};

Digits manual_part(const ir::Annotation& boundary, Digits digits) {
  digits.erase(
      std::ranges::remove_if(digits, [&](Digit digit) { return !ir::overlaps(boundary.manual, digit); }).begin(),
      digits.end());
  return digits;
}

}  // namespace

Factors factors_of(const Graph& graph, const Node& node) { return FactorFinder(graph, node).find(); }

Sharding through_reshape(const Sharding& sharding, const Dims& from, const Dims& to) {
  Sharding mapped = Sharding::replicated(length(to));
  if (product(from) == 0) return mapped;
  // A digit cuts the flat index after `before` positions of more major axes and digits. It needs the same place in
  // both.
  const auto place = [&](Digit digit, int64_t before) {
    for (int64_t axis = 0, outer = 1; axis < length(to); outer *= to[axis++]) {
      const int64_t count = ir::pieces(mapped.axes[axis]);
      if (outer * count != before || to[axis] % (count * digit.size) != 0) continue;
      mapped.axes[axis].push_back(digit);
      return true;
    }
    return false;
  };
  for (int64_t axis = 0, outer = 1; axis < length(from); outer *= from[axis++]) {
    int64_t before = outer;
    for (const Digit digit : sharding.axes[axis]) {
      if (!place(digit, before)) break;
      before *= digit.size;
    }
  }
  return mapped;
}

Sharding inside_of(const ir::Annotation& boundary, const Sharding& outside) {
  Sharding inside = Sharding::replicated(length(outside.axes));
  const auto is_manual = [&](Digit digit) { return ir::overlaps(boundary.manual, digit); };
  for (size_t axis = 0; axis < outside.axes.size(); ++axis) {
    const Digits manual = manual_part(boundary, boundary.sharding.axes[axis]);
    const Digits& digits = outside.axes[axis];
    if (ir::common_prefix(manual, digits) < length(manual)) continue;
    const auto first = digits.begin() + length(manual);
    inside.axes[axis].assign(first, std::find_if(first, digits.end(), is_manual));
  }
  std::ranges::remove_copy_if(outside.unreduced, std::back_inserter(inside.unreduced), is_manual);
  return inside;
}

Sharding outside_of(const ir::Annotation& boundary, const Sharding& inside) {
  Sharding outside = boundary.sharding;
  for (size_t axis = 0; axis < outside.axes.size(); ++axis) {
    outside.axes[axis] = manual_part(boundary, outside.axes[axis]);
    append(outside.axes[axis], inside.axes[axis]);
  }
  return outside;
}

}  // namespace hotforge::partition
