// Ops that read an image between its pixels.

#include <cmath>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

constexpr Precision kWide = Precision::Wide;
constexpr int64_t kMaxTaps = 1 << 14;

/// One pixel along one axis, and its share of the result.
struct Tap {
  Array position;
  Array weight;
};
using Taps = std::vector<Tap>;

Array cubic_weight(Array distance, double a) {
  const Array near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return select(distance <= 1, near, select(distance < 2, ((distance - 5) * distance + 8) * distance * a - 4 * a, 0));
}

/// The pixels around `x`, which may be outside the image. A filter is widened by 1 / `sharpness`.
Taps taps_around(Array x, bool cubic, double a = -0.75, double sharpness = 1) {
  const double reach = std::ceil((cubic ? 2 : 1) / sharpness);
  if (!(reach <= kMaxTaps)) unsupported("it cannot filter more than {} pixels into one", kMaxTaps);
  Taps taps;
  for (auto offset = 1 - static_cast<int64_t>(reach); offset <= static_cast<int64_t>(reach); ++offset) {
    const Array position = floor(x) + offset;
    const Array distance = abs(position - x) * sharpness;
    taps.push_back({position, cubic ? cubic_weight(distance, a) : relu(1 - distance)});
  }
  return taps;
}

Array is_inside(Array position, int64_t size) { return (position >= 0) & (position <= size - 1); }

/// A scale as a fraction, so that one which comes from two sizes is exact.
struct Ratio {
  double to = 1;
  double from = 1;

  double value() const { return to / from; }
  bool is_exact() const { return to == std::floor(to); }
};

/// One axis of a Resize.
struct Stretch {
  int64_t axis;
  int64_t size;
  Ratio scale;
  double crop_start = 0;
  double crop_end = 1;
};

std::vector<Stretch> stretches_of(const Context& c) {
  const Array x = c[0];
  const Dims axes = x.axes(c.integers("axes", sequence(0, x.rank())));
  const bool by_size = c.optional(3) && c[3].size() > 0;
  const Attribute* listed = c.find("scales");
  const int input = by_size ? 3 : c.opset() < 11 ? 1 : 2;
  const std::vector<double> given = listed != nullptr ? listed->reals : c.known_reals(c[input]);
  require(given.size() == axes.size(), "it needs a scale or a size for each of {} axes", axes.size());
  std::vector<Ratio> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto size = static_cast<double>(x.dim(axes[i]));
    scales.push_back(!by_size ? Ratio{given[i]} : size > 0 ? Ratio{given[i], size} : Ratio{});
  }
  const std::string_view policy = by_size ? c.choice("keep_aspect_ratio_policy", "stretch not_larger not_smaller") : "";
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Ratio scale = policy == "not_larger"    ? std::ranges::min(scales, {}, &Ratio::value)
                        : policy == "not_smaller" ? std::ranges::max(scales, {}, &Ratio::value)
                                                  : scales[i];
    const double exact = scale.to * static_cast<double>(x.dim(axes[i])) / scale.from;
    // Scales are f32, and other runtimes round their product with the size to that too.
    const double size = std::floor(scale.is_exact() ? exact + 0.5 : static_cast<float>(exact));
    require(size >= 0 && size <= ir::kMaxElements, "cannot scale {} by {}", x.type(), scale.value());
    stretches.push_back({axes[i], static_cast<int64_t>(size), scale});
  }
  return stretches;
}

/// Where each pixel of the result is in the input. With an exact scale each formula ends in one division of whole
/// numbers, so a position on a pixel, or half way between two, comes out exactly there.
Array source_positions(const Stretch& stretch, Array x, std::string_view mode, bool nearest) {
  const auto [to, from] = stretch.scale;
  const auto old_size = static_cast<double>(x.dim(stretch.axis));
  const auto size = static_cast<double>(stretch.size);
  const double last = old_size - 1;
  // A scale such as 1/3 comes rounded to f32. Working in f32, as onnxruntime and PyTorch do, rounds that error away.
  const bool crops = stretch.crop_start != 0 || stretch.crop_end != 1;
  const bool by_corners = mode == "align_corners" || mode == "tf_crop_and_resize";
  const bool rounded = nearest && (by_corners ? crops : !stretch.scale.is_exact());
  const Array y = x.iota(stretch.size, rounded ? DType::F32 : DType::F64);
  if (by_corners) {
    const Array start = y.scalar(stretch.crop_start);
    if (stretch.size == 1) return mode == "align_corners" ? y : y + (start + stretch.crop_end) * last / 2;
    return y * (stretch.crop_end - start) * last / (size - 1) + start * last;
  }
  if (mode == "asymmetric") return y * from / to;
  if (mode == "tf_half_pixel_for_nn") return (y + 0.5) * from / to;
  if (mode == "pytorch_half_pixel" && stretch.size == 1) return y;
  if (mode == "half_pixel_symmetric" && rounded) {
    const Array offset = (1 - size / (y.scalar(to) * old_size)) * (old_size / 2);
    return (offset.to(DType::F64) + (y.to(DType::F64) + 0.5) / to - 0.5).to(DType::F32);
  }
  if (mode == "half_pixel_symmetric") return ((y * 2 + 1 - size) * from + last * to) / (2 * to);
  return rounded ? (y + 0.5) / to - 0.5 : ((y * 2 + 1) * from - to) / (2 * to);
}

Array resize_nearest(const Context& c, Array x, const Stretch& stretch, Array source) {
  const std::string_view old = stretch.scale.value() < 1 ? "ceil" : "floor";
  const std::string_view mode =
      c.opset() < 11 ? old : c.choice("nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
  const bool up = mode == "ceil" || mode == "round_prefer_floor";
  // onnxruntime takes a rounded position this close to the middle for a tie.
  const double half = source.dtype() == DType::F32 ? 0.5 + 1e-6 : 0.5;
  if (mode.starts_with("round")) source = source.to(DType::F64) + (up ? -half : half);
  const int64_t size = x.dim(stretch.axis);
  const Array positions = clamp(source.apply(up ? Op::Ceil : Op::Floor), 0, size - 1).to(DType::I64);
  // Repeating each pixel needs no table.
  const int64_t times = size > 0 && stretch.size % size == 0 ? stretch.size / size : 0;
  if (times > 0 && c.known_integer(eq(positions, x.iota(stretch.size) / times).fold_all(Op::And)) != 0)
    return x.repeat(stretch.axis, times);
  return x.take(stretch.axis, positions);
}

Array resize_smoothly(const Context& c, Array x, const Stretch& stretch, Array source, bool cubic) {
  const int64_t size = x.dim(stretch.axis);
  const bool antialias = c.flag("antialias") && stretch.size > 0;
  Taps taps =
      taps_around(source, cubic, c.real("cubic_coeff_a", -0.75), antialias ? std::min(stretch.scale.value(), 1.0) : 1);
  Array total = source.scalar(0);
  for (Tap& tap : taps) {
    if (c.flag("exclude_outside")) tap.weight = select(is_inside(tap.position, size), tap.weight, 0);
    total = total + tap.weight;
  }
  Array y;
  for (const Tap& tap : taps) {
    const Array share = (tap.weight / select(eq(total, 0), 1, total)).to(x.dtype()).along(x, stretch.axis);
    const Array term = x.take(stretch.axis, clamp(tap.position, 0, size - 1).to(DType::I32)) * share;
    y = y ? y + term : term;
  }
  return y;
}

Array resize(Context& c) {
  const std::string_view filter = c.choice("mode", "nearest linear bilinear cubic");
  const std::string_view mode = c.opset() < 11
                                    ? "asymmetric"
                                    : c.choice("coordinate_transformation_mode",
                                               "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                                               "asymmetric tf_half_pixel_for_nn tf_crop_and_resize");
  std::vector<Stretch> stretches = stretches_of(c);
  const bool crops = mode == "tf_crop_and_resize";
  const std::vector<double> crop = crops ? c.known_reals(c[1]) : std::vector<double>{};
  require(!crops || crop.size() == 2 * stretches.size(), "its region should have {} entries", 2 * stretches.size());
  // Scales that change no size copy, in PyTorch and in onnxruntime.
  if (!crops && std::ranges::all_of(stretches, [&](const Stretch& each) { return each.size == c[0].dim(each.axis); }))
    return c[0];
  const DType given = c[0].dtype();
  const bool rounds = filter != "nearest" && ir::is_integer(given);
  Array x = rounds ? c[0].to(DType::F64) : c[0];
  Array inside = c.scalar(DType::Bool, 1);
  for (size_t i = 0; i < stretches.size(); ++i) {
    Stretch& stretch = stretches[i];
    if (crops) std::tie(stretch.crop_start, stretch.crop_end) = std::pair(crop[i], crop[stretches.size() + i]);
    if (stretch.scale.value() == 1 && stretch.crop_start == 0 && stretch.crop_end == 1) continue;
    const Array source = source_positions(stretch, x, mode, filter == "nearest");
    if (crops) inside = inside & is_inside(source, x.dim(stretch.axis)).along(x, stretch.axis);
    x = filter == "nearest" ? resize_nearest(c, x, stretch, source)
                            : resize_smoothly(c, x, stretch, source, filter == "cubic");
  }
  if (crops) x = select(inside, x, c.real("extrapolation_value", 0));
  return rounds ? x.apply(Op::RoundEven).to(given) : x;
}

/// Combines the pixels at every choice of one tap for each axis. `image` is [image, spatial..., channel], and `which`
/// numbers an image for each point. The result has the points' axes and then the channels. Outside, pixels are zero.
Array sample(Array image, Array which, const std::vector<Taps>& axes, Op combiner = Op::Add) {
  Taps corners = {{which.to(DType::I64), image.scalar(1)}};
  for (int64_t axis = 0; axis < length(axes); ++axis) {
    const int64_t size = image.dim(axis + 1);
    Taps finer;
    for (const Tap& corner : corners) {
      for (const Tap& tap : axes[axis]) {
        const Array inside = is_inside(tap.position, size);
        finer.push_back({corner.position * size + select(inside, tap.position, 0).to(DType::I64),
                         corner.weight * select(inside, tap.weight, 0).to(image.dtype())});
      }
    }
    corners = std::move(finer);
    if (length(corners) > kMaxTaps) unsupported("it cannot interpolate over {} axes", axes.size());
  }
  const Array pixels = image.merge(0, image.rank() - 1);
  Array y;
  for (const auto& [position, weight] : corners) {
    const Array term = select(eq(weight, 0).unsqueeze(-1), 0, pixels.take(0, position) * weight.unsqueeze(-1));
    y = y ? binary(combiner, y, term) : term;
  }
  return y;
}

Array reflect(Array x, double low, double high) {
  return high > low ? high - abs(abs(x - low) % (2 * (high - low)) - (high - low)) : x.full(x.dims(), low);
}

Array grid_sample(Context& c) {
  const Array grid = c[1].with_rank(c[0].rank());
  const int64_t rank = length(c[0].dims_from(2));
  require(grid.dim(-1) == rank && grid.dim(0) == c[0].dim(0), "the grid {} does not fit {}", grid.type(), c[0].type());
  const std::string_view filter = c.choice("mode", "linear bilinear nearest cubic bicubic");
  const std::string_view padding = c.choice("padding_mode", "zeros border reflection");
  const double margin = c.flag("align_corners") ? 0 : 0.5;
  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto last = static_cast<double>(c[0].dim(axis + 2) - 1);
    const auto fold_in = [&](Array x) {
      return padding == "zeros" ? x : clamp(padding == "border" ? x : reflect(x, -margin, last + margin), 0, last);
    };
    const Array x = ((grid.at(-1, rank - 1 - axis) + 1) * (last + 2 * margin) - 2 * margin) / 2;
    const bool cubic = filter.ends_with("cubic");
    axes.push_back(filter == "nearest" ? Taps{{fold_in(x).apply(Op::RoundEven), x.scalar(1)}}
                                       : taps_around(cubic ? x : fold_in(x), cubic));
    for (Tap& tap : axes.back()) tap.position = cubic ? fold_in(tap.position) : tap.position;
  }
  const Array image = ir::is_float(c[0].dtype()) ? c[0] : c[0].to(DType::F64);
  return sample(image.move(1, -1), grid.iota(grid.dim(0), DType::I64, rank + 1), axes).move(-1, 1).to(c[0].dtype());
}

Array affine_grid(Context& c) {
  const Dims dims = c.known_integers(c[1]);
  const Array theta = c[0].with_rank(3);
  const int64_t rank = theta.dim(1);
  require(length(dims) == rank + 2 && theta.dim(2) == rank + 1, "{} does not fit the size {}", theta.type(), dims);
  const auto column = [&](int64_t index) {
    return theta.at(2, index).reshape(join({theta.dim(0)}, Dims(rank, 1), {rank}));
  };
  Array grid = column(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size = dims[axis + 2];
    const Array steps = theta.iota(size, DType::F64, rank + 1 - axis);
    const Array x =
        c.flag("align_corners") ? steps * 2 / std::max<int64_t>(size - 1, 1) - 1 : (steps * 2 + 1) / size - 1;
    grid = grid + x.to(theta.dtype()) * column(rank - 1 - axis);
  }
  return grid;
}

/// Its points are [region, row, column, sample in the row, sample in the column].
Array roi_align(Context& c) {
  const Array image = c[0].with_rank(4).move(1, -1);
  const bool centred =
      c.opset() >= 16 && c.choice("coordinate_transformation_mode", "half_pixel output_half_pixel") == "half_pixel";
  const Array corners = c[1].reshape({c[2].size(), 1, 1, 1, 1, 4}) * c.real("spatial_scale", 1) - (centred ? 0.5 : 0);
  std::vector<Taps> axes;
  Array used = c.scalar(DType::Bool, 1);
  Array count = image.scalar(1);
  for (int64_t axis = 0; axis < 2; ++axis) {
    const int64_t bins = c.positive(axis == 0 ? "output_height" : "output_width", 1);
    const int64_t size = image.dim(axis + 1);
    const Array start = corners.at(-1, 1 - axis);
    const Array extent = corners.at(-1, 3 - axis) - start;
    const Array bin = (centred ? extent : maximum(extent, 1)) / bins;
    const int64_t ratio = c.integer("sampling_ratio", 0);
    const Array samples = ratio > 0 ? bin.scalar(static_cast<double>(ratio)) : relu(bin.apply(Op::Ceil));
    const Array steps =
        bin.iota(c.known_integer(maximum(samples.fold_all(Op::Max), 1).to(DType::I64)), bin.dtype(), 2 - axis);
    const Array x = start + bin.iota(bins, bin.dtype(), 4 - axis) * bin + (steps + 0.5) * bin / maximum(samples, 1);
    axes.push_back(taps_around(select((x < -1) | (x > size), -2, clamp(x, 0, size - 1)), false));
    used = used & (steps < samples);
    count = count * samples;
  }
  const bool greatest = c.choice("mode", "avg max") == "max";
  const Op combiner = greatest ? Op::Max : Op::Add;
  const Array which = checked_positions(c, c[2], image.dim(0)).reshape({c[2].size(), 1, 1, 1, 1});
  const Array y = select(used.unsqueeze(-1), sample(image, which, axes, combiner), greatest ? -INFINITY : 0)
                      .reduce(combiner, {3, 4});
  count = count.unsqueeze(-1);
  return select(count > 0, greatest ? y : y / count, 0).merge(3, 3).move(-1, 1);
}

/// Its points are [region, row, column, pixel of the image].
Array max_roi_pool(Context& c) {
  const Array x = c[0].with_rank(4);
  const Dims bins = c.sizes("pooled_shape", 2, 1);
  const Array regions = c[1].reshape({c[1].dim(0), 1, 1, 1, 5});
  const Array corners = (regions * c.real("spatial_scale", 1)).apply(Op::RoundAway);
  Array y = x.take(0, checked_positions(c, c[1].at(1, 0).to(DType::I64), x.dim(0)));
  // Each turn pools the last axis, and puts its bins before the other spatial one.
  for (const int64_t axis : {1, 0}) {
    const Array start = corners.slice(-1, 2 - axis, 3 - axis);
    const Array bin = maximum(corners.slice(-1, 4 - axis, 5 - axis) - start + 1, 1) / bins[axis];
    const Array number = x.iota(bins[axis], x.dtype(), 3);
    const Array pixel = x.iota(y.dim(-1), x.dtype()) - start;
    const Array covered = (pixel >= floor(number * bin)) & (pixel < ((number + 1) * bin).apply(Op::Ceil));
    y = select(covered, y.unsqueeze(2), -INFINITY).fold(Op::Max, {-1});
  }
  return select(eq(y, -INFINITY), 0, y);
}

/// Its points are [example, offset group, tap, position].
Array deform_conv(Context& c) {
  const Array x = c[0];
  const Array weights = c[1].with_rank(x.rank());
  const Dims kernel = weights.dims_from(2);
  const int64_t rank = length(kernel);
  const Dims positions = c[2].with_rank(x.rank()).dims_from(2);
  const Dims points = {x.dim(0), c.positive("offset_group", 1), product(kernel), product(positions)};
  const Array offsets = c[2].reshape({points[0], points[1], points[2], rank, points[3]});
  const auto coordinate = [&](const Dims& dims, int64_t axis) {
    return x.iota(dims[axis], x.dtype(), rank - axis).expand(dims).flatten();
  };
  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Array regular =
        coordinate(kernel, axis).unsqueeze(1) * c.sizes("dilations", rank, 1)[axis] +
        (coordinate(positions, axis) * c.sizes("strides", rank, 1)[axis] - c.sizes("pads", 2 * rank, 0)[axis]);
    axes.push_back(taps_around(regular + offsets.at(3, axis), false));
  }
  const Array images = x.split(1, {points[1], -1}).merge(0).move(1, -1);
  Array patches = sample(images, x.iota(images.dim(0)).reshape({points[0], points[1], 1, 1}), axes);
  if (c.optional(4)) patches = patches * c[4].reshape(points).unsqueeze(-1);
  const int64_t groups = c.positive("group", 1);
  patches = patches.move(-1, 2).merge(1, 3).split(1, {groups, -1});
  const Array y = matmul(weights.merge(1, rank + 1).split(0, {groups, -1}), patches).merge(1).split(2, positions);
  return c.optional(3) ? y + c[3].along(y, 1) : y;
}

constexpr Operator kOperators[] = {
    {"AffineGrid", "align_corners", affine_grid, kWide},
    {"DeformConv", "dilations group kernel_shape offset_group pads strides", deform_conv, kWide},
    {"GridSample", "align_corners mode padding_mode", grid_sample, kWide},
    {"MaxRoiPool", "pooled_shape spatial_scale", max_roi_pool, kWide},
    {"Resize",
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     resize, kWide},
    {"RoiAlign", "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     roi_align, kWide},
    {"Upsample", "mode scales", resize, kWide},
};

}  // namespace

Operators sampling_operators() { return kOperators; }

}  // namespace hotforge::onnx
