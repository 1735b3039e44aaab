#pragma once

#include <string>

#include "kernel/plan.h"

namespace hotforge::runtime {

/// Writes each stage of one compile into a folder of its own. With no directory it does nothing.
class Dump {
 public:
  Dump(const std::string& directory, const ir::Program& program);

  void graph(std::string_view stage, const ir::Graph& graph);
  /// The plan with its kernels, and their assembly.
  void plan(const kernel::Plan& plan, Isa isa);

 private:
  void write(std::string_view name, const std::string& text);

  std::string folder_;
  int next_ = 0;
};

}  // namespace hotforge::runtime
