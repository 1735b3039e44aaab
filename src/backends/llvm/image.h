#pragma once

#include "backends/llvm/native.h"

namespace hotforge::native {

/// What goes into the object file of a compiled library. standalone/interface.h has the other side.
struct ImageParts {
  std::string name;  ///< It defines NAME_run and NAME_run_in, and no other symbol.
  std::string runtime_prefix;
  std::string plan_text;
  std::string input_types;
  /// For each step. Either may be null.
  std::vector<std::pair<const kernel::Kernel*, const kernel::NativeLoop*>> functions;
};

std::string compile_image(const kernel::Plan& plan, const ImageParts& parts);

}  // namespace hotforge::native
