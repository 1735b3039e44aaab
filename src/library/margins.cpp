#include <algorithm>

#include "library/library.h"

namespace hotforge::library {
namespace {

template <class T>
class MarginsRoutine : public kernel::Routine {
 public:
  explicit MarginsRoutine(const kernel::Margins& margins) : m_(margins) {
    for (size_t axis = m_.sizes.size(); axis-- > 0;) {
      strides_.insert(strides_.begin(), elements_);
      elements_ *= m_.low[axis] + m_.sizes[axis] + m_.high[axis];
      if (m_.low[axis] + m_.high[axis] > 0) padded_axes_ = std::max(padded_axes_, axis + 1);
    }
  }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    for (int64_t i = begin; i < end; ++i)
      fill(static_cast<T*>(buffers[1]) + i * elements_, 0, *static_cast<const T*>(buffers[0]));
  }

 private:
  void fill(T* to, size_t axis, T value) const {
    const int64_t stride = strides_[axis];
    to = std::fill_n(to, m_.low[axis] * stride, value);
    for (int64_t i = 0; axis + 1 < padded_axes_ && i < m_.sizes[axis]; ++i) fill(to + i * stride, axis + 1, value);
    std::fill_n(to + m_.sizes[axis] * stride, m_.high[axis] * stride, value);
  }

  kernel::Margins m_;
  Dims strides_;
  int64_t elements_ = 1;
  size_t padded_axes_ = 0;  ///< No later one has a margin.
};

}  // namespace

RoutinePointer make_routine(const kernel::Margins& margins, Isa) {
  if (margins.element_bytes == 1) return std::make_unique<MarginsRoutine<uint8_t>>(margins);
  if (margins.element_bytes == 2) return std::make_unique<MarginsRoutine<uint16_t>>(margins);
  if (margins.element_bytes == 4) return std::make_unique<MarginsRoutine<uint32_t>>(margins);
  return std::make_unique<MarginsRoutine<uint64_t>>(margins);
}

}  // namespace hotforge::library
