#pragma once

#include "onnx/importer.h"
#include "onnx/row_buckets.h"
#include "onnx/segments.h"
#include "onnx/stage_cache.h"

namespace hotforge::onnx {

using Seed = std::array<uint32_t, 2>;

/// What the runs of a session share.
struct SessionState {
  std::shared_ptr<const Model> model;
  runtime::Options options;
  uint32_t entropy = 0;
  std::atomic<uint32_t> calls{0};
  StageCache stages;
  std::unique_ptr<RowBuckets> buckets;  ///< Null for most models.
  bool may_be_cut = false;
  const Node* chooser = nullptr;  ///< The model's switch.
  /// The most recent first. Null stands for a model that stays whole.
  std::vector<std::pair<Digest, std::shared_ptr<const Segments>>> cuts;
};

/// The stages that one run has used. If it has compiled any, the session then drops what no longer fits.
class RunRecord {
 public:
  explicit RunRecord(SessionState& session) : session_(session) {}
  ~RunRecord();
  RunRecord(const RunRecord&) = delete;
  RunRecord& operator=(const RunRecord&) = delete;

  SmallVector<StagePointer, 2> stages;
  bool has_compiled = false;
  /// Called when a segment's first stage is missing. It may add it.
  std::function<void()> on_new_size;

 private:
  SessionState& session_;
};

/// Of the first stage for these inputs.
Digest first_key(const Subject& subject, std::span<const Input> inputs, const Dims& wanted);
/// Compiles all that is left of the graph, given the values that earlier stages have computed.
Stage last_stage(const SessionState& session, const Subject& subject, Imported imported,
                 FunctionRef<bool(ir::Value)> has_data);

/// Runs the chain of stages for these inputs, and compiles those that the session lacks.
std::vector<Output> run_graph(SessionState& session, const Subject& subject, std::span<const Input> inputs,
                              const Dims& wanted);

/// The same, as a part of a longer run. Gives nothing if the subject has stand-ins that will not do.
std::optional<std::vector<Output>> run_stages(SessionState& session, const Subject& subject,
                                              std::span<const Input> inputs, const Dims& wanted, RunRecord& record);

/// Null if the model runs whole. The inputs have to be in the model's order.
std::shared_ptr<const Segments> segments_for(SessionState& session, std::span<const Input> inputs, const Dims& wanted);
std::vector<Output> run_segments(SessionState& session, const Segments& segments, std::span<const Input> inputs);
/// Adds the stages that the segments from `first` on are about to need. `input_in` gives what is in an earlier slot.
void plan_ahead(SessionState& session, const Segments& segments, size_t first, FunctionRef<Input(int64_t)> input_in,
                RunRecord& record);

/// `data` is that of the loop's operands. Gives the condition, the carries and the stacked rows.
std::vector<Output> run_loop(SessionState& session, const SessionLoop& loop, std::span<const void* const> data);

}  // namespace hotforge::onnx
