// The builder's layers and losses.

#include <cmath>
#include <numbers>

#include "api/building.h"

namespace hotforge {
namespace {

using api::to_dims;
using ir::Op;
using ir::Value;

void require_floats(const Node& x) {
  require(ir::is_float(api::to_ir(x.dtype())), "takes floats, not {}", x.type().to_string());
}

void require_shape(const Node& x, const Shape& shape, std::string_view role) {
  require(x.shape() == shape, "{} should have the shape {}, and is {}", role, to_dims(shape), x.type().to_string());
}

void require_same_dtype(const Node& a, const Node& b) {
  require(a.dtype() == b.dtype(), "the element types of {} and {} differ; convert one", a.type().to_string(),
          b.type().to_string());
}

/// Statistics overflow and lose their digits in narrow floats.
Node widened(GraphBuilder& b, const Node& x) {
  require_floats(x);
  return x.dtype() < DType::F32 ? b.convert(x, DType::F32) : x;
}

Node per_channel(GraphBuilder& b, const Node& values, const Node& x, int64_t axis, std::string_view role) {
  require_shape(values, {x.shape()[axis]}, role);
  Shape shape(x.shape().size() - axis, 1);
  shape[0] = x.shape()[axis];
  return b.reshape(values, shape);
}

/// The axes of an image: batch, height, width, channel.
Dims image_axes(const Node& x, ImageLayout layout) {
  require(x.shape().size() == 4, "takes images of rank 4, not {}", x.type().to_string());
  return layout == ImageLayout::NCHW ? Dims{0, 2, 3, 1} : Dims{0, 1, 2, 3};
}

Node pool(api::BuilderState& state, Op op, const Node& x, const PoolOptions& options) {
  const Dims axes = image_axes(x, options.layout);
  const Dims ones(4, 1);
  Dims window = ones;
  Dims strides = ones;
  Dims padding(8, 0);
  for (int i = 0; i < 2; ++i) {
    const int64_t axis = axes[i + 1];
    window[axis] = options.window[i];
    strides[axis] = options.strides[i] != 0 ? options.strides[i] : options.window[i];
    padding[2 * axis] = padding[2 * axis + 1] = options.padding[i];
    require(options.padding[i] >= 0 && options.padding[i] < window[axis],
            "the window must be positive, and larger than the padding");
  }
  const Value input = state.value(x);
  const Node pooled =
      state.node(api::combine(state.ir(), Op::ReduceWindow, op, input, {window, strides, ones, ones, padding}));
  require(pooled.shape()[axes[1]] > 0 && pooled.shape()[axes[2]] > 0, "the window {} does not fit in {}", window,
          x.type().to_string());
  return pooled;
}

/// The axes that `scale` covers, or the last.
Axes trailing_axes(const Node& x, const Node& scale) {
  const Shape shape = x.shape();
  const int64_t count = scale ? length(scale.shape()) : 1;
  require(count > 0 && count <= length(shape), "cannot normalise the last {} axes of {}", count, x.type().to_string());
  if (scale) require_shape(scale, sublist(shape, length(shape) - count, length(shape)), "the scale");
  return api::to_shape(sequence(-count, 0));
}

}  // namespace

Node GraphBuilder::matmul(const Operand& a, const Node& b) {
  return state_->call("matmul", a.site, [&] {
    ir::Builder& ir = state_->ir();
    const Value lhs = state_->value(a.node);
    const Value rhs = state_->value(b);
    require_same_dtype(a.node, b);
    const Dims left = ir.dims(lhs);
    const Dims right = ir.dims(rhs);
    require(!left.empty() && !right.empty(), "cannot multiply {} by {}: one is a scalar", ir.type(lhs), ir.type(rhs));
    const int64_t depth_axis = std::max<int64_t>(0, length(right) - 2);
    require(left.back() == right[depth_axis], "cannot multiply {} by {}: the inner sizes {} and {} differ",
            ir.type(lhs), ir.type(rhs), left.back(), right[depth_axis]);
    const ir::Type hint{ir.dtype(lhs), {}};
    if (left.size() == 1 || right.size() <= 2)
      return state_->node(ir.add(Op::Dot, {lhs, rhs}, {{}, {}, {length(left) - 1}, {depth_axis}}, hint));
    const Dims batch = api::broadcast_shape(sublist(left, 0, length(left) - 2), sublist(right, 0, depth_axis));
    const auto batched = [&](Value x, const Dims& dims) {
      return api::broadcast_to(ir, x, join(batch, sublist(dims, length(dims) - 2, length(dims))));
    };
    const Dims axes = sequence(0, length(batch));
    return state_->node(ir.add(Op::Dot, {batched(lhs, left), batched(rhs, right)},
                               {axes, axes, {length(batch) + 1}, {length(batch)}}, hint));
  });
}

Node GraphBuilder::linear(const Operand& x, const Node& weights, const Node& bias) {
  return state_->call("linear", x.site, [&] {
    require(weights.shape().size() == 2, "the weights should be [in, out], and are {}", weights.type().to_string());
    if (bias) require_shape(bias, {weights.shape()[1]}, "the bias");
    const Node product = matmul(x, weights);
    return bias ? product + bias : product;
  });
}

Node GraphBuilder::conv2d(const Operand& x, const Node& filters, const Node& bias, const ConvOptions& options) {
  return state_->call("conv2d", x.site, [&] {
    const Dims image = image_axes(x.node, options.layout);
    const Dims kernel = options.layout == ImageLayout::NCHW ? Dims{1, 2, 3, 0} : Dims{2, 0, 1, 3};
    require(filters.shape().size() == 4, "takes filters of rank 4, not {}", filters.type().to_string());
    require_same_dtype(x.node, filters);
    const int64_t channels = x.node.shape()[image[3]];
    require(
        options.groups > 0 && channels % options.groups == 0 && channels / options.groups == filters.shape()[kernel[0]],
        "{} has {} channels in {} groups, and the filters {} take {}", x.node.type().to_string(), channels,
        options.groups, filters.type().to_string(), filters.shape()[kernel[0]]);
    const auto pair = [](const std::array<int64_t, 2>& two) { return Dims{two[0], two[1]}; };
    const auto [rows, columns] = options.padding;
    const Node y = state_->node(state_->ir().add(Op::Convolution, state_->values({x.node, filters}),
                                                 {image,
                                                  kernel,
                                                  image,
                                                  pair(options.strides),
                                                  {rows, rows, columns, columns},
                                                  {1, 1},
                                                  pair(options.dilation),
                                                  {0, 0},
                                                  {options.groups},
                                                  {1}},
                                                 {api::to_ir(filters.dtype()), {}}));
    require(y.shape()[image[1]] > 0 && y.shape()[image[2]] > 0, "the filters {} do not fit in {}",
            filters.type().to_string(), x.node.type().to_string());
    return bias ? y + per_channel(*this, bias, y, image[3], "the bias") : y;
  });
}

Node GraphBuilder::max_pool2d(const Operand& x, const PoolOptions& options) {
  return state_->call("max_pool2d", x.site, [&] { return pool(*state_, Op::Max, x.node, options); });
}

Node GraphBuilder::avg_pool2d(const Operand& x, const PoolOptions& options) {
  return state_->call("avg_pool2d", x.site, [&] {
    const Node sums = pool(*state_, Op::Add, widened(*this, x.node), options);
    if (options.padding == std::array<int64_t, 2>{0, 0})
      return convert(sums / static_cast<double>(options.window[0] * options.window[1]), x.node.dtype());
    Shape plane = x.node.shape();
    plane[0] = plane[image_axes(x.node, options.layout)[3]] = 1;
    return convert(sums / pool(*state_, Op::Add, full({sums.dtype(), plane}, 1), options), x.node.dtype());
  });
}

Node GraphBuilder::batch_norm(const Operand& x, const Node& scale, const Node& offset, const Node& mean,
                              const Node& variance, double epsilon, int64_t channel_axis) {
  return state_->call("batch_norm", x.site, [&] {
    require(!mean == !variance, "needs both the mean and the variance, or neither");
    const Node wide = widened(*this, x.node);
    const int64_t axis = api::normal_axis(channel_axis, length(wide.shape()));
    const Axes others = api::to_shape(other_axes(length(wide.shape()), {axis}));
    require(mean || !others.empty(), "{} has no batch", x.node.type().to_string());
    const auto spread = [&](const Node& values, std::string_view role) {
      return per_channel(*this, widened(*this, values), wide, axis, role);
    };
    const Node centred = wide - (mean ? spread(mean, "the mean") : reduce_mean(wide, others, true));
    const Node squares = variance ? spread(variance, "the variance") : reduce_mean(centred * centred, others, true);
    const Node scaled = centred * (rsqrt(squares + epsilon) * spread(scale, "the scale"));
    return convert(scaled + spread(offset, "the offset"), x.node.dtype());
  });
}

Node GraphBuilder::rms_norm(const Operand& x, const Node& scale, double epsilon) {
  return state_->call("rms_norm", x.site, [&] {
    const Node wide = widened(*this, x.node);
    const Node unit = wide * rsqrt(reduce_mean(wide * wide, trailing_axes(wide, scale), true) + epsilon);
    return convert(scale ? unit * widened(*this, scale) : unit, x.node.dtype());
  });
}

Node GraphBuilder::layer_norm(const Operand& x, const Node& scale, const Node& offset, double epsilon) {
  return state_->call("layer_norm", x.site, [&] {
    const Node wide = widened(*this, x.node);
    const Node scaled = rms_norm(wide - reduce_mean(wide, trailing_axes(wide, scale), true), scale, epsilon);
    if (offset) require_shape(offset, scale ? scale.shape() : Shape{wide.shape().back()}, "the offset");
    return convert(offset ? scaled + widened(*this, offset) : scaled, x.node.dtype());
  });
}

Node GraphBuilder::relu(const Operand& x) {
  return state_->call("relu", x.site, [&] { return maximum(x, 0); });
}

Node GraphBuilder::leaky_relu(const Operand& x, double slope) {
  return state_->call("leaky_relu", x.site, [&] {
    const Node negative = less(x, 0);
    return select(negative, x * slope, x);
  });
}

Node GraphBuilder::silu(const Operand& x) {
  return state_->call("silu", x.site, [&] { return x * sigmoid(x); });
}

Node GraphBuilder::gelu(const Operand& x, bool approximate) {
  return state_->call("gelu", x.site, [&] {
    const Node wide = widened(*this, x.node);
    const Node gate = approximate ? 1 + tanh((wide + wide * wide * wide * 0.044715) * std::sqrt(2 / std::numbers::pi))
                                  : op("erfc", {wide * (-1 / std::numbers::sqrt2)});
    return convert(wide * (gate * 0.5), x.node.dtype());
  });
}

Node GraphBuilder::softplus(const Operand& x) {
  return state_->call("softplus", x.site, [&] {
    const Node tail = log1p(exp(-abs(x)));
    return relu(x) + tail;
  });
}

Node GraphBuilder::softmax(const Operand& x, int64_t axis) {
  return state_->call("softmax", x.site, [&] {
    const Node wide = widened(*this, x.node);
    const Node weights = exp(wide - reduce_max(wide, {axis}, true));
    return convert(weights / reduce_sum(weights, {axis}, true), x.node.dtype());
  });
}

Node GraphBuilder::log_softmax(const Operand& x, int64_t axis) {
  return state_->call("log_softmax", x.site, [&] {
    const Node wide = widened(*this, x.node);
    const Node shifted = wide - reduce_max(wide, {axis}, true);
    return convert(shifted - log(reduce_sum(exp(shifted), {axis}, true)), x.node.dtype());
  });
}

Node GraphBuilder::attention(const Operand& query, const Node& key, const Node& value,
                             const AttentionOptions& options) {
  return state_->call("attention", query.site, [&] {
    const Shape q = query.node.shape();
    const Shape k = key.shape();
    const Shape v = value.shape();
    require(q.size() >= 2 && k.size() >= 2 && v.size() >= 2 && q.back() == k.back() && k.end()[-2] == v.end()[-2],
            "the query {}, key {} and value {} are not [..., n, depth], [..., m, depth] and [..., m, width]",
            to_dims(q), to_dims(k), to_dims(v));
    require_same_dtype(query.node, key);
    require_same_dtype(query.node, value);
    Axes swapped = api::to_shape(sequence(0, length(k)));
    std::swap(swapped.end()[-1], swapped.end()[-2]);
    const Node keys = transpose(widened(*this, key), swapped);
    Node scores = matmul(widened(*this, query.node), keys) * options.scale.value_or(1 / std::sqrt(q.back()));
    if (options.mask) {
      const Node mask = broadcast_to(options.mask, scores.shape());
      scores = mask.dtype() == DType::Bool ? select(mask, scores, -INFINITY) : scores + widened(*this, mask);
    }
    if (options.causal) {
      const TensorType grid{DType::I32, {q.end()[-2], k.end()[-2]}};
      const Node row = iota(grid, 0);
      scores = select(less_equal(iota(grid, 1), row), scores, -INFINITY);
    }
    const Node weights = softmax(scores);
    return convert(matmul(weights, widened(*this, value)), value.dtype());
  });
}

Node GraphBuilder::embedding(const Operand& table, const Node& indices) {
  return state_->call("embedding", table.site, [&] { return gather(table, indices); });
}

Node GraphBuilder::mean_squared_error(const Operand& predictions, const Node& targets) {
  return state_->call("mean_squared_error", predictions.site, [&] {
    require_shape(targets, predictions.node.shape(), "the targets");
    const Node difference = widened(*this, predictions - targets);
    return convert(reduce_mean(difference * difference), targets.dtype());
  });
}

Node GraphBuilder::cross_entropy(const Operand& logits, const Node& labels) {
  return state_->call("cross_entropy", logits.site, [&] {
    const Node logs = log_softmax(widened(*this, logits.node));
    Shape shape = logs.shape();
    Node terms;
    if (ir::is_integer(api::to_ir(labels.dtype()))) {
      const Node classes = iota({DType::I64, {shape.back()}});
      require_shape(labels, sublist(shape, 0, length(shape) - 1), "the labels");
      shape.back() = 1;
      terms = select(equal(reshape(convert(labels, DType::I64), shape), classes), logs, 0);
    } else {
      require_shape(labels, shape, "the labels");
      // A class that is ruled out has the logarithm -infinity, and no weight.
      const Node weighted = widened(*this, labels) * logs;
      terms = select(equal(labels, 0), 0, weighted);
    }
    return convert(-reduce_mean(reduce_sum(terms, {-1})), logits.node.dtype());
  });
}

Node GraphBuilder::binary_cross_entropy(const Operand& logits, const Node& targets) {
  return state_->call("binary_cross_entropy", logits.site, [&] {
    require_shape(targets, logits.node.shape(), "the targets");
    const Node wide = widened(*this, logits.node);
    const Node weighted = wide * widened(*this, targets);
    const Node tail = log1p(exp(-abs(wide)));
    return convert(reduce_mean(relu(wide) - weighted + tail), logits.node.dtype());
  });
}

}  // namespace hotforge
