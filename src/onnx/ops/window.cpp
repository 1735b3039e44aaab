// Convolutions and pools. Their arrays have a batch axis, a channel axis, and then the spatial ones.

#include "ir/packing.h"
#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

constexpr Precision kWide = Precision::Wide;

/// Each list has an entry for each spatial axis.
struct Window {
  Window(const Context& c, Dims given)
      : sizes(std::move(given)), strides(c.sizes("strides", rank(), 1)), dilations(c.sizes("dilations", rank(), 1)) {
    const Dims pads = c.sizes("pads", 2 * rank(), 0);
    low = sublist(pads, 0, rank());
    high = sublist(pads, rank(), 2 * rank());
    for (const int64_t size : sizes) require(size > 0 && size <= INT32_MAX, "{} cannot be a window", sizes);
  }

  int64_t rank() const { return length(sizes); }
  int64_t span(int64_t axis) const { return (sizes[axis] - 1) * dilations[axis] + 1; }

  /// The odd element goes to the end if `upper`.
  void share_padding(int64_t axis, int64_t total, bool upper) {
    low[axis] = upper ? floor_div(total, 2) : total - floor_div(total, 2);
    high[axis] = total - low[axis];
  }

  /// Applies auto_pad, for a window that slides over `x`.
  void fit(const Context& c, Array x) {
    const Dims dims = x.with_rank(rank() + 2).dims_from(2);
    const std::string_view mode = c.choice("auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
    for (int64_t i = 0; i < rank(); ++i) {
      const int64_t covered = (ceil_div(dims[i], strides[i]) - 1) * strides[i] + span(i);
      if (mode != "NOTSET")
        share_padding(i, mode == "VALID" ? 0 : std::max<int64_t>(0, covered - dims[i]), mode == "SAME_UPPER");
    }
  }

  Dims sizes;
  Dims strides;
  Dims dilations;
  Dims low;
  Dims high;
};

/// If `transposed`, the strides spread the input out instead, and the weights are reversed.
Array convolution(Array x, Array weights, const Window& window, int64_t groups, bool transposed = false) {
  const Dims ones(window.rank(), 1);
  const Dims spatial = sequence(2, x.rank());
  const Dims order = join({0}, spatial, {1});
  Dims padding;
  for (int64_t i = 0; i < window.rank(); ++i) append(padding, Dims{window.low[i], window.high[i]});
  const bool of_bytes = ir::is_byte(x.dtype()) && ir::is_byte(weights.dtype());
  require(of_bytes || x.dtype() == weights.dtype(), "{} and {} differ in type", x.type(), weights.type());
  return x.wrap(x.builder->add(Op::Convolution, {x.value, weights.value},
                               {order,
                                join({1}, spatial, {0}),
                                order,
                                transposed ? ones : window.strides,
                                padding,
                                transposed ? window.strides : ones,
                                window.dilations,
                                Dims(window.rank(), transposed ? 1 : 0),
                                {groups},
                                {1}},
                               x.type().with(of_bytes ? DType::I32 : x.dtype())));
}

/// Between DequantizeLinear nodes it works on their codes.
Array conv(Context& c) {
  const std::optional<Quantised> x = as_quantised(c[0]);
  const std::optional<Quantised> weights = x ? as_quantised(c[1], 0) : std::nullopt;
  if (!x || !weights || product(c[1].dims_from(1)) > kDeepestByteSum) return convolve(c, c[0], c[1]);
  const Array sums = convolve_integers(c, x->codes, x->zero, weights->codes, weights->zero);
  return sums.to(DType::F32) * (x->scale * weights->scale).along(sums, 1);
}

Array with_bias(const Context& c, Array y) { return c.optional(2) ? y + c[2].reshape({y.dim(1)}).along(y, 1) : y; }

Array conv_transpose(Context& c) {
  const Array x = c[0];
  Window window(c, c[1].with_rank(x.rank()).dims_from(2));
  const int64_t rank = window.rank();
  const int64_t groups = c.positive("group", 1);
  const Dims extra = c.sizes("output_padding", rank, 0);
  const Dims wanted = c.integers("output_shape");
  require(wanted.empty() || length(wanted) >= rank, "output_shape {} is too short", wanted);
  const std::string_view mode = c.choice("auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t stride = window.strides[i];
    const int64_t full = (x.dim(i + 2) - 1) * stride + window.span(i) + extra[i];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const int64_t total = full - (wanted.empty() ? x.dim(i + 2) * stride : wanted.end()[i - rank]);
      window.share_padding(i, total, mode == "SAME_UPPER");
      if (total < 0) std::tie(window.low[i], window.high[i]) = std::pair(0, total);
    }
    require(window.low[i] + window.high[i] <= full, "the padding is larger than the result");
    window.low[i] = window.span(i) - 1 - window.low[i];
    // An empty axis spreads to nothing, where the formula for the size counts on less than that.
    window.high[i] = window.span(i) - 1 - window.high[i] + extra[i] + (x.dim(i + 2) == 0 ? 1 - stride : 0);
  }
  // From [groups * inputs, outputs, taps...] to [groups * outputs, inputs, taps...].
  const Array weights = c[1].split(0, {groups, -1}).move(2, 1).merge(0, 2);
  return with_bias(c, convolution(x, weights, window, groups, true));
}

class Pool {
 public:
  explicit Pool(const Context& c) : window_(c, c.integers("kernel_shape")), overhang_(window_.rank(), 0) {
    window_.fit(c, c[0]);
    for (int64_t i = 0; i < window_.rank(); ++i) {
      const int64_t stride = window_.strides[i];
      const int64_t before_end = c[0].dim(i + 2) + window_.low[i];
      const int64_t room = before_end + window_.high[i] - window_.span(i);
      // A last, partial window counts unless it would start in the padding.
      const int64_t last_start = (floor_div(room - 1, stride) + 1) * stride;
      if (c.flag("ceil_mode") && last_start < before_end) overhang_[i] = last_start - room;
      if (room >= 0 || c[0].size() == 0) continue;
      // onnxruntime rounds the number of steps towards zero, so a window that overhangs by less than one step counts.
      require(-room < stride, "the window {} is larger than the padded input {}", window_.sizes, c[0].type());
      overhang_[i] = -room;
    }
  }

  /// `margin` fills the padding, and `beyond` what a last window sees past it.
  Array windows(Array x, Array margin, Array beyond) const {
    Dims high = window_.high;
    const bool alike = margin.value == beyond.value;
    for (size_t i = 0; i < high.size() && alike; ++i) high[i] += overhang_[i];
    x = x.pad(join({0, 0}, window_.low), join({0, 0}, high), margin);
    if (!alike) x = x.pad(Dims(x.rank(), 0), join({0, 0}, overhang_), beyond);
    return x.windows(join({1, 1}, window_.sizes), join({1, 1}, window_.strides), join({1, 1}, window_.dilations));
  }

  Array fold(Op combiner, Array x, Array fill) const {
    return windows(x, fill, fill).fold(combiner, sequence(x.rank(), 2 * x.rank()));
  }

  /// How many elements of `x`, or also of the padding, each window has.
  Array counts(Array x, bool with_padding) const {
    if (all_equal(overhang_, 0) && (with_padding || all_equal(join(window_.low, window_.high), 0)))
      return x.scalar(static_cast<double>(product(window_.sizes)));
    return windows(x.full(join({1, 1}, x.dims_from(2)), 1), x.scalar(with_padding ? 1 : 0), x.scalar(0))
        .fold(Op::Add, sequence(x.rank(), 2 * x.rank()));
  }

 private:
  Window window_;
  Dims overhang_;
};

Arrays max_pool(Context& c) {
  const Array x = c[0];
  const Pool pool(c);
  const Array y = pool.fold(Op::Max, x, x.lowest());
  if (!c.wants(1)) return {y};
  const auto rows = [&](Array of, Array fill) { return pool.windows(of, fill, fill).merge(x.rank(), x.rank()); };
  Dims order = sequence(0, x.rank());
  if (c.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  const Array numbers = x.iota(x.size()).reshape(pick(x.dims(), order)).transpose(order);
  const Array positions = rows(numbers, numbers.scalar(-1));
  const Array values = rows(x, x.lowest());
  const Array is_best = (eq(values, y.unsqueeze(-1)) | is_nan(values)) & (positions >= 0);
  return {y, positions.take_along(-1, is_best.to(DType::I32).arg_extreme(Op::Max, -1)).at(-1, 0)};
}

Array average_pool(Context& c) {
  const Pool pool(c);
  return pool.fold(Op::Add, c[0], c[0].scalar(0)) / pool.counts(c[0], c.flag("count_include_pad"));
}

Array lp_pool(Context& c) {
  const auto p = static_cast<double>(c.positive("p", 2));
  return pow(Pool(c).fold(Op::Add, pow(abs(c[0]), p), c[0].scalar(0)), 1 / p);
}

Array max_unpool(Context& c) {
  const Window window(c, c.integers("kernel_shape"));
  Dims dims = c[0].with_rank(window.rank() + 2).dims();
  for (int64_t i = 0; i < window.rank(); ++i)
    dims[i + 2] = (dims[i + 2] - 1) * window.strides[i] + window.sizes[i] - window.low[i] - window.high[i];
  const Array zeros = c[0].full(c.optional(2) ? c.known_integers(c[2]) : dims, 0);
  return zeros.flatten()
      .scatter(checked_positions(c, c[1], zeros.size()).unsqueeze(-1), c[0], Op::Select)
      .reshape(zeros.dims());
}

Array column_to_image(Context& c) {
  const Dims image = c.known_integers(c[1]);
  const Window window(c, c.known_integers(c[2]));
  const int64_t rank = window.rank();
  const Array size = c[0].full(image, 0).with_rank(rank);
  // Padding gets a position that a scatter drops.
  const Array numbers = size.iota(size.size()).reshape(image);
  const Array targets = numbers.pad(window.low, window.high, numbers.scalar(-1))
                            .windows(window.sizes, window.strides, window.dilations)
                            .transpose(join(sequence(rank, 2 * rank), sequence(0, rank)));
  const Array columns = c[0].with_rank(3).split(1, {-1, product(window.sizes)}).merge(2).move(2, 0);
  const Array zeros = columns.full({size.size(), columns.dim(1), columns.dim(2)}, 0);
  return zeros.scatter(targets.reshape({targets.size(), 1}), columns, Op::Add).move(0, 2).split(2, image);
}

Array local_response_norm(Context& c) {
  const Array x = c[0];
  const int64_t size = c.positive("size");
  const Dims ones(x.rank(), 1);
  Dims sizes = ones;
  sizes[x.axis(1)] = size;
  const Array squares = (x * x).pad_axis(1, (size - 1) / 2, size / 2).windows(sizes, ones, ones);
  const Array base =
      squares.fold(Op::Add, sequence(x.rank(), 2 * x.rank())) * (c.real("alpha", 1e-4F) / static_cast<double>(size)) +
      c.real("bias", 1);
  // The default exponent is two square roots.
  const double beta = c.real("beta", 0.75);
  return x / (beta == 0.75 ? sqrt(base) * sqrt(sqrt(base)) : pow(base, beta));
}

Arrays causal_conv(Context& c) {
  const Array x = c[0].with_rank(3);
  Window window(c, c[1].with_rank(3).dims_from(2));
  window.dilations = {c.positive("dilation", 1)};
  const int64_t history = window.span(0) - 1;
  const Array padded =
      c.optional(3) ? concatenate({c[3].reshape({x.dim(0), x.dim(1), history}), x}, 2) : x.pad_axis(2, history, 0);
  const Array y = with_bias(c, convolution(padded, c[1], window, x.dim(1)));
  return {c.choice("activation", "none silu swish") == "none" ? y : y * sigmoid(y),
          padded.slice(2, x.dim(2), padded.dim(2))};
}

constexpr Operator kOperators[] = {
    {"AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", average_pool, kWide},
    {"CausalConvWithState", "activation dilation", causal_conv, kWide},
    {"Col2Im", "dilations pads strides", column_to_image, kWide},
    {"Conv", "auto_pad dilations group kernel_shape pads strides", [](Context& c) { return with_bias(c, conv(c)); },
     kWide},
    {"ConvTranspose", "auto_pad dilations group kernel_shape output_padding output_shape pads strides", conv_transpose,
     kWide},
    {"LRN", "alpha beta bias size", local_response_norm, kWide},
    {"LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides", lp_pool, kWide},
    {"MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", max_pool},
    {"MaxUnpool", "kernel_shape pads strides", max_unpool},
};

}  // namespace

Array convolve(const Context& c, Array x, Array weights) {
  Window window(c, weights.dims_from(2));
  window.fit(c, x);
  const Array y = convolution(x, weights, window, c.positive("group", 1));
  require(y.size() > 0 || x.size() == 0, "the kernel {} is larger than the padded input {}", weights.type(), x.type());
  return y;
}

Array convolve_integers(const Context& c, Array x, Array x_zero, Array weights, Array weights_zero) {
  require(ir::is_byte(x.dtype()) && ir::is_byte(weights.dtype()), "it takes 8-bit integers, not {} and {}", x.type(),
          weights.type());
  Window window(c, weights.dims_from(2));
  window.fit(c, x);
  const Array padded =
      x.pad(join({0, 0}, window.low), join({0, 0}, window.high), x_zero ? x_zero.to(x.dtype()) : x.scalar(0));
  window.low = window.high = Dims(window.rank(), 0);
  const int64_t groups = c.positive("group", 1);
  // The routine reads whole words of channels where they are, and would have to gather those of a picture.
  const int64_t spare =
      groups == 1 && x.dim(1) == weights.dim(1) && x.dim(1) > 2 ? round_up(x.dim(1), 4) - x.dim(1) : 0;
  Array sums = convolution(padded.pad_axis(1, 0, spare), weights.pad_axis(1, 0, spare), window, groups);
  require(sums.size() > 0 || x.size() == 0, "the kernel {} is larger than the padded input {}", weights.type(),
          x.type());
  x_zero = unless_zero(c, x_zero);
  if (x_zero) {
    x_zero = x_zero.reshape({});
    sums = sums - (x_zero * weights.to(DType::I32).fold(Op::Add, sequence(1, weights.rank()))).along(sums, 1);
  }
  weights_zero = unless_zero(c, weights_zero);
  if (!weights_zero) return sums;
  const Array centred = x_zero ? padded.to(DType::I32) - x_zero : padded.to(DType::I32);
  const Array pixels = (groups == 1 ? centred.reduce(Op::Add, {1}) : centred.split(1, {groups, -1}).fold(Op::Add, {2}));
  const Array totals =
      pixels.windows(join({1, 1}, window.sizes), join({1, 1}, window.strides), join({1, 1}, window.dilations))
          .fold(Op::Add, sequence(x.rank(), 2 * x.rank()));
  return sums - (groups == 1 ? totals : totals.repeat(1, sums.dim(1) / groups)) * weights_zero.flatten().along(sums, 1);
}

Operators window_operators() { return kOperators; }

}  // namespace hotforge::onnx
