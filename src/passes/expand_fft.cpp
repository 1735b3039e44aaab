#include <bit>
#include <complex>
#include <numbers>

#include "passes/expand_for_gpu.h"

namespace hotforge::passes {
namespace {

/// A length with a larger prime factor is done as a convolution.
constexpr int64_t kLargestRadix = 61;

/// Complex numbers of shape [outer, length, inner].
struct Signal {
  Expr re;
  Expr im;

  template <class Change>
  Signal each(Change change) const {
    const Expr first = re.wrap(change(re));
    return {first, re.wrap(change(im))};
  }
  Signal operator*(const Signal& other) const { return {re * other.re - im * other.im, re * other.im + im * other.re}; }
  /// The inverse transform is the forward one with the parts exchanged before and after.
  Signal exchanged() const { return {im, re}; }
};

int64_t radix_of(int64_t length) {
  if (length % 4 == 0) return 4;
  int64_t radix = 2;
  while (length % radix != 0 && radix <= kLargestRadix) ++radix;
  return radix;
}

bool has_small_factors(int64_t length) {
  while (length > 1 && radix_of(length) <= kLargestRadix) length /= radix_of(length);
  return length == 1;
}

class Transformer {
 public:
  Transformer(Builder& b, DType dtype) : b_(b), dtype_(dtype) {}

  Signal forward(const Signal& x) { return has_small_factors(x.re.type().dims[1]) ? in_stages(x) : by_chirp(x); }

  Signal inverse(const Signal& x) {
    const double scale = 1 / static_cast<double>(x.re.type().dims[1]);
    return forward(x.exchanged()).exchanged().each([&](Expr part) { return part * scale; });
  }

 private:
  /// exp(-2 pi i step(k) / period), for k below `count`.
  template <class Step>
  Signal roots(int64_t count, int64_t period, Step step) {
    const int64_t size = ir::byte_size(dtype_);
    std::vector<std::byte> parts(2 * count * size);
    for (int64_t k = 0; k < count; ++k) {
      // Whole quarter turns are taken out first, so that they are exact.
      const int64_t quarters = (8 * step(k) / period + 1) / 2;
      std::complex<double> root =
          std::polar(1.0, std::numbers::pi / 2 * static_cast<double>(quarters * period - 4 * step(k)) /
                              static_cast<double>(period));
      for (int64_t turn = 0; turn < quarters; ++turn) root = {root.imag(), -root.real()};
      const std::array bits = {ir::encode(dtype_, root.real()), ir::encode(dtype_, root.imag())};
      for (int part = 0; part < 2; ++part) std::memcpy(&parts[(part * count + k) * size], &bits[part], size);
    }
    const Type type{dtype_, {count}};
    const Expr re{&b_, b_.constant(type, parts.data())};
    return {re, re.wrap(b_.constant(type, &parts[count * size]))};
  }

  /// Before each stage, [outer, sequences, done, inner] holds the transforms of length `done` of the interleaved
  /// sequences. The stage joins them `radix` at a time, which leaves the result in order.
  Signal in_stages(Signal x) {
    const Dims dims = x.re.type().dims;
    const Signal table = roots(dims[1], dims[1], [](int64_t k) { return k; });
    for (int64_t done = 1; done < dims[1];) {
      const int64_t radix = radix_of(dims[1] / done);
      const int64_t left = dims[1] / done / radix;
      const Type pairs{dims[1] * radix > INT32_MAX ? DType::I64 : DType::I32, {radix, radix * done}};
      const Expr term{&b_, b_.iota(pairs, 0)};
      const Expr power =
          (term * term.wrap(b_.iota(pairs, 1))).apply(Op::Rem, term.like(static_cast<double>(radix * done))) * left;
      const Dims terms = {dims[0], radix, left, radix, done, dims[2]};
      const Signal twiddles = table.each([&](Expr part) {
        const Value picked = b_.add(Op::Gather, {part, power}, {{}, {0}, {}, {}, {0}, {2}, {1}});
        return b_.broadcast(b_.reshape(picked, {radix, radix, done}), terms, {1, 3, 4});
      });
      x = x.each([&](Expr part) {
        return b_.broadcast(b_.reshape(part, {dims[0], radix, left, done, dims[2]}), terms, {0, 1, 2, 4, 5});
      });
      x = (x * twiddles).each([&](Expr part) { return b_.reshape(b_.fold(Op::Add, part, {1}), dims); });
      done *= radix;
    }
    return x;
  }

  /// Bluestein's identity, 2jk = j^2 + k^2 - (k - j)^2, makes the transform a convolution of any greater length.
  Signal by_chirp(const Signal& x) {
    const int64_t length = x.re.type().dims[1];
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
    const Signal chirp = roots(length, 2 * length, [&](int64_t k) {
      return static_cast<int64_t>(static_cast<__int128>(k) * k % (2 * length));
    });
    const auto along = [&](const Signal& line, const Signal& like) {
      return line.each([&](Expr part) { return b_.broadcast(part, like.re.type().dims, {1}); });
    };
    const Value zero = b_.splat({dtype_, {}}, 0);
    const Signal filter = Signal{chirp.re, -chirp.im}.each([&](Expr part) {
      const Value mirror = b_.reverse(b_.slice_axis(part, 0, 1, length), {0});
      return b_.reshape(b_.concatenate({b_.pad(part, zero, {0}, {padded - 2 * length + 1}), mirror}, 0),
                        {1, padded, 1});
    });
    const Signal spectrum = in_stages(
        (x * along(chirp, x)).each([&](Expr part) { return b_.pad(part, zero, {0, 0, 0}, {0, padded - length, 0}); }));
    const Signal response = in_stages(filter).each([&](Expr part) { return b_.reshape(part, {padded}); });
    return inverse(spectrum * along(response, spectrum)).each([&](Expr part) {
      return b_.slice_axis(part, 1, 0, length);
    }) * along(chirp, x);
  }

  Builder& b_;
  DType dtype_;
};

/// The whole spectrum of a real signal, from its first half.
Signal mirrored(Builder& b, const Signal& half, int64_t length) {
  const int64_t missing = length - half.re.type().dims[1];
  if (missing == 0) return half;
  const Signal rest = half.each([&](Expr part) { return b.reverse(b.slice_axis(part, 1, 1, missing + 1), {1}); });
  const Expr re = half.re.wrap(b.concatenate({half.re, rest.re}, 1));
  return {re, re.wrap(b.concatenate({half.im, -rest.im}, 1))};
}

}  // namespace

Value expand_fft(Builder& b, const Node& node) {
  const auto kind = static_cast<ir::FftType>(node.number(ir::fft::kType));
  const bool inverse = kind == ir::kInverseFft || kind == ir::kInverseRealFft;
  const Dims& lengths = node.list(ir::fft::kLength);
  const Expr input{&b, node.operands[0]};
  Signal x = kind == ir::kRealFft ? Signal{input, input.like(0)} : Signal{input.apply(Op::Real), input.apply(Op::Imag)};
  Transformer transformer(b, x.re.dtype());
  Dims dims = input.type().dims;
  const int64_t rank = length(dims);
  for (int64_t i = 0; i < length(lengths); ++i) {
    // The real transform is along the last axis: first on the way in, and last on the way out.
    const int64_t axis = inverse ? rank - length(lengths) + i : rank - 1 - i;
    const Dims lines = {product(sublist(dims, 0, axis)), dims[axis], product(sublist(dims, axis + 1, rank))};
    x = x.each([&](Expr part) { return b.reshape(part, lines); });
    if (kind == ir::kInverseRealFft && axis == rank - 1) x = mirrored(b, x, lengths.back());
    x = inverse ? transformer.inverse(x) : transformer.forward(x);
    dims[axis] = node.type.dims[axis];
    x = x.each([&](Expr part) { return b.reshape(b.slice_axis(part, 1, 0, dims[axis]), dims); });
  }
  return kind == ir::kInverseRealFft ? x.re.value : b.add(Op::Complex, {x.re, x.im});
}

}  // namespace hotforge::passes
