#pragma once

#include "cli/cli.h"

namespace hotforge::cli {

Graph load_program(const Request& request);

enum class Missing : uint8_t { Fail, Generate };

/// The files of the request, under the names of the graph's inputs.
NamedTensors load_inputs(const Request& request, const Graph& graph, Missing missing);

}  // namespace hotforge::cli
