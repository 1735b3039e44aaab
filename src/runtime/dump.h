#pragma once

#include <string>

#include "runtime/executable.h"

namespace hotforge::runtime {

/// Writes each stage of one compile into a folder of its own. With no directory it does nothing.
class Dump {
 public:
  Dump() = default;
  Dump(const Options& options, const ir::Program& program);
  const std::string& folder() const { return folder_; }

  void graph(std::string_view stage, const ir::Graph& graph);
  /// The plan with its kernels, and their assembly or GPU source.
  void plan(const Executable& executable);

 private:
  void write(std::string_view name, const std::string& text);

  std::string folder_;
  int next_ = 0;
};

/// Saves the arguments of a call where the folder's `replay` script reads them.
void dump_arguments(const std::string& folder, const Executable& executable, std::span<const Argument> arguments);

}  // namespace hotforge::runtime
