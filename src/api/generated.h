#pragma once

#include "api/compiled.h"
#include "runtime/relinker.h"

namespace hotforge::api {

/// A CompiledKernel as it was generated, to tell what the user has changed.
struct GeneratedKernel {
  runtime::Launchable where;
  std::string code;
  LaunchGeometry launch;
  std::vector<runtime::Port> inputs;
  std::vector<runtime::Port> outputs;
  std::vector<int> inner;
};

struct GeneratedProgram {
  Signature signature;
  std::shared_ptr<const runtime::Executable> executable;
  std::vector<GeneratedKernel> kernels;  ///< By id.
  std::vector<int> outermost;
};

}  // namespace hotforge::api
