#pragma once

#include <unordered_map>

#include "import/module.h"
#include "import/scanner.h"

namespace hotforge::import {

/// The `loc(...)` of ops in MLIR text. An alias is usually defined after its use, so they are resolved at the end.
class TextLocations {
 public:
  /// Reads a location if one comes next. Returns its number, or -1.
  int32_t read(Scanner& in);
  /// Reads `#name = loc(...)` if that comes next.
  bool read_alias(Scanner& in);
  /// Gives each op of the block the first place in a file that its location names: for a call stack, the user's
  /// innermost.
  void resolve(Block& block);

 private:
  struct Entry {
    std::vector<std::string_view> aliases;  ///< Those that come before `place`.
    Location place;
  };

  Location resolve(int32_t number, int depth);

  std::vector<Entry> entries_;
  std::unordered_map<std::string_view, int32_t> aliases_;
};

}  // namespace hotforge::import
