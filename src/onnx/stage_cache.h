#pragma once

#include <list>
#include <unordered_map>

#include "runtime/executable.h"

namespace hotforge::onnx {

struct Model;

/// A run is a chain of stages. Each but the last computes a value that decides a shape, and that chooses the next one.
/// Most models have only the last. Values are numbered as in the imported graph.
struct Stage {
  std::unique_ptr<const runtime::Executable> executable;  ///< Null if there are no results.
  ir::Values arguments;
  ir::Values results;
  std::vector<ir::Type> result_types;
  ir::Value question = ir::kNoValue;
  int64_t answer_bytes = 0;
  std::vector<std::string> checks;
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

  Entries entries_;  ///< The most recent first.
  std::unordered_map<Digest, Entries::iterator, DigestHash> index_;
};

}  // namespace hotforge::onnx
