#pragma once

#include "kernel/routine.h"
#include "onnx/array.h"

namespace hotforge::onnx {

/// Those of a routine's operands, and then of its results.
using Types = std::vector<ir::Type>;

/// How a routine's work can be shared among threads.
struct HostWork {
  int64_t pieces = 1;
  double instructions = 0;  ///< Roughly, in all.
};

struct HostCall {
  const Types& types;
  void* const* buffers;
  /// The pieces to do.
  int64_t begin;
  int64_t end;
  const kernel::CallContext& context;

  template <class T>
  T* data(int index) const {
    return static_cast<T*>(buffers[index]);
  }
};

/// Precompiled code for an op whose control flow follows its data, which array ops would spell out at great cost. A
/// graph holds it as a custom call. Any program may name it, so it must be safe on any operands that `check` passes.
class HostRoutine {
 public:
  /// Throws if the types do not fit.
  using Check = HostWork (*)(const Types&);
  using Run = void (*)(const HostCall&);

  /// Registers it, for the life of the process.
  HostRoutine(std::string_view name, Check check, Run run) noexcept;

  Arrays operator()(const Arrays& operands, Types results) const;

 private:
  std::shared_ptr<const ir::CallTarget> target_;
};

}  // namespace hotforge::onnx
