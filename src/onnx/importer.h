#pragma once

#include <span>

#include "onnx/model.h"
#include "passes/pass.h"
#include "support/function_ref.h"

namespace hotforge::onnx {

using LiteralPointer = std::shared_ptr<const ir::Literal>;

/// Gives the contents of a value that decides a shape and depends on the inputs. `live` lists the values that the rest
/// of the model may read.
using Oracle = FunctionRef<LiteralPointer(const ir::Graph&, ir::Value, FunctionRef<ir::Values()> live)>;

/// A model for one set of input types and one sequence of the oracle's answers. Equal answers give equal numbering.
struct Imported {
  /// Takes the inputs, and then two u32 that seed the random ops: one for the session, and the number of the run.
  /// Gives the outputs, and then a boolean for each check.
  ir::Graph graph;
  /// What is wrong if that boolean is false.
  std::vector<std::string> checks;
};

Imported import_model(const Model& model, std::span<const std::string_view> names, std::vector<ir::Type> types,
                      const passes::Evaluator& evaluator, Oracle oracle);

}  // namespace hotforge::onnx
