#pragma once

#include <unordered_map>

#include "ir/builder.h"
#include "runtime/executable.h"
#include "support/function_ref.h"

namespace hotforge::onnx {

using ExecutablePointer = std::shared_ptr<const runtime::Executable>;

/// Whether a product by this matrix should read it packed.
bool is_worth_packing(const ir::Type& matrix, int64_t depth_axis);
ir::Value add_pack(ir::Builder& b, ir::Value matrix, int64_t depth_axis, Isa isa);

/// The parts that a session's stages hold, by their digests. It keeps none alive. Threads may share it.
class PartCache {
 public:
  /// Null if there is none.
  ExecutablePointer find(Digest key);
  void insert(Digest key, const ExecutablePointer& part);

 private:
  std::unordered_map<Digest, std::weak_ptr<const runtime::Executable>, DigestHash> entries_;
  size_t sweep_at_ = 0;
};

/// The code of a stage: one executable, or one for each part of a model whose layers repeat.
class CompiledStage {
 public:
  /// Does nothing.
  CompiledStage() = default;
  CompiledStage(ir::Graph graph, const runtime::Options& options, PartCache& cache);

  void run(std::span<const runtime::Argument> arguments, std::span<Allocation> results) const;
  void for_each_executable(FunctionRef<void(const runtime::Executable&)> visit) const;
  /// Those that are passed to the parts.
  const std::vector<std::shared_ptr<const ir::Literal>>& constants() const { return constants_; }
  /// Roughly the memory beside the executables and the constants.
  int64_t own_bytes() const;
  /// The same, with those that no other stage had.
  int64_t new_bytes() const { return own_bytes() + unshared_bytes_; }

 private:
  /// Reads and writes slots. They hold the stage's arguments, and then constants and what the parts compute.
  struct Part {
    ExecutablePointer code;
    ir::Values arguments;
    ir::Value first_result = 0;
    int32_t result_count = 0;
    ir::Values last_uses;
  };
  friend class Cutter;

  ExecutablePointer whole_;
  std::vector<Part> parts_;
  std::vector<std::shared_ptr<const ir::Literal>> constants_;
  ir::Values constant_slots_;
  ir::Values results_;
  int32_t slot_count_ = 0;
  int64_t unshared_bytes_ = 0;
};

}  // namespace hotforge::onnx
