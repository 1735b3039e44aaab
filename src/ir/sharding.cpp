#include "ir/sharding.h"

namespace hotforge::ir {

Digits digits_of(int64_t stride, int64_t size) {
  Digits digits;
  for (int32_t prime = 2; size > 1; ++prime) {
    while (size % prime == 0) {
      size /= prime;
      digits.push_back({static_cast<int32_t>(stride * size), prime});
    }
  }
  return digits;
}

int64_t pieces(const Digits& digits) {
  int64_t count = 1;
  for (const Digit digit : digits) count *= digit.size;
  return count;
}

int64_t piece_of(const Digits& digits, int64_t device) {
  int64_t piece = 0;
  for (const Digit digit : digits) piece = piece * digit.size + device / digit.stride % digit.size;
  return piece;
}

int64_t holder_of(const Digits& digits, int64_t piece, int64_t device) {
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    device += (piece % digit->size - device / digit->stride % digit->size) * digit->stride;
    piece /= digit->size;
  }
  return device;
}

bool overlaps(const Digits& digits, Digit digit) {
  return std::ranges::any_of(digits, [&](Digit other) {
    return other.stride % (digit.stride * digit.size) != 0 && digit.stride % (other.stride * other.size) != 0;
  });
}

int64_t common_prefix(const Digits& a, const Digits& b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

bool Sharding::uses(Digit digit) const {
  return overlaps(unreduced, digit) ||
         std::ranges::any_of(axes, [&](const Digits& digits) { return overlaps(digits, digit); });
}

Type Sharding::shard_of(Type whole) const {
  for (size_t axis = 0; axis < axes.size(); ++axis) whole.dims[axis] /= pieces(axes[axis]);
  return whole;
}

}  // namespace hotforge::ir
