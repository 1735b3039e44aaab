#pragma once

#include "api/onnx_model.h"

namespace hotforge::api {

struct ExecutableData {
  Signature signature;
  std::shared_ptr<const runtime::Executable> executable;
  /// Instead, for an ONNX model, whose signature has only names.
  std::shared_ptr<const onnx::Session> session;
};

struct ModuleData {
  Graph source;
  CompileOptions options;
  /// Planned, with no native code.
  std::shared_ptr<const runtime::Executable> lowered;
};

/// Inputs belong to the caller, whatever the program says.
inline ir::Program undonated(const Graph& graph) { return {static_data(graph).program.name, body_of(graph)}; }

passes::Level to_level(int level);
runtime::Options to_runtime(const CompileOptions& options);
/// With what the graph brings: its prepared weights, and the choices of a GpuOptimizationPass.
runtime::Options options_for(const Graph& graph, runtime::Options options);

}  // namespace hotforge::api
