#pragma once

#include <list>
#include <unordered_map>

#include "onnx/segment_weights.h"
#include "onnx/values.h"
#include "runtime/executable.h"

namespace hotforge::onnx {

struct Model;
struct SessionLoop;

/// A run is a chain of stages. Each but the last computes a value that decides a shape, or runs a loop whose results
/// have shapes of their own, and that chooses the next one. Most models have only the last. Values are numbered as in
/// the imported graph.
struct Stage {
  /// Null if there is nothing to compute.
  std::shared_ptr<const runtime::Executable> code;
  ir::Values arguments;
  ir::Values results;
  /// Gives the code's further arguments, if segments share it.
  std::shared_ptr<const WeightRecipe> recipe;
  /// It stands for an import that threw NeedsWeights.
  bool needs_weights = false;
  ir::Value question = ir::kNoValue;
  int64_t answer_bytes = 0;
  std::shared_ptr<const SessionLoop> loop;
  ir::Value first_loop_result = ir::kNoValue;
  // Of the last stage, as in `Imported`.
  Dims forms;
  std::vector<ir::Type> types;
  std::vector<Handover> handovers;
  std::vector<std::string> checks;

  bool is_last() const { return question == ir::kNoValue && !loop; }
};
using StagePointer = std::shared_ptr<const Stage>;

/// The stages that a session used most recently. Any number of threads may use it at once.
class StageCache {
 public:
  /// Null if there is none.
  StagePointer find(Digest key);
  /// Returns the stage to use, which is another thread's if that was first.
  StagePointer insert(Digest key, Stage stage);
  /// Keeps the stages of one run, and as many others as fit in a fixed number of bytes beside those and the model.
  void trim(const Model& model, std::span<const StagePointer> run);

 private:
  using Entries = std::list<std::pair<Digest, StagePointer>>;

  int64_t added_bytes_ = 0;  ///< At most this many, since the last trim.
  Entries entries_;          ///< The most recent first.
  std::unordered_map<Digest, Entries::iterator, DigestHash> index_;
};

}  // namespace hotforge::onnx
