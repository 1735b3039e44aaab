#pragma once

#include <filesystem>
#include <span>

#include "onnx/port.h"
#include "onnx/values.h"
#include "runtime/executable.h"

namespace hotforge::onnx {

struct Model;
struct SessionState;

/// A loaded model. It compiles for each set of input shapes, and for each value that decides a shape, and keeps the
/// most recent of these. They all share the weights. Any number of threads may use it at once.
class Session {
 public:
  /// A session that only runs keeps its large matrices in the one form that this CPU multiplies by. Such a session must
  /// not be asked for a `program`, nor for other options.
  enum class Use : uint8_t { Any, OnlyRuns };

  /// Throws if the model is malformed, or lists all that is unsupported in it.
  static std::unique_ptr<Session> from_file(const std::filesystem::path& path, const runtime::Options& options,
                                            Use use = Use::Any);
  /// Such a model has no folder, so it cannot have external weights.
  static std::unique_ptr<Session> from_bytes(std::string_view bytes, const runtime::Options& options,
                                             Use use = Use::Any);
  Session(std::shared_ptr<const Model> model, runtime::Options options);
  ~Session();
  /// Shares the model, but not what was compiled.
  std::unique_ptr<Session> with_options(runtime::Options options) const;

  const Model& model() const;
  /// Those that a run needs.
  const std::vector<Port>& inputs() const;
  /// Those that have a default in the model.
  const std::vector<Port>& optional_inputs() const;
  const std::vector<Port>& outputs() const;
  /// Those beside the model that its weights were read from.
  const std::vector<std::filesystem::path>& weight_files() const;

  /// Takes the inputs in any order, and gives every output.
  std::vector<Output> run(std::span<const Input> inputs) const;
  /// Computes only the outputs at these positions.
  std::vector<Output> run(std::span<const Input> inputs, const Dims& wanted) const;

  /// The model as one graph, whose parameters are `inputs`, in that order. It needs the data of an input only if that
  /// decides a shape, and then holds only for the same data. It clamps indices where `run` reports them.
  ir::Program program(std::span<const Input> inputs) const;
  /// Compiling `program` with these adds the inference passes, and shares the prepared weights with this session.
  const runtime::Options& options() const;

 private:
  std::unique_ptr<SessionState> state_;
};

}  // namespace hotforge::onnx
