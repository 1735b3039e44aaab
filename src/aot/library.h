#pragma once

#include "runtime/options.h"
#include "support/function_ref.h"

/// Compiling ahead of time: a program becomes a library for C, with a header.
namespace hotforge::aot {

/// What follows from the library's path, which ends in NAME.so or NAME.a.
struct Destination {
  /// Throws if the path is not of that form, or NAME is not an identifier of C.
  explicit Destination(const std::string& path);

  std::string library;
  std::string header;
  std::string name;
  bool is_static;
};

/// The names are only for the header.
struct Names {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

/// `constants` are the bytes of the first parameters, which become part of the library. `options.isa` may be one that
/// this processor lacks.
void write_library(ir::Graph graph, const std::vector<std::string>& constants, const Names& names,
                   runtime::Options options, const Destination& destination);

/// The values that a size may have, in rising order.
struct SizeChoices {
  std::string name;
  Dims values;
};

/// The same with a program for each combination of the sizes, of which a call chooses one. They share their constants
/// and kernels.
void write_sized_library(const std::vector<SizeChoices>& sizes, FunctionRef<ir::Graph(const Dims&)> graph_for,
                         const Names& names, runtime::Options options, const Destination& destination);

/// Throws, and lists the names, for any other.
Isa isa_named(std::string_view name);

}  // namespace hotforge::aot
