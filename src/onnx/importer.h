#pragma once

#include "onnx/model.h"
#include "onnx/values.h"
#include "passes/pass.h"
#include "support/function_ref.h"

namespace hotforge::onnx {

using LiteralPointer = std::shared_ptr<const ir::Literal>;
/// Those of the call of the enclosing function.
using CallerAttributes = std::unordered_map<std::string_view, const Attribute*>;

struct Segment;

/// What is imported: the model's graph, the body of a loop with its surroundings, or a segment.
struct Subject {
  const Graph* graph = nullptr;
  std::optional<CallerAttributes> attributes;  ///< Absent outside any function.
  /// The outer names whose values are constant, each with a graph that computes it.
  std::vector<std::pair<std::string_view, ir::Graph>> constants;
  Digest key;  ///< Tells the subjects of one model apart.
  /// In place of `graph`. Its inputs go by their order, and all its outputs are wanted.
  const Segment* segment = nullptr;
  bool has_stand_ins = false;
};

Digest digest(const Subject& subject);

/// A Loop whose shapes change from trip to trip. The session runs its body as it runs a model.
struct SessionLoop {
  Subject subject;
  std::string place;
  /// The limit, the condition, the carries, and then the values of `captures`.
  ir::Values operands;
  std::vector<ir::Type> types;
  std::vector<std::string_view> captures;
};

/// Tells an import what only a run can know.
class Oracle {
 public:
  /// Lists the values that the rest of the model may read.
  using Live = FunctionRef<ir::Values()>;

  virtual ~Oracle() = default;
  /// The contents of a value that decides a shape and depends on the inputs.
  virtual LiteralPointer answer(const ir::Graph& graph, ir::Value question, Live live) = 0;
  virtual bool runs_loops() const { return false; }
  /// Gives the types of the body's stacked outputs, whose values will be numbered from `first_result` on.
  virtual std::vector<ir::Type> repeat(const ir::Graph&, const std::shared_ptr<const SessionLoop>&,
                                       ir::Value /*first_result*/, Live) {
    bug("this oracle runs no loops");
  }
};

// The form of an output is one of these, or the length of a sequence.
constexpr int64_t kTensor = -1;
constexpr int64_t kNothing = -2;

/// A graph for one set of input types and one sequence of the oracle's answers. Equal answers give equal numbering.
struct Imported {
  /// Takes the inputs' tensors, and then two u32 that seed the random ops: one for the session, and the number of the
  /// run. Gives the outputs' tensors, except those whose contents are known, and then a boolean for each check.
  ir::Graph graph;
  Dims forms;
  /// For each of the outputs' tensors.
  std::vector<ir::Type> types;
  std::vector<Handover> handovers;
  /// What is wrong if that boolean is false.
  std::vector<std::string> checks;
};

/// `wanted` has positions of outputs.
Imported import_graph(const Subject& subject, std::span<const Input> inputs, const Dims& wanted,
                      const passes::Evaluator& evaluator, Oracle& oracle);

}  // namespace hotforge::onnx
