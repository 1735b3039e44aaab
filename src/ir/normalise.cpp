#include "ir/normalise.h"

#include <numeric>

namespace hotforge::ir {

bool is_normal(DType dtype, std::span<const uint8_t> bytes) {
  const int bits = info(dtype).bits;
  return bits >= 8 || std::reduce(bytes.begin(), bytes.end(), uint8_t{0}, std::bit_or<uint8_t>()) >> bits == 0;
}

void normalise(DType dtype, std::span<uint8_t> bytes) {
  const int bits = info(dtype).bits;
  if (bits >= 8) return;
  const auto mask = static_cast<uint8_t>((1 << bits) - 1);
  for (uint8_t& byte : bytes) byte = dtype == DType::Bool ? static_cast<uint8_t>(byte != 0) : byte & mask;
}

const void* normalised(const Type& type, const void* data, std::vector<Allocation>& copies) {
  const std::span bytes(static_cast<const uint8_t*>(data), type.bytes());
  if (is_normal(type.dtype, bytes)) return data;
  auto* copy = copies.emplace_back(type.bytes()).as<uint8_t>();
  std::ranges::copy(bytes, copy);
  normalise(type.dtype, {copy, bytes.size()});
  return copy;
}

}  // namespace hotforge::ir
