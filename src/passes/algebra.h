#pragma once

#include <map>

#include "passes/rewrite.h"

/// The rewrites of elementwise arithmetic, as a table of named rows.
namespace hotforge::passes {

/// The pass that a row belongs to.
enum class Stage : uint8_t { Simplify, ReduceStrength };

class Algebra {
 public:
  /// Leaves out the rows that HOTFORGE_SKIP_REWRITES lists, and throws if it names another.
  explicit Algebra(Stage stage);

  /// The first row that fits wins.
  Value apply(Builder& b, const Node& node) const;

 private:
  uint64_t rows_ = 0;  ///< A bit for each.
};

/// How often each row has fired in this process.
std::map<std::string_view, int64_t> rewrite_counts();

}  // namespace hotforge::passes
