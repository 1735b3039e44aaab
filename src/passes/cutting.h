#pragma once

#include <map>

#include "passes/rewrite.h"

/// What the passes share that compute a large array a part at a time.
namespace hotforge::passes {

/// In place of an axis: a value does not have it, or has it only mixed with others.
constexpr int64_t kWhole = -1;
constexpr int64_t kLost = -2;

/// The axis of an operand that a part of the result along `axis` needs the same part of.
int64_t operand_axis(const Graph& graph, const Node& node, int64_t operand, int64_t axis);

/// The result of a product that is far larger than its operands, such as attention's scores, and all that is made of it
/// element by element. Nothing reads those `members` but each other and the `sinks`, which are folds and products.
struct Web {
  Values members;
  Values sinks;
};
std::vector<Web> find_webs(const Graph& graph, int64_t least_bytes);

/// One axis, followed through a web.
struct Cut {
  struct Axes {
    int64_t own;  ///< kWhole for a sink that sums it away.
    Dims operands;
  };
  int64_t size;
  std::map<Value, Axes> nodes;  ///< The members and the sinks.
};
std::optional<Cut> follow_axis(const Graph& graph, const Web& web, Value member, int64_t axis);

/// A node like `node`, with `count` positions on `axis`.
Value add_part(Builder& b, const Node& node, const Values& operands, int64_t axis, int64_t count);
/// The op that joins the parts of a sink that sums the axis away.
Op joining_op(const Node& sink);
/// A sink from its parts, which are in order.
Value join_parts(Builder& b, const Node& sink, int64_t axis, const Values& parts);

}  // namespace hotforge::passes
