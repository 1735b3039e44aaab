#pragma once

#include <unordered_map>
#include <utility>

#include "api/access.h"

namespace hotforge::api {

/// A graph or a region being built. Its parameters are placeholders, added wherever they are first needed.
struct OpenRegion {
  std::shared_ptr<Scope> scope;
  ir::Values parameters;
  /// The placeholder for each value of the enclosing region that it uses.
  std::map<ir::Value, ir::Value> captures;

  /// The live nodes, with `parameters` first and then a parameter for each of the `captured` outer values.
  ir::Graph close(const ir::Values& results, const ir::Graph* outer = nullptr, const ir::Values& captured = {}) const;
};

struct BuilderState : std::enable_shared_from_this<BuilderState> {
  /// Regions nest as deeply as the readers allow.
  static constexpr size_t kMaxDepth = 100;

  void open();
  ir::Builder& ir() { return *regions.back().scope->builder; }
  ir::Value placeholder(const ir::Type& type);
  /// The node in the innermost region, which captures it if it is from an outer one.
  ir::Value value(const Node& node);
  ir::Values values(const Nodes& nodes);
  Node node(ir::Value value) const { return Access::node(regions.back().scope, value); }
  Nodes nodes(const ir::Values& values) const;

  struct Built {
    OpenRegion region;
    ir::Values results;
  };
  Built region(const std::vector<ir::Type>& parameters, const GraphBuilder::Body& body);

  /// Runs one public call. Only the outermost names itself in errors and locates its nodes.
  template <class Body>
  auto call(std::string_view name, const CallSite& site, const Body& body) {
    const CallScope scope(*this, site);
    try {
      return body();
    } catch (const Error& error) {
      if (scope.nested) throw;
      throw error.at(location, name);
    }
  }

  struct CallScope {
    CallScope(BuilderState& state, const CallSite& site);
    ~CallScope() { state.in_call = nested; }
    BuilderState& state;
    bool nested;
  };

  std::vector<OpenRegion> regions;  ///< The graph first.
  std::vector<std::string> input_names;
  Location location;
  bool in_call = false;
  /// During a rewrite there are no inputs to add, and new nodes take the location of the one that they replace.
  bool rewriting = false;
};

/// Counts a negative axis from the end.
int64_t normal_axis(int64_t axis, int64_t rank);
Dims normal_axes(const Axes& axes, int64_t rank);
/// As in NumPy.
Dims broadcast_shape(const Dims& a, const Dims& b);
ir::Value broadcast_to(ir::Builder& b, ir::Value x, const Dims& dims);
/// A region that applies `op` to two scalars.
ir::Region combiner_region(const ir::Builder& b, ir::Op op, ir::DType dtype);
/// A Reduce or ReduceWindow with `op` and its identity.
ir::Value combine(ir::Builder& b, ir::Op reduction, ir::Op op, ir::Value x, std::vector<Dims> lists);

}  // namespace hotforge::api
