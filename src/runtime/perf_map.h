#pragma once

#include <cstdint>
#include <string_view>

/// Tells Linux's `perf` the names of generated functions.
namespace hotforge::runtime {

/// True if HOTFORGE_PERF_MAP is 1, or if `perf` started this process and it is not 0.
bool perf_map_wanted();
void add_to_perf_map(const void* code, int64_t bytes, std::string_view name);

}  // namespace hotforge::runtime
