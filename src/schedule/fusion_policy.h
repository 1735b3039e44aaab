#pragma once

#include <functional>

#include "ir/graph.h"

namespace hotforge::schedule {

struct FusionPolicy {
  enum class Strategy : uint8_t {
    None,
    Conservative,  ///< Computes nothing twice, and forms no groups.
    Default,
    Aggressive,  ///< Recomputes more.
  };
  Strategy strategy = Strategy::Default;
  /// Marks the nodes of a graph or region that may share a kernel with none of their users.
  std::function<std::vector<bool>(const ir::Graph&)> refused;
  /// The order of a sum follows from the summed axes, even where the others would suit another order better.
  bool fixes_sums = false;
  /// A routine may fill the margins of a pad, so that its kernel has only the operand's loops.
  bool fills_margins = false;

  bool fuses() const { return strategy != Strategy::None; }
};

}  // namespace hotforge::schedule
