#pragma once

#include "schedule/elements.h"

namespace hotforge::schedule {

struct LoweredNest {
  kernel::Kernel kernel;
  std::vector<BufferSource> sources;  ///< For each buffer.
  Dims parts;                         ///< For each buffer; see kernel::Access::parts.
  int64_t grain = 1;
};

/// `find_parts` asks for the analysis that tile groups need.
LoweredNest lower_nest(const ir::Graph& graph, const Fusion& fusion, const Nest& nest, bool find_parts);
LoweredNest lower_nest_for_gpu(const ir::Graph& graph, const Fusion& fusion, const Nest& nest, bool find_parts);

}  // namespace hotforge::schedule
