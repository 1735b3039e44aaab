#pragma once

#include <span>

#include "ir/type.h"
#include "support/memory.h"

/// Kernels rely on a boolean being 0 or 1, and on the unused bits of a narrower type being 0. Other programs promise
/// neither: NumPy takes any byte but 0 as true. So all data from outside passes through here.
namespace hotforge::ir {

/// For a type of a byte or more this is true, and reads nothing.
bool is_normal(DType dtype, std::span<const uint8_t> bytes);
void normalise(DType dtype, std::span<uint8_t> bytes);
/// For data that may not be written: `data` itself, or a normalised copy that is added to `copies`.
const void* normalised(const Type& type, const void* data, std::vector<Allocation>& copies);

}  // namespace hotforge::ir
