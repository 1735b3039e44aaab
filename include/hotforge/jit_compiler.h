#pragma once

#include "hotforge/passes.h"

namespace hotforge {

namespace api {
struct ExecutableData;
struct CompilerState;
}  // namespace api

enum class Tier : uint8_t {
  Auto,         ///< Start in the interpreter, and compile what is hot in the background.
  Interpreter,  ///< Never compile.
  Native,       ///< Compile everything first.
};

enum class FusionStrategy : uint8_t {
  None,          ///< A kernel for each op.
  Conservative,  ///< Fuse only where nothing is computed twice, and run each kernel over its whole arrays.
  Default,
  Aggressive,  ///< Recompute more to keep more out of memory.
};

/// Asked about ops of the optimised graph that could share a kernel. False keeps them apart.
using FusionPredicate = std::function<bool(const Node& producer, const Node& consumer)>;

/// What is left unset comes from the HOTFORGE_ variables.
struct CompileOptions {
  std::optional<int> level{};  ///< 0 to 3. Fusion starts at 2.
  std::optional<Tier> tier{};
  std::optional<int> threads{};
  std::optional<Device> device{};
  FusionStrategy fusion = FusionStrategy::Default;
  FusionPredicate may_fuse{};
  std::optional<bool> check_nans{};  ///< Throw at the first op that makes a NaN.
  PassManager passes{};              ///< Run before the passes of the level.
};

struct Explanation {
  std::string text;
  std::string graphviz;
};

/// A compiled graph. Any number of threads may use it at once, and it may outlive its compiler.
class HOTFORGE_API Executable {
 public:
  /// Throws unless the inputs have the graph's types. The outputs own their memory.
  std::vector<Tensor> execute(const std::vector<Tensor>& inputs) const;
  NamedTensors execute_named(const NamedTensors& inputs) const;
  /// Runs it until its speed is steady, and describes each kernel.
  Explanation explain(const std::vector<Tensor>& inputs) const;

 private:
  friend struct api::Access;
  explicit Executable(std::shared_ptr<const api::ExecutableData> data) : data_(std::move(data)) {}
  std::shared_ptr<const api::ExecutableData> data_;
};

struct CacheStats {
  int64_t entries = 0;
  int64_t capacity = 0;
  int64_t bytes = 0;
  int64_t hits = 0;
  int64_t misses = 0;
};

/// Compiles graphs, and remembers the most recent by their structure. Any number of threads may use it at once.
class HOTFORGE_API JitCompiler {
 public:
  explicit JitCompiler(const CompileOptions& options = {});

  Executable compile(const Graph& graph) const;
  CacheStats cache_stats() const;
  /// Executables go on working.
  void clear_cache();

 private:
  std::shared_ptr<api::CompilerState> state_;
};

}  // namespace hotforge
