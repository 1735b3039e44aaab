#pragma once

#include "onnx/importer.h"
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
  PartCache parts;
};

/// Runs the chain of stages for these inputs, and compiles those that the session lacks.
std::vector<Output> run_graph(SessionState& session, const Subject& subject, std::span<const Input> inputs,
                              const Dims& wanted);

/// `data` is that of the loop's operands. Gives the condition, the carries and the stacked rows.
std::vector<Output> run_loop(SessionState& session, const SessionLoop& loop, std::span<const void* const> data);

}  // namespace hotforge::onnx
