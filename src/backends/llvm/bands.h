#pragma once

#include "kernel/kernel.h"

/// A sum down the columns of a large matrix takes a cache line or two from each of many rows, which no prefetcher
/// follows. It runs 1.5 times as fast on Zen 3 if it goes along a band of a few rows at a time.
namespace hotforge::native {

constexpr int64_t kBandRows = 8;
/// The totals of this many columns stay in the first-level cache.
constexpr int64_t kStripColumns = 2048;

/// The serial loop inside `vector`, if it is such a sum and may run in bands.
const kernel::Loop* loop_down_columns(const kernel::Kernel& kernel, const kernel::Loop& vector);

}  // namespace hotforge::native
