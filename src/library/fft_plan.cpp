#include "library/fft_plan.h"

#include "kernel/math.h"

namespace hotforge::library {
namespace {

/// Returns what is left after taking out every factor up to `largest`.
int64_t factorise(int64_t n, int largest, std::vector<int>& radices) {
  radices.clear();
  for (; n % 4 == 0; n /= 4) radices.push_back(4);
  for (int radix = 2; radix <= largest; ++radix) {
    for (; n % radix == 0; n /= radix) radices.push_back(radix);
  }
  return n;
}

}  // namespace

Pair<double> unit_root(int64_t k, int64_t n) {
  using Double = kernel::Direct<double>;
  namespace math = kernel::math;
  // Reducing in integers keeps the angle accurate, and the quarter turns exact.
  const int64_t quarters = (8 * k + n) / (2 * n);
  const double rest = static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  const math::Angle<Double> angle{{static_cast<uint64_t>(quarters)},
                                  math::wide_product(Double{rest}, Double{math::Tables<double>::kHalfPi[0]})};
  return {math::trigonometric<ir::Op::Cos>(angle).value, -math::trigonometric<ir::Op::Sin>(angle).value};
}

template <class T>
int64_t FftPlan<T>::size_for(int64_t length) {
  std::vector<int> radices;
  if (factorise(length, kLargestRadix, radices) == 1) return length;
  int64_t size = 2 * length - 1;
  while (factorise(size, 5, radices) > 1) ++size;
  return size;
}

template <class T>
FftPlan<T>::FftPlan(int64_t length, bool has_own_stages) : length_(length), size_(size_for(length)) {
  factorise(size_, kLargestRadix, radices_);
  if (size_ != length) {
    std::vector<Pair<double>> filter(2 * size_);
    for (int64_t i = 0; i < length; ++i) {
      const Pair<double> chirp = unit_root(
          static_cast<int64_t>(static_cast<__int128>(i) * i % (2 * static_cast<__int128>(length))), 2 * length);
      chirp_.push_back(chirp.as<T>());
      filter[i] = filter[(size_ - i) % size_] = chirp.conjugate().scaled(1 / static_cast<double>(size_));
    }
    const Pair<double>* spectrum = FftPlan<double>(size_).run(filter.data(), filter.data() + size_);
    for (int64_t i = 0; i < size_; ++i) filter_.push_back(spectrum[i].as<T>());
  }
  if (!has_own_stages) return;
  roots_.resize(size_);
  for (int64_t i = 0; i < size_; ++i)
    roots_[i] = 2 * i <= size_ ? unit_root(i, size_).template as<T>() : roots_[size_ - i].conjugate();
}

template class FftPlan<double>;
template class FftPlan<float>;

}  // namespace hotforge::library
