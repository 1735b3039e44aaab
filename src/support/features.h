#pragma once

#include <cstdint>

#include "support/cpu.h"

namespace hotforge {

/// Instructions for products of narrow types. Processors have them in any mix, whatever the width of their vectors.
enum class Feature : uint8_t { AvxVnni, Avx512Vnni, Avx512Bf16, AmxInt8, AmxBf16, ArmDot };

/// Whether this process can use it without going past `isa`. The first question about AMX asks Linux for the tiles.
bool has_feature(Feature feature, Isa isa);

}  // namespace hotforge
