#pragma once

#include "cli/cli.h"

namespace hotforge::cli {

/// What `-o` gets.
enum class Output : uint8_t { Arrays, Program, Library };

/// Throws, before any work is done, if a file that the request names cannot be written, or if writing it would replace
/// an input of another format or another output.
void check_outputs(const Request& request, const Graph& graph, Output output = Output::Arrays);

}  // namespace hotforge::cli
