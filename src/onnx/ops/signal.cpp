// Fourier transforms and their windows. A last axis holds a real part, or a real and an imaginary one.

#include <cmath>
#include <numbers>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

Array to_complex(Array parts) {
  require(parts.dim(-1) == 1 || parts.dim(-1) == 2, "the last axis of {} should have size 1 or 2", parts.type());
  return binary(Op::Complex, parts.at(-1, 0), parts.dim(-1) == 2 ? parts.at(-1, 1) : parts.scalar(0));
}

/// Along the last axis but one, which is cut or padded to fit `size`.
Array fourier(Array parts, int64_t size, bool inverse, bool one_sided) {
  require(size > 0, "cannot transform {} elements", size);
  const bool real_input = parts.dim(-1) == 1 && !inverse;
  const bool real_output = inverse && one_sided;
  const ir::FftType kind = real_output  ? ir::kInverseRealFft
                           : inverse    ? ir::kInverseFft
                           : real_input ? ir::kRealFft
                                        : ir::kFft;
  parts = parts.pad_axis(-2, 0, (real_output ? size / 2 + 1 : size) - parts.dim(-2));
  const Array x = real_input ? parts.at(-1, 0) : to_complex(parts);
  const Array y = x.wrap(x.builder->add(Op::Fft, {x.value}, {{kind}, {size}}));
  if (real_output) return y.unsqueeze(-1);
  const Array both = stack({y.apply(Op::Real), y.apply(Op::Imag)}, -1);
  if (one_sided) return both.slice(-2, 0, size / 2 + 1);
  // The other half of a real signal's spectrum is the conjugate of this one.
  return real_input ? concatenate({both, both.slice(-2, 1, (size + 1) / 2).flip(-2) * both.numbers({1, -1})}, -2)
                    : both;
}

Array dft(Context& c) {
  const int64_t axis = c[0].axis(c.optional(2) ? c.known_integer(c[2]) : c.integer("axis", c.opset() < 20 ? 1 : -2));
  require(axis + 1 < c[0].rank(), "the last axis holds the parts of each number, and cannot be transformed");
  const bool from_half = c.flag("inverse") && c.flag("onesided");
  const int64_t size = c.optional(1) ? c.known_integer(c[1]) : from_half ? 2 * (c[0].dim(axis) - 1) : c[0].dim(axis);
  return fourier(c[0].move(axis, -2), size, c.flag("inverse"), c.flag("onesided")).move(-2, axis);
}

Array short_time_fourier(Context& c) {
  const Array signal = c[0].rank() == 2 ? c[0].unsqueeze(2) : c[0].with_rank(3);
  const int64_t size = c.optional(3) ? c.known_integer(c[3]) : c.optional(2) ? c[2].size() : signal.dim(1);
  require(size <= signal.dim(1), "a frame of {} samples is longer than the signal {}", size, signal.type());
  const Array windows = signal.windows({1, size, 1}, {1, c.known_integer(c[1]), 1}, {1, 1, 1});
  // In f32 a weak bin can cancel to exactly 0, and vocoders take its phase as atan(imaginary / real).
  Array frames = windows.merge(3, 3).move(2, 3).to(DType::F64);
  if (c.optional(2)) frames = frames * c[2].reshape({size, 1}).to(DType::F64);
  return fourier(frames, size, false, c.flag("onesided", true)).to(signal.dtype());
}

/// a - b cos(angle) + c cos(2 angle).
Array cosine_window(const Context& c, double a, double b, double second = 0) {
  const int64_t size = c.known_integer(c[0]);
  const auto period = static_cast<double>(c.flag("periodic", true) ? size : size - 1);
  const Array angle = c[0].iota(size, DType::F64) * (2 * std::numbers::pi / period);
  return (a - angle.apply(Op::Cos) * b + (angle * 2).apply(Op::Cos) * second)
      .to(c.dtype("output_datatype", DType::F32));
}

Array hamming_window(Context& c) {
  return c.opset() < 29 ? cosine_window(c, 25.0 / 46, 21.0 / 46)
                        : cosine_window(c, c.real("alpha", 0.54F), c.real("beta", 0.46F));
}

Array mel_weights(Context& c) {
  const int64_t bands = c.known_integer(c[0]);
  const int64_t size = c.known_integer(c[1]);
  const auto real = [&](int index) { return c[index].reshape({}).to(DType::F64); };
  const Array low = real(3);
  // Counted from the lowest frequency, which must not go through the mel scale and come back just below its bin.
  const Array mels = low.iota(bands + 2, DType::F64) * (log1p((real(4) - low) / (low + 700)) / (bands + 2));
  const Array edges = floor((low + expm1(mels) * (low + 700)) * (size + 1) / real(2));
  const auto edge = [&](int64_t offset) { return edges.slice(0, offset, offset + bands); };
  const Array bin = low.iota(size / 2 + 1, DType::F64, 2);
  const Array slope =
      select(bin < edge(1), (bin - edge(0)) / (edge(1) - edge(0)), (edge(2) - bin) / (edge(2) - edge(1)));
  return select(eq(bin, edge(1)), 1, select((bin > edge(0)) & (bin < edge(2)), slope, 0))
      .to(c.dtype("output_datatype", DType::F32));
}

constexpr Operator kOperators[] = {
    {"BlackmanWindow", "output_datatype periodic", [](Context& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
    {"DFT", "axis inverse onesided", dft, Precision::Wide},
    {"HammingWindow", "alpha beta output_datatype periodic", hamming_window},
    {"HannWindow", "output_datatype periodic", [](Context& c) { return cosine_window(c, 0.5, 0.5); }},
    {"MelWeightMatrix", "output_datatype", mel_weights},
    {"STFT", "onesided", short_time_fourier, Precision::Wide},
};

}  // namespace

Operators signal_operators() { return kOperators; }

}  // namespace hotforge::onnx
