#pragma once

#include "ir/builder.h"
#include "runtime/options.h"

/// Segments that are alike are imported once, with a stand-in for each constant in which they differ. What depends only
/// on constants and stand-ins is computed once for each segment, and is an argument of the code that they share.
namespace hotforge::onnx {

struct Segment;
using Literals = std::vector<std::shared_ptr<const ir::Literal>>;

/// Thrown when an import or a pass would have to see what a stand-in holds. The segment then gets code of its own.
struct NeedsWeights {};

/// How a segment's constants become the last arguments of its code.
struct WeightRecipe {
  ir::Graph graph;
  Digest digest;
};

/// Packs the weights that products read, and picks the routines for a cache. Makes what comes from stand-ins new
/// parameters, and gives their recipe, or null if there are none.
std::shared_ptr<const WeightRecipe> prepare_segment(ir::Graph& graph, const runtime::Options& options);

/// What a segment's latest recipes gave. Any number of threads may use it at once.
class PreparedWeights {
 public:
  std::shared_ptr<const Literals> get(const WeightRecipe& recipe, const Segment& segment,
                                      const runtime::Options& options);

 private:
  std::vector<std::pair<Digest, std::shared_ptr<const Literals>>> entries_;
};

}  // namespace hotforge::onnx
