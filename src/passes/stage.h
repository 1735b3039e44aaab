#pragma once

#include "passes/cutting.h"

namespace hotforge::passes {

/// The sinks of a web that one sweep along a cut can compute, from its first sink on. Attention's gradient has two
/// stages, since the backward products wait for the whole forward result. The later one computes the scores again.
class Stage {
 public:
  Stage(const Graph& graph, const Web& web, Cut cut);

  const Cut& cut() const { return cut_; }
  const Values& sinks() const { return sinks_; }
  /// The values of the graph that a part reads.
  const Values& inputs() const { return inputs_; }
  /// Whether it has to wait for a sink of this stage.
  bool is_late(Value value) const { return late_[value]; }
  bool computes(Value member) const { return needs_.contains({member, cut_.nodes.at(member).own}); }

  struct Part {
    Graph graph;
    std::map<Value, Value> places;  ///< Of the web's members and sinks.
  };
  /// Computes `count` positions of each sink from the inputs. Without a `start`, that is one more parameter, an i32.
  Part part(std::optional<int64_t> start, int64_t count) const;

 private:
  /// A value, and the axis on which only a part of it is needed.
  using Need = std::pair<Value, int64_t>;
  /// The operands' axes for a need that a part computes for itself, and nothing for an input.
  using Needs = std::map<Need, std::optional<Dims>>;

  std::optional<Dims> recipe(Need need) const;
  void try_to_add(Value sink);

  const Graph& graph_;
  const Web& web_;
  Cut cut_;
  std::vector<bool> late_;
  /// Made of counters, constants and broadcasts alone, as masks are.
  std::vector<bool> synthetic_;
  Needs needs_;
  Values sinks_;
  Values inputs_;
};

}  // namespace hotforge::passes
