// Gathers roots into nests, and puts nests and opaque nodes in order. A root joins an earlier nest that has the same
// loops, if all that it reads is ready by then. So `sum(x)` and `max(x)` over the same axis become one kernel that
// reads x once, and a root that only its own nest reads never leaves the registers.

#include "schedule/nests.h"

#include <map>
#include <numeric>

namespace hotforge::schedule {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Value;

/// Up to this size, unrelated tasks share a nest just to save a dispatch.
constexpr int64_t kTinyDomain = 64;
constexpr int kMaxNestNodes = 600;
/// More arrays at once than the prefetcher and the registers can follow.
constexpr int kMaxStreams = 20;

Dims squeezed(const Dims& dims) {
  Dims kept = dims;
  kept.erase(std::remove(kept.begin(), kept.end(), 1), kept.end());
  return kept;
}

/// Scalars run as early as they can, so that they never keep two nests apart. Updates in place run as late as they
/// can, after the readers of what they overwrite.
std::vector<Value> running_order(const Graph& graph, const std::vector<Place>& places) {
  std::vector<Value> time(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const bool early = node.op == Op::Result || node.op == Op::Constant ||
                       (places[value] != Place::Opaque && node.type.elements() == 1);
    time[value] = early ? 0 : value;
    for (const Value operand : node.operands) time[value] = std::max(time[value], time[operand]);
  }
  std::vector<Value> needed(graph.size(), graph.size());
  for (Value value = graph.size() - 1; value >= 0; --value) {
    const Place place = places[value];
    if (place == Place::Dead) continue;
    const Node& node = graph[value];
    const bool of_update = node.op == Op::Result && places[node.operands[0]] == Place::InPlace;
    if (place == Place::Inline || place == Place::Alias || place == Place::InPlace || of_update)
      time[value] = needed[value];
    for (const Value operand : node.operands) needed[operand] = std::min(needed[operand], time[value]);
    if (place == Place::Alias)
      needed[alias_view(graph, value).base] = std::min(needed[alias_view(graph, value).base], time[value]);
    if (place != Place::Opaque || node.op == Op::Result) continue;
    for (int i = 0; i < length(node.operands); ++i) {
      Value& base = needed[operand_view(graph, node, i).base];
      base = std::min(base, time[value]);
    }
  }
  std::vector<Value> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Value value) { return time[value]; });
  return order;
}

class Merger {
 public:
  Merger(const Graph& graph, bool enabled, const FusionPolicy& policy)
      : graph_(graph),
        enabled_(enabled),
        ready_(graph.size(), -1),
        last_reader_(graph.size(), -1),
        visited_(graph.size()) {
    fusion_.placement = place_nodes(graph, enabled, policy);
    fusion_.stored = fusion_.placement.pinned;
  }

  Fusion run() {
    for (const Value value : running_order(graph_, fusion_.placement.places)) {
      const Node& node = graph_[value];
      if (place(value) == Place::Root || place(value) == Place::InPlace) {
        add_tasks(value);
      } else if (place(value) == Place::Alias) {
        ready_[value] = ready_[alias_view(graph_, value).base];
      } else if (node.op == Op::Result) {
        ready_[value] = ready_[node.operands[0]];
      } else if (place(value) == Place::Opaque && node.op != Op::Parameter && node.op != Op::Constant) {
        ready_[value] = new_unit({.opaque = value}, false);
      }
    }
    return std::move(fusion_);
  }

 private:
  /// A node that a task reads without inlining it.
  struct Leaf {
    Value value;
    bool same_index;
  };
  struct Room {
    bool shared;
    int nodes = 0;
    int streams = 0;
  };
  struct Visit {
    int32_t task = -1;
    bool same_index = false;
  };

  Place place(Value value) const { return fusion_.placement.places[value]; }

  int32_t new_unit(Unit unit, bool shared) {
    fusion_.units.push_back(std::move(unit));
    rooms_.push_back({shared});
    return static_cast<int32_t>(rooms_.size()) - 1;
  }

  bool keeps_index(const Node& node) const {
    if (ir::has_trait(node.op, ir::kElementwise)) return true;
    const bool in_order = node.op == Op::Reshape || (node.op == Op::Broadcast && std::ranges::is_sorted(node.list()));
    return in_order && squeezed(node.type.dims) == squeezed(graph_.type(node.operands[0]).dims);
  }

  void walk(Value value, bool same_index) {
    Visit& visit = visited_[value];
    if (visit.task == task_number_ && (same_index || !visit.same_index)) return;
    visit = {task_number_, same_index};
    if (place(value) == Place::Inline) {
      walk_operands(graph_[value], same_index);
    } else if (!ir::splat_bits(graph_, value) || graph_[value].op != Op::Constant) {
      leaves_.push_back({value, same_index});
    }
  }

  void walk_operands(const Node& node, bool same_index) {
    ++nodes_;
    same_index = same_index && keeps_index(node);
    for (const Value operand : node.operands) walk(operand, same_index);
  }

  void find_leaves(const Task& task) {
    ++task_number_;
    leaves_.clear();
    nodes_ = 1;
    const Node& node = graph_[task.root];
    if (task.piece != ir::kNoValue || node.op == Op::Fold) {
      walk(domain_value(graph_, fusion_.placement, task), true);
    } else {
      walk_operands(node, true);
    }
  }

  /// Whether a later task of the same nest can take the value from a register.
  bool is_forwarded(const Leaf& leaf) const {
    const Node& node = graph_[leaf.value];
    const bool own_loops = node.op == Op::Concatenate || node.op == Op::Fold || node.op == Op::Complex ||
                           fusion_.placement.framed[leaf.value];
    return leaf.same_index && place(leaf.value) == Place::Root && !own_loops &&
           fusion_.placement.stops[leaf.value] != kernel::Stop::Refused;
  }

  bool fits(int32_t unit, const Nest& wanted) const {
    if (unit < 0 || !rooms_[unit].shared || rooms_[unit].nodes + nodes_ > kMaxNestNodes) return false;
    const Nest& nest = fusion_.units[unit].nest;
    if (nest.domain != wanted.domain || (product(nest.domain) > kTinyDomain && rooms_[unit].streams > kMaxStreams))
      return false;
    if (!nest.reduced.empty() && !wanted.reduced.empty() &&
        (nest.reduced != wanted.reduced || nest.chunk != wanted.chunk))
      return false;
    return std::ranges::all_of(leaves_, [&](const Leaf& leaf) {
      return ready_[leaf.value] < unit || (ready_[leaf.value] == unit && is_forwarded(leaf));
    });
  }

  int32_t find_nest(const Nest& wanted, bool is_framed) const {
    for (const Leaf& leaf : leaves_) {
      if (fits(ready_[leaf.value], wanted)) return ready_[leaf.value];
    }
    // Several pads of one array would all be in memory at once.
    if (is_framed) return -1;
    for (const Leaf& leaf : leaves_) {
      const bool large = 4 * graph_.type(leaf.value).elements() > product(wanted.domain);
      if ((large || product(wanted.domain) > 4096) && graph_.type(leaf.value).elements() > 1 &&
          fits(last_reader_[leaf.value], wanted))
        return last_reader_[leaf.value];
    }
    const auto latest = latest_tiny_.find(wanted.domain);
    return latest != latest_tiny_.end() && fits(latest->second, wanted) ? latest->second : -1;
  }

  Nest nest_for(const Task& task) const {
    const Node& node = graph_[task.root];
    const Dims& dims = graph_.type(domain_value(graph_, fusion_.placement, task)).dims;
    Nest nest{squeezed(dims)};
    if (node.op != Op::Fold && node.op != Op::Reduce) return nest;
    for (int64_t axis = 0, position = 0; axis < length(dims); ++axis) {
      if (dims[axis] == 1) continue;
      if (contains(node.list(), axis)) nest.reduced.push_back(position);
      ++position;
    }
    if (node.op == Op::Fold && dims[node.list()[0]] > node.number(ir::fold::kChunk))
      nest.chunk = node.number(ir::fold::kChunk);
    return nest;
  }

  void add_task(const Task& task) {
    find_leaves(task);
    const Nest wanted = nest_for(task);
    const bool shared = enabled_ && place(task.root) == Place::Root && graph_[task.root].op != Op::Reduce;
    int32_t unit = shared ? find_nest(wanted, fusion_.placement.framed[task.root]) : -1;
    if (unit < 0) {
      unit = new_unit({wanted}, shared);
      if (shared && product(wanted.domain) <= kTinyDomain) latest_tiny_[wanted.domain] = unit;
    }
    Nest& nest = fusion_.units[unit].nest;
    nest.tasks.push_back(task);
    if (!wanted.reduced.empty()) std::tie(nest.reduced, nest.chunk) = std::tie(wanted.reduced, wanted.chunk);
    rooms_[unit].nodes += nodes_;
    rooms_[unit].streams += static_cast<int>(fusion_.stored[task.root]);
    ready_[task.root] = std::max(ready_[task.root], unit);
    for (const Leaf& leaf : leaves_) {
      if (ready_[leaf.value] == unit) continue;
      fusion_.stored[leaf.value] = true;
      rooms_[unit].streams +=
          static_cast<int>(last_reader_[leaf.value] != unit && graph_.type(leaf.value).elements() > 1);
      last_reader_[leaf.value] = unit;
    }
  }

  void add_tasks(Value root) {
    const Node& node = graph_[root];
    if (node.op == Op::Concatenate) return add_pieces(root, node, Dims(node.type.rank(), 0));
    if (!fusion_.placement.framed[root]) return add_task({root});
    const Value inner = node.operands[0];
    if (graph_[inner].op == Op::Concatenate && place(inner) == Place::Inline) {
      add_pieces(root, graph_[inner], node.list(ir::pad::kLow));
    } else {
      add_task({root, inner, node.list(ir::pad::kLow)});
    }
    fusion_.stored[root] = true;
    ready_[root] = new_unit({.opaque = root}, false);
  }

  void add_pieces(Value root, const Node& concatenation, Dims start) {
    for (const Value piece : concatenation.operands) {
      add_task({root, piece, start});
      start[concatenation.number()] += graph_.type(piece).dims[concatenation.number()];
    }
  }

  const Graph& graph_;
  bool enabled_;
  Fusion fusion_;
  std::vector<Room> rooms_;
  std::vector<int32_t> ready_;  ///< The last unit that writes each value.
  std::vector<int32_t> last_reader_;
  std::map<Dims, int32_t> latest_tiny_;
  // The task in hand.
  std::vector<Visit> visited_;
  std::vector<Leaf> leaves_;
  int32_t task_number_ = 0;
  int nodes_ = 0;
};

}  // namespace

Fusion fuse(const Graph& graph, bool enabled, const FusionPolicy& policy) {
  Fusion fusion = Merger(graph, enabled, policy).run();
  fusion.fixes_sums = policy.fixes_sums;
  return fusion;
}

Value domain_value(const Graph& graph, const Placement& placement, const Task& task) {
  const Node& node = graph[task.root];
  if (task.piece != ir::kNoValue) return task.piece;
  if (node.op == Op::Fold || node.op == Op::Reduce) return node.operands[0];
  if (placement.places[task.root] == Place::InPlace)
    return node.op == Op::Scatter ? node.operands.back() : node.operands[1];
  return task.root;
}

std::pair<Value, int64_t> resolve_alias(const Graph& graph, const Placement& placement, Value value) {
  int64_t offset = 0;
  while (placement.places[value] == Place::Alias) {
    const ir::View view = alias_view(graph, value);
    offset += view.offset * ir::byte_size(graph.type(value).dtype);
    value = view.base;
  }
  return {value, offset};
}

}  // namespace hotforge::schedule
