// A convolution whose input is dilated by s, as in a transposed one or the gradient of a strided one, would mostly
// multiply inserted zeros. But the outputs at s j + p meet only the taps p, p + s, ... of the reversed kernel. So each
// phase p is a plain convolution of the input as it is, and phases with equally many taps are the features of one.

#include "passes/expand.h"

namespace hotforge::passes {
namespace {

using namespace ir::conv;

Dims with_last(const Dims& dims, const Dims& sizes) { return join(sublist(dims, 0, length(dims) - 1), sizes); }

/// Takes the dilation off one spatial axis. The convolutions that it makes come back for the others.
class PhaseSplit {
 public:
  PhaseSplit(Builder& b, const Node& node, int64_t spatial)
      : b_(b),
        node_(node),
        spatial_(spatial),
        axis_(spatial + 1),
        last_(node.type.rank() - 1),
        spacing_(node.list(kLhsDilation)[spatial]),
        taps_(b.dims(node.operands[1])[node.list(kKernel)[axis_]]),
        groups_(node.number(kFeatureGroups) * node.number(kBatchGroups)),
        dims_(pick(node.type.dims, node.list(kOutput))),
        start_(taps_ - 1 - node.list(kPadding)[2 * spatial]),
        first_(floor_div(start_, spacing_)),
        positions_(floor_div(start_ + dims_[axis_] - 1, spacing_) - first_ + 1) {}

  Value run() const {
    const int64_t longer = taps_ % spacing_;
    Values parts;
    if (longer > 0) parts.push_back(phases(0, longer));
    parts.push_back(phases(longer, spacing_));
    Dims merged = dims_;
    merged[axis_] = positions_ * spacing_;
    const Value all = b_.reshape(b_.move_axis(b_.concatenate(parts, last_ + 1), last_ + 1, axis_ + 1), merged);
    const int64_t skipped = start_ - first_ * spacing_;
    return b_.transpose(b_.slice_axis(all, axis_, skipped, skipped + dims_[axis_]),
                        inverse_permutation(node_.list(kOutput)));
  }

 private:
  /// [batch, positions..., groups, phases, features of a group]
  Value phases(int64_t begin, int64_t end) const {
    const int64_t taps = ceil_div(taps_ - begin, spacing_);
    Dims dims = with_last(dims_, {groups_, end - begin, dims_[last_] / groups_});
    dims[axis_] = positions_;
    if (taps == 0) return b_.identity(Op::Add, {node_.type.dtype, dims});
    ir::Attributes attributes = *node_.attributes;
    attributes.lists[kOutput] = sequence(0, last_ + 1);
    attributes.lists[kLhsDilation][spatial_] = attributes.lists[kReversal][spatial_] = 1;
    attributes.lists[kPadding][2 * spatial_] = taps - 1 - first_;
    attributes.lists[kPadding][2 * spatial_ + 1] =
        first_ + positions_ - b_.dims(node_.operands[0])[node_.list(kInput)[axis_]];
    // A product is fastest when its sum runs over the taps, and within each over the features.
    const Value kernel = b_.move_axis(kernel_of(begin, end, taps), 0, last_ - 1);
    attributes.lists[kKernel] = join({last_ - 1}, sequence(0, last_ - 1), {last_});
    return b_.reshape(b_.add(Op::Convolution, {node_.operands[0], kernel}, std::move(attributes), node_.type), dims);
  }

  /// [input features, taps..., groups * phases * features of a group]
  Value kernel_of(int64_t begin, int64_t end, int64_t taps) const {
    Value kernel = b_.transpose(node_.operands[1], node_.list(kKernel));
    if (node_.list(kReversal)[spatial_] == 0) kernel = b_.reverse(kernel, {axis_});
    Dims dims = b_.dims(kernel);
    Dims sizes(dims.size(), 1), strides = sizes;
    sizes[axis_] = end - begin;
    strides[axis_] = spacing_;
    kernel = b_.add(Op::Windows, {b_.slice_axis(kernel, axis_, begin, (taps - 1) * spacing_ + end)},
                    {sizes, strides, Dims(dims.size(), 1)});
    dims[axis_] = taps;
    kernel = b_.reshape(kernel, with_last(dims, {groups_, dims[last_] / groups_, end - begin}));
    dims[last_] *= end - begin;
    return b_.reshape(b_.move_axis(kernel, last_ + 2, last_ + 1), dims);
  }

  Builder& b_;
  const Node& node_;
  int64_t spatial_;
  int64_t axis_;  ///< Of the same, in arrays whose axes are in the order of the convolution's lists.
  int64_t last_;
  int64_t spacing_;
  int64_t taps_;
  int64_t groups_;
  Dims dims_;          ///< Of the result.
  int64_t start_;      ///< s j + p of the first output.
  int64_t first_;      ///< Its j.
  int64_t positions_;  ///< How many j are needed.
};

}  // namespace

Value expand_transposed_convolution(Builder& b, const Node& node) {
  if (b.type(node.operands[0]).elements() == 0) return kNoValue;
  for (int64_t i = 0; i < length(node.list(kLhsDilation)); ++i) {
    if (node.list(kLhsDilation)[i] > 1 && node.list(kStrides)[i] == 1 && node.list(kRhsDilation)[i] == 1)
      return PhaseSplit(b, node, i).run();
  }
  return kNoValue;
}

}  // namespace hotforge::passes
