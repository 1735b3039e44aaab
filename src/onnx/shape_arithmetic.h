#pragma once

#include <optional>
#include <unordered_map>

#include "ir/graph.h"

namespace hotforge::onnx {

/// Evaluates the short lists of integers that exporters compute shapes with. A model may have thousands, and planning
/// a program for each would take most of its import.
class ShapeArithmetic {
 public:
  /// Null unless the value is such a list, and made from constants by the usual ops. Calls must pass the same graph.
  std::shared_ptr<const ir::Literal> evaluate(const ir::Graph& graph, ir::Value value);

 private:
  const Dims* find(const ir::Graph& graph, ir::Value value, int depth);
  std::optional<Dims> compute(const ir::Graph& graph, const ir::Node& node, int depth);

  std::unordered_map<ir::Value, std::optional<Dims>> known_;
};

}  // namespace hotforge::onnx
