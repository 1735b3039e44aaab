// Reductions, and the normalisations and losses that are built on them.

#include <cmath>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

constexpr Precision kWide = Precision::Wide;
constexpr Precision kAsGiven = Precision::AsGiven;
constexpr std::string_view kReduce = "axes keepdims noop_with_empty_axes";

using Reducer = Array (*)(Array, const Dims&);

template <Op kOp>
Array by(Array x, const Dims& axes) {
  return x.reduce(kOp, axes);
}

Array as_float(Array x) { return ir::is_float(x.dtype()) ? x : x.to(DType::F64); }
Array mean(Array x, const Dims& axes) { return ir::is_float(x.dtype()) ? x.mean(axes) : x.to(DType::I64).mean(axes); }
Array sum_of_squares(Array x, const Dims& axes) { return (x * x).reduce(Op::Add, axes); }
Array norm_1(Array x, const Dims& axes) { return abs(x).reduce(Op::Add, axes); }
Array norm_2(Array x, const Dims& axes) { return sqrt(sum_of_squares(as_float(x), axes)); }
Array log_sum(Array x, const Dims& axes) { return log(as_float(x).reduce(Op::Add, axes)); }

/// log(sum(exp(x))), where the greatest x is 0. Its term is left out of the sum, which would round the small ones away.
Array log_sum_exp_from_zero(Array x, const Dims& axes) {
  const Array is_top = eq(x, 0);
  return log1p(select(is_top, 0, exp(x)).reduce(Op::Add, axes) + (is_top.to(x.dtype()).reduce(Op::Add, axes) - 1));
}

Array log_sum_exp(Array x, const Dims& axes) {
  const Array top = as_float(x).reduce(Op::Max, axes);
  return select(abs(top) < INFINITY, top + log_sum_exp_from_zero(as_float(x) - top, axes), top);
}

Array without_axes(const Context& c, Array reduced, const Dims& axes) {
  return c.flag("keepdims", true) ? reduced : reduced.reshape(pick(reduced.dims(), other_axes(reduced.rank(), axes)));
}

template <Reducer kReducer>
Array reduce(Context& c) {
  Dims axes = c[0].axes(c.list("axes", 1).value_or(Dims{}));
  if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = sequence(0, c[0].rank());
  axes = other_axes(c[0].rank(), other_axes(c[0].rank(), axes));
  return without_axes(c, kReducer(c[0], axes).to(c[0].dtype()), axes);
}

template <Op kExtreme>
Array arg_extreme(Context& c) {
  const int64_t axis = c[0].axis(c.integer("axis", 0));
  require(c[0].dim(axis) > 0, "axis {} of {} is empty", axis, c[0].type());
  return without_axes(c, c[0].arg_extreme(kExtreme, axis, c.flag("select_last_index")).to(DType::I64), {axis});
}

template <Op kCombiner>
Array cumulative(Context& c) {
  const int64_t axis = c.known_integer(c[1]);
  const bool reverse = c.flag("reverse");
  const int64_t shift = !c.flag("exclusive") ? 0 : reverse ? -1 : 1;
  return c[0]
      .pad_axis(axis, shift, -shift, c[0].scalar(kCombiner == Op::Mul ? 1 : 0))
      .running(kCombiner, axis, reverse);
}

Array cumulative_log_sum_exp(Context& c) {
  const int64_t axis = c.integer("axis", 0);
  Array x = c[0];
  for (int64_t shift = 1; shift < x.dim(axis); shift *= 2) {
    const Array earlier = x.pad_axis(axis, shift, -shift, x.lowest());
    const Array top = maximum(x, earlier);
    x = select(abs(top) < INFINITY, top + log1p(exp(minimum(x, earlier) - top)), top);
  }
  return x;
}

/// Before opset 13, these ops see a matrix: the axis and all later ones are one.
Dims softmax_axes(const Context& c) {
  const int64_t axis = c[0].axis(c.integer("axis", c.opset() < 13 ? 1 : -1));
  return sequence(axis, c.opset() < 13 ? c[0].rank() : axis + 1);
}

Array hardmax(Context& c) {
  const Dims axes = softmax_axes(c);
  const Array x = c[0].merge(axes[0], length(axes));
  const Array best = x.arg_extreme(Op::Max, axes[0]);
  return eq(best, x.iota(x.dim(axes[0]), best.dtype()).along(x, axes[0])).to(x.dtype()).reshape(c[0].dims());
}

struct Standardised {
  Array value;
  Array mean;
  Array variance;
  Array scale;
};

Standardised standardise(const Context& c, Array x, const Dims& axes) {
  const Array mean = x.mean(axes);
  const Array centred = x - mean;
  const Array variance = (centred * centred).mean(axes);
  const Array scale = 1 / sqrt(variance + c.real("epsilon", 1e-5F));
  return {centred * scale, mean, variance, scale};
}

Dims axes_from(Array x, int64_t first) { return sequence(first, x.rank()); }

Arrays batch_norm(Context& c) {
  const Array x = c[0].rank() == 1 ? c[0].widened().unsqueeze(1) : c[0].widened();
  const auto channels = [&](int index) { return c[index].widened().to(x.dtype()).along(x, 1); };
  const auto like = [&](Array y, int index) { return y.reshape(c[index].dims()).as_result(c[index].dtype()); };
  if (!c.flag("training_mode") && (c.opset() >= 14 || !c.wants(1))) {
    const Array scale = channels(1) / sqrt(channels(4) + c.real("epsilon", 1e-5F));
    return {like(x * scale + (channels(2) - channels(3) * scale), 0)};
  }
  const Standardised batch = standardise(c, x, other_axes(x.rank(), sequence(1, 1 + c[1].rank())));
  const double momentum = c.real("momentum", 0.9F);
  return {
      like(batch.value * channels(1) + channels(2), 0), like(channels(3) * momentum + batch.mean * (1 - momentum), 3),
      like(channels(4) * momentum + batch.variance * (1 - momentum), 4), like(batch.mean, 3), like(batch.variance, 4)};
}

Array instance_norm(Context& c) {
  return standardise(c, c[0], axes_from(c[0], 2)).value * c[1].along(c[0], 1) + c[2].along(c[0], 1);
}

Array group_norm(Context& c) {
  const Array groups = c[0].split(1, {c.positive("num_groups"), -1});
  Array x = standardise(c, groups, axes_from(groups, 2)).value;
  // Before opset 21 the scale and the bias are for each group, and since then for each channel.
  if (c.opset() >= 21) x = x.reshape(c[0].dims());
  return (x * c[1].along(x, 1) + c[2].along(x, 1)).reshape(c[0].dims());
}

Arrays layer_norm(Context& c) {
  const Standardised rows = standardise(c, c[0].widened(), axes_from(c[0], c[0].axis(c.integer("axis", -1))));
  const Array scaled = rows.value * c[1].widened();
  const DType stash = c.dtype("stash_type", DType::F32);
  return {(c.optional(2) ? scaled + c[2].widened() : scaled).as_result(c[0].dtype()), rows.mean.to(stash),
          rows.scale.to(stash)};
}

Array rms_norm(Context& c) {
  const Array x = c[0].widened();
  const Array square = (x * x).mean(axes_from(x, x.axis(c.integer("axis", -1))));
  return (x * (1 / sqrt(square + c.real("epsilon", 1e-5F))) * c[1].to(x.dtype())).as_result(c[1].dtype());
}

Array mean_variance_norm(Context& c) {
  const Dims axes = c.integers("axes", {0, 2, 3});
  const Standardised all = standardise(c, c[0], axes.empty() ? axes_from(c[0], 0) : axes);
  return (c[0] - all.mean) / (sqrt(all.variance) + c.real("epsilon", 1e-9F));
}

/// Scaled by the greatest magnitude, so that the powers neither overflow nor vanish.
Array norm(Array x, const Dims& axes, int64_t p) {
  if (p == 1) return norm_1(x, axes);
  const Array top = abs(x).reduce(Op::Max, axes);
  const Array unit = select((top > 0) & (top < INFINITY), top, 1);
  return pow(pow(abs(x) / unit, p).reduce(Op::Add, axes), 1 / static_cast<double>(p)) * unit;
}

Array lp_normalise(Context& c) {
  const Array size = norm(c[0], {c.integer("axis", -1)}, c.positive("p", 2));
  return select(eq(size, 0), 0, c[0] / size);
}

Array negative_log_likelihood(const Context& c, Array log_probabilities) {
  const Array labels = c[1].to(DType::I64);
  const Array counted = c.find("ignore_index") != nullptr
                            ? ne(labels, labels.integers({c.integer("ignore_index")}).reshape({}))
                            : eq(labels, labels);
  const Array classes = checked_positions(c, select(counted, labels, 0), log_probabilities.dim(1));
  const Array weights = select(counted, c.optional(2) ? c[2].take(0, classes) : c[0].scalar(1), 0);
  const Array losses = select(counted, -log_probabilities.take_along(1, classes.unsqueeze(1)).at(1, 0) * weights, 0);
  const std::string_view how = c.choice("reduction", "mean sum none");
  if (how == "none") return losses;
  return how == "sum" ? losses.fold_all(Op::Add) : losses.fold_all(Op::Add) / weights.fold_all(Op::Add);
}

Arrays cross_entropy(Context& c) {
  const Array log_probabilities = log_softmax(c[0], {1});
  return {negative_log_likelihood(c, log_probabilities), log_probabilities};
}

constexpr Operator kOperators[] = {
    {"ArgMax", "axis keepdims select_last_index", arg_extreme<Op::Max>},
    {"ArgMin", "axis keepdims select_last_index", arg_extreme<Op::Min>},
    {"BatchNormalization", "epsilon momentum spatial training_mode", batch_norm, kAsGiven},
    {"CumProd", "exclusive reverse", cumulative<Op::Mul>, kWide},
    {"CumSum", "exclusive reverse", cumulative<Op::Add>, kWide},
    {"GlobalAveragePool", "", [](Context& c) { return c[0].mean(axes_from(c[0], 2)); }, kWide},
    {"GlobalLpPool", "p", [](Context& c) { return norm(c[0], axes_from(c[0], 2), c.positive("p", 2)); }, kWide},
    {"GlobalMaxPool", "", [](Context& c) { return c[0].reduce(Op::Max, axes_from(c[0], 2)); }},
    {"GroupNormalization", "epsilon num_groups stash_type", group_norm, kWide},
    {"Hardmax", "axis", hardmax},
    {"InstanceNormalization", "epsilon", instance_norm, kWide},
    {"LayerNormalization", "axis epsilon stash_type", layer_norm, kAsGiven},
    {"LogCumSumExp", "axis", cumulative_log_sum_exp, kWide},
    {"LogSoftmax", "axis", [](Context& c) { return log_softmax(c[0], softmax_axes(c)); }, kWide},
    {"LpNormalization", "axis p", lp_normalise, kWide},
    {"MeanVarianceNormalization", "axes epsilon", mean_variance_norm, kWide},
    {"NegativeLogLikelihoodLoss", "ignore_index reduction", [](Context& c) { return negative_log_likelihood(c, c[0]); },
     kWide},
    {"RMSNormalization", "axis epsilon stash_type", rms_norm, kAsGiven},
    {"ReduceL1", kReduce, reduce<norm_1>, kWide},
    {"ReduceL2", kReduce, reduce<norm_2>, kWide},
    {"ReduceLogSum", kReduce, reduce<log_sum>, kWide},
    {"ReduceLogSumExp", kReduce, reduce<log_sum_exp>, kWide},
    {"ReduceMax", kReduce, reduce<by<Op::Max>>, kWide},
    {"ReduceMean", kReduce, reduce<mean>, kWide},
    {"ReduceMin", kReduce, reduce<by<Op::Min>>, kWide},
    {"ReduceProd", kReduce, reduce<by<Op::Mul>>, kWide},
    {"ReduceSum", kReduce, reduce<by<Op::Add>>, kWide},
    {"ReduceSumSquare", kReduce, reduce<sum_of_squares>, kWide},
    {"Softmax", "axis", [](Context& c) { return softmax(c[0], softmax_axes(c)); }, kWide},
    {"SoftmaxCrossEntropyLoss", "ignore_index reduction", cross_entropy, kWide},
};

}  // namespace

Array softmax(Array x, const Dims& axes) {
  const Array terms = exp(x - x.reduce(Op::Max, axes));
  return terms * (1 / terms.reduce(Op::Add, axes));
}

Array log_softmax(Array x, const Dims& axes) {
  const Array shifted = x - x.reduce(Op::Max, axes);
  return shifted - log_sum_exp_from_zero(shifted, axes);
}

Operators reduction_operators() { return kOperators; }

}  // namespace hotforge::onnx
