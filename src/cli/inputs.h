#pragma once

#include "aot/library.h"
#include "cli/cli.h"

namespace hotforge::cli {

/// An argument of the form FILE or NAME=FILE.
struct InputFile {
  explicit InputFile(const std::string& argument);
  bool is_archive() const { return !name && path.ends_with(".npz"); }

  std::optional<std::string> name;
  std::string path;
};

enum class Missing : uint8_t { Fail, Generate };

struct Program {
  Graph graph;
  /// If StableHLO leaves sizes open, the inputs that settled them.
  std::optional<NamedTensors> inputs;
};

/// Removes the dimensions that have several sizes, as `N=1..8,16` has, from the request, and gives them.
std::vector<aot::SizeChoices> take_size_choices(Request& request);

Program load_program(const Request& request, Missing missing);

/// The files of the request, under the names of the graph's inputs.
NamedTensors load_inputs(const Request& request, const Program& program, Missing missing);

}  // namespace hotforge::cli
