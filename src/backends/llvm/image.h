#pragma once

#include "backends/llvm/native.h"

namespace hotforge::native {

/// One program of a compiled library.
struct ProgramImage {
  const kernel::Plan* plan;
  std::string plan_text;
  std::string input_types;
  /// For each step. Either may be null.
  std::vector<std::pair<const kernel::Kernel*, const kernel::NativeLoop*>> functions;
  Dims sizes;  ///< Those that choose it.
};

/// What goes into the object file of a compiled library. standalone/interface.h has the other side.
struct ImageParts {
  std::string name;  ///< It defines NAME_run and NAME_run_in, and no other symbol.
  std::string runtime_prefix;
  Isa isa;
  /// One without sizes, or any number in the order of their sizes.
  std::vector<ProgramImage> programs;
};

std::string compile_image(const ImageParts& parts);

}  // namespace hotforge::native
