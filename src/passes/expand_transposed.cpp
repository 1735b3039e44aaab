// A convolution whose input is dilated by s, as in a transposed one or the gradient of a strided one, would mostly
// multiply inserted zeros. But the outputs at s j + p meet only the taps p, p + s, ... of the reversed kernel. So each
// phase p is a plain convolution of the input as it is, and phases with equally many taps are the features of one.

#include <map>
#include <numeric>

#include "passes/expand.h"

namespace hotforge::passes {
namespace {

using namespace ir::conv;

Dims with_last(const Dims& dims, const Dims& sizes) { return join(sublist(dims, 0, length(dims) - 1), sizes); }

/// Phases of a stride that the same number of taps reach. Phase `first + i` gets the taps `tap + i + n * step`.
struct Phases {
  int64_t first;
  int64_t count;
  int64_t tap = 0;
  int64_t taps = 0;
  int64_t step = 1;
};

/// Unless the kernel is dilated too, there are two groups at most. Otherwise each phase is a group.
std::vector<Phases> phases_of(int64_t size, int64_t stride, int64_t dilation) {
  const int64_t step = stride / std::gcd(stride, dilation);
  std::map<int64_t, int64_t> first_taps;
  for (int64_t tap = 0; tap < std::min(size, step); ++tap) first_taps[tap * dilation % stride] = tap;
  std::vector<Phases> groups;
  int64_t next = 0;
  for (const auto [phase, tap] : first_taps) {
    const int64_t taps = ceil_div(size - tap, step);
    if (phase > next) groups.push_back({next, phase - next});
    if (dilation == 1 && phase > 0 && groups.back().taps == taps) {
      ++groups.back().count;
    } else {
      groups.push_back({phase, 1, tap, taps, step});
    }
    next = phase + 1;
  }
  if (next < stride) groups.push_back({next, stride - next});
  return groups;
}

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
        dilation_(node.list(kRhsDilation)[spatial]),
        groups_(node.number(kFeatureGroups) * node.number(kBatchGroups)),
        dims_(pick(node.type.dims, node.list(kOutput))),
        start_((taps_ - 1) * dilation_ - node.list(kPadding)[2 * spatial]),
        first_(floor_div(start_, spacing_)),
        positions_(floor_div(start_ + dims_[axis_] - 1, spacing_) - first_ + 1) {}

  Value run() const {
    Values parts;
    for (const Phases& phases : phases_of(taps_, spacing_, dilation_)) parts.push_back(convolve(phases));
    Dims merged = dims_;
    merged[axis_] = positions_ * spacing_;
    const Value all = b_.reshape(b_.move_axis(b_.concatenate(parts, last_ + 1), last_ + 1, axis_ + 1), merged);
    const int64_t skipped = start_ - first_ * spacing_;
    return b_.transpose(b_.slice_axis(all, axis_, skipped, skipped + dims_[axis_]),
                        inverse_permutation(node_.list(kOutput)));
  }

 private:
  /// [batch, positions..., groups, phases, features of a group]
  Value convolve(const Phases& phases) const {
    Dims dims = with_last(dims_, {groups_, phases.count, dims_[last_] / groups_});
    dims[axis_] = positions_;
    if (phases.taps == 0) return b_.identity(Op::Add, {node_.type.dtype, dims});
    const int64_t delay = phases.tap * dilation_ / spacing_;
    const int64_t gap = phases.step * dilation_ / spacing_;
    const int64_t inputs = b_.dims(node_.operands[0])[node_.list(kInput)[axis_]];
    ir::Attributes attributes = *node_.attributes;
    attributes.lists[kOutput] = sequence(0, last_ + 1);
    attributes.lists[kLhsDilation][spatial_] = attributes.lists[kReversal][spatial_] = 1;
    attributes.lists[kRhsDilation][spatial_] = gap;
    attributes.lists[kPadding][2 * spatial_] = (phases.taps - 1) * gap + delay - first_;
    attributes.lists[kPadding][2 * spatial_ + 1] = first_ + positions_ - inputs - delay;
    // A product is fastest when its sum runs over the taps, and within each over the features.
    const Value kernel = b_.move_axis(kernel_of(phases), 0, last_ - 1);
    attributes.lists[kKernel] = join({last_ - 1}, sequence(0, last_ - 1), {last_});
    return b_.reshape(b_.add(Op::Convolution, {node_.operands[0], kernel}, std::move(attributes), node_.type), dims);
  }

  /// [input features, taps..., groups * phases * features of a group]
  Value kernel_of(const Phases& phases) const {
    Value kernel = b_.transpose(node_.operands[1], node_.list(kKernel));
    if (node_.list(kReversal)[spatial_] == 0) kernel = b_.reverse(kernel, {axis_});
    Dims dims = b_.dims(kernel);
    Dims sizes(dims.size(), 1), strides = sizes;
    sizes[axis_] = phases.count;
    strides[axis_] = phases.step;
    const int64_t end = phases.tap + (phases.taps - 1) * phases.step + phases.count;
    kernel =
        b_.add(Op::Windows, {b_.slice_axis(kernel, axis_, phases.tap, end)}, {sizes, strides, Dims(dims.size(), 1)});
    dims[axis_] = phases.taps;
    kernel = b_.reshape(kernel, with_last(dims, {groups_, dims[last_] / groups_, phases.count}));
    dims[last_] *= phases.count;
    return b_.reshape(b_.move_axis(kernel, last_ + 2, last_ + 1), dims);
  }

  Builder& b_;
  const Node& node_;
  int64_t spatial_;
  int64_t axis_;  ///< Of the same, in arrays whose axes are in the order of the convolution's lists.
  int64_t last_;
  int64_t spacing_;
  int64_t taps_;
  int64_t dilation_;  ///< Of the kernel.
  int64_t groups_;
  Dims dims_;          ///< Of the result.
  int64_t start_;      ///< s j + p of the first output.
  int64_t first_;      ///< Its j.
  int64_t positions_;  ///< How many j are needed.
};

/// With a stride as well, as in resampling by a fraction, every `period`-th output meets the same taps. Each such set
/// of outputs is a strided convolution of the input as it is.
Value split_outputs(Builder& b, const Node& node, int64_t spatial, int64_t period) {
  const int64_t spacing = node.list(kLhsDilation)[spatial];
  const int64_t stride = node.list(kStrides)[spatial];
  const int64_t dilation = node.list(kRhsDilation)[spatial];
  const int64_t tap_axis = node.list(kKernel)[spatial + 1];
  const int64_t axis = node.list(kOutput)[spatial + 1];
  const Value kernel = b.reverse(node.operands[1], node.list(kReversal)[spatial] != 0 ? Dims{tap_axis} : Dims{});
  const int64_t taps = b.dims(kernel)[tap_axis];
  const int64_t step = spacing / std::gcd(spacing, dilation);
  Type type = node.type;
  type.dims[axis] = ceil_div(type.dims[axis], period);
  Dims with_period = type.dims;
  with_period.insert(with_period.begin() + axis + 1, 1);
  Values parts;
  for (int64_t output = 0; output < period; ++output) {
    const int64_t start = output * stride - node.list(kPadding)[2 * spatial];
    Dims first(type.rank(), 0), steps(type.rank(), 1);
    int64_t& tap = first[tap_axis];
    while (tap < taps && (start + tap * dilation) % spacing != 0) ++tap;
    if (tap == taps) {
      parts.push_back(b.identity(Op::Add, {type.dtype, with_period}));
      continue;
    }
    steps[tap_axis] = step;
    const Value own = b.slice(kernel, first, b.dims(kernel), steps);
    ir::Attributes attributes = *node.attributes;
    attributes.lists[kLhsDilation][spatial] = 1;
    attributes.lists[kReversal][spatial] = 0;
    const int64_t gap = attributes.lists[kRhsDilation][spatial] = step * dilation / spacing;
    const int64_t hop = attributes.lists[kStrides][spatial] = period * stride / spacing;
    const int64_t begin = (start + tap * dilation) / spacing;
    const int64_t end = begin + (type.dims[axis] - 1) * hop + (b.dims(own)[tap_axis] - 1) * gap + 1;
    attributes.lists[kPadding][2 * spatial] = -begin;
    attributes.lists[kPadding][2 * spatial + 1] = end - b.dims(node.operands[0])[node.list(kInput)[spatial + 1]];
    parts.push_back(
        b.reshape(b.add(Op::Convolution, {node.operands[0], own}, std::move(attributes), type), with_period));
  }
  type.dims[axis] *= period;
  return b.slice_axis(b.reshape(b.concatenate(parts, axis + 1), type.dims), axis, 0, node.type.dims[axis]);
}

}  // namespace

Value expand_transposed_convolution(Builder& b, const Node& node) {
  if (b.type(node.operands[0]).elements() == 0) return kNoValue;
  for (int64_t i = 0; i < length(node.list(kLhsDilation)); ++i) {
    if (node.list(kLhsDilation)[i] > 1 && node.list(kStrides)[i] == 1) return PhaseSplit(b, node, i).run();
  }
  // Each set is a product of its own. From 44.1 to 48 kHz there are 160.
  constexpr int64_t kMostSets = 512;
  Dims periods;
  double sets = 1;
  for (int64_t i = 0; i < length(node.list(kLhsDilation)); ++i) {
    periods.push_back(node.list(kLhsDilation)[i] / std::gcd(node.list(kLhsDilation)[i], node.list(kStrides)[i]));
    sets *= static_cast<double>(periods.back());
  }
  for (int64_t i = 0; i < length(periods) && sets <= kMostSets; ++i) {
    if (node.list(kLhsDilation)[i] > 1) return split_outputs(b, node, i, periods[i]);
  }
  return kNoValue;
}

}  // namespace hotforge::passes
