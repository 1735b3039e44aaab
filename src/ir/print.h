#pragma once

#include <string>

#include "ir/graph.h"

namespace hotforge::ir {

struct PrintOptions {
  bool locations = false;
  /// For another compiler, after `make_portable`: CHLO's ops under their own names, and products at full precision.
  bool portable = false;
};

/// hotforge's own ops that CHLO has too.
constexpr bool is_chlo(Op op) {
  return op == Op::Erf || op == Op::Erfc || op == Op::ErfInv || op == Op::Lgamma || op == Op::Digamma ||
         op == Op::Asin || op == Op::Acos || op == Op::Atan || op == Op::TopK;
}

/// StableHLO text in MLIR's generic syntax, which any StableHLO parser reads. hotforge's own ops print as custom calls.
std::string print(const Program& program, const PrintOptions& options = {});
std::string print(const Graph& graph);

}  // namespace hotforge::ir
