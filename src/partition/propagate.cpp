#include "partition/propagate.h"

#include <map>
#include <utility>

#include "partition/factors.h"

namespace hotforge::partition {
namespace {

using ir::Annotation;
using ir::Digits;
using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Sharding;
using ir::Value;

constexpr int64_t kNoSlot = -1;

/// Ties the shardings of some values together. Earlier ones win a conflict.
struct Link {
  enum class Kind : uint8_t { Same, Factors, Reshape, Boundary };
  Kind kind;
  Dims slots;  ///< Of a Boundary, the outside and then the inside.
  std::vector<Dims> factors;
  const Annotation* boundary = nullptr;
  /// It only passes data on. Such links settle first, so that products and reductions see what their operands have.
  bool plain = true;
};

bool is_made_of(Digits digits, const std::vector<Digits>& axes) {
  while (!digits.empty()) {
    const auto next =
        std::ranges::find_if(axes, [&](const Digits& axis) { return ir::common_prefix(axis, digits) == length(axis); });
    if (next == axes.end()) return false;
    digits.erase(digits.begin(), digits.begin() + length(*next));
  }
  return true;
}

class Propagator {
 public:
  explicit Propagator(const ir::ShardedProgram& program) : program_(program) {}

  Assignment run(const Freedom& freedom) {
    const Graph& graph = program_.program.graph;
    Dims parameters;
    for (Value i = 0; i < graph.parameter_count; ++i)
      parameters.push_back(boundary_slot(graph.type(i), program_.parameters[i], is_free(freedom.parameters, i)));
    const Dims values = add_graph(graph, parameters);
    Dims results;
    for (int64_t i = 0; i < length(values); ++i) {
      results.push_back(boundary_slot(graph.type(graph.results[i]), program_.results[i], is_free(freedom.results, i)));
      same(values[i], results[i]);
    }
    settle(true);
    settle(false);
    for (size_t i = 0; i < parameters.size(); ++i)
      assignment_.parameters.push_back(distribution(parameters[i], program_.parameters[i]));
    for (size_t i = 0; i < results.size(); ++i)
      assignment_.results.push_back(distribution(results[i], program_.results[i]));
    return std::move(assignment_);
  }

 private:
  struct Slot {
    const Dims* dims;
    Dims open;
  };

  static bool is_free(const std::vector<bool>& flags, int64_t index) {
    return flags.size() == 1 ? flags[0] : index < length(flags) && flags[index];
  }

  int64_t add_slot(const ir::Type& type, Sharding sharding, Dims open) {
    slots_.push_back({&type.dims, type.elements() > 0 ? std::move(open) : Dims{}});
    assignment_.shardings.push_back(std::move(sharding));
    return length(slots_) - 1;
  }

  int64_t open_slot(const ir::Type& type) {
    return add_slot(type, Sharding::replicated(type.rank()), sequence(0, type.rank()));
  }

  int64_t boundary_slot(const ir::Type& type, const std::optional<Annotation>& given, bool free) {
    if (given) return add_slot(type, given->sharding, given->open);
    return free ? open_slot(type) : add_slot(type, Sharding::replicated(type.rank()), {});
  }

  /// JAX can describe only shardings made of whole axes, and takes any of the program's meshes to do so.
  Distribution distribution(int64_t slot, const std::optional<Annotation>& given) const {
    Sharding sharding = assignment_.shardings[slot];
    for (size_t axis = 0; axis < sharding.axes.size(); ++axis) {
      Digits& digits = sharding.axes[axis];
      const size_t least = given ? given->sharding.axes[axis].size() : 0;
      const auto fits = [&](const std::vector<Digits>& mesh) { return is_made_of(digits, mesh); };
      while (digits.size() > least && !std::ranges::all_of(program_.meshes, fits)) digits.pop_back();
    }
    return {std::move(sharding), given ? given->devices : Dims{}};
  }

  void link(Link link) {
    if (link.kind == Link::Kind::Factors || !contains(link.slots, kNoSlot)) links_.push_back(std::move(link));
  }

  void same(int64_t a, int64_t b) { link({Link::Kind::Same, {a, b}}); }

  /// Into or out of a region. What the program keeps unreduced, such as gradients that a loop adds up, stays so.
  void hand_over(int64_t from, int64_t to) {
    same(from, to);
    Digits& unreduced = assignment_.shardings[to].unreduced;
    if (from != kNoSlot && unreduced.empty()) unreduced = assignment_.shardings[from].unreduced;
  }

  /// Returns the slots of the results.
  Dims add_graph(const Graph& graph, const Dims& parameters) {
    std::vector<int64_t> slots(parameters.begin(), parameters.end());
    const auto slots_of = [&](const ir::Values& values) {
      Dims list;
      for (const Value value : values) list.push_back(slots[value]);
      return list;
    };
    for (Value value = graph.parameter_count; value < graph.size(); ++value) {
      const Node& node = graph[value];
      slots.push_back(is_made_on_demand(graph, value) ? kNoSlot : add_node(graph, node, slots_of(node.operands)));
    }
    Dims results = slots_of(graph.results);
    assignment_.slots[&graph] = std::move(slots);
    return results;
  }

  int64_t add_node(const Graph& graph, const Node& node, const Dims& operands) {
    if (node.op == Op::Result) return operands[0] + node.number();
    if (node.op == Op::Annotate) return add_annotation(node, operands[0]);
    const int64_t first = length(slots_);
    if (!ir::has_trait(node.op, ir::kMultiple)) open_slot(node.type);
    for (size_t i = 0; ir::has_trait(node.op, ir::kMultiple) && i < node.results().size(); ++i)
      open_slot(node.results()[i]);
    const Dims results = sequence(first, length(slots_));
    if (node.op == Op::While || node.op == Op::Case) {
      add_control_flow(node, operands, results);
    } else if (node.op == Op::Barrier) {
      for (size_t i = 0; i < results.size(); ++i) hand_over(operands[i], results[i]);
    } else if (node.op == Op::Reshape) {
      link({Link::Kind::Reshape, {operands[0], first}});
    } else if (Factors factors = factors_of(graph, node); factors.count > 0) {
      append(factors.operands, factors.results);
      link({Link::Kind::Factors, join(operands, results), std::move(factors.operands), nullptr,
            factors.reduced.empty() && node.op != Op::Broadcast});
    }
    return first;
  }

  int64_t add_annotation(const Node& node, int64_t operand) {
    const Annotation& given = program_.annotations[node.number()];
    if (given.kind == Annotation::Kind::Alike) {
      if (operand != kNoSlot) {
        const int64_t first = groups_.try_emplace({given.group, ir::pieces(given.manual)}, operand).first->second;
        if (*slots_[first].dims == node.type.dims) same(first, operand);
      }
      return kNoSlot;
    }
    const bool enters = given.kind == Annotation::Kind::Enter;
    const int64_t slot = add_slot(node.type, enters ? inside_of(given, given.sharding) : given.sharding, given.open);
    if (given.kind == Annotation::Kind::Constraint) {
      same(operand, slot);
    } else {
      link({Link::Kind::Boundary, enters ? Dims{operand, slot} : Dims{slot, operand}, {}, &given});
    }
    return slot;
  }

  void add_control_flow(const Node& node, const Dims& operands, const Dims& results) {
    const bool loops = node.op == Op::While;
    Dims parameters = loops ? results : Dims{};
    for (Value i = static_cast<Value>(parameters.size()); i < node.region().parameter_count; ++i)
      parameters.push_back(open_slot(node.region().type(i)));
    for (size_t i = 0; i < parameters.size(); ++i) hand_over(operands[loops ? i : i + 1], parameters[i]);
    for (size_t index = 0; index < node.attributes->regions.size(); ++index) {
      const Dims values = add_graph(*node.attributes->regions[index], parameters);
      for (size_t i = 0; (!loops || index == 1) && i < results.size(); ++i) hand_over(values[i], results[i]);
    }
  }

  /// Shardings only ever grow, so propagation ends.
  void extend(int64_t slot, int64_t axis, const Digits& offer) {
    Sharding& sharding = assignment_.shardings[slot];
    Digits& digits = sharding.axes[axis];
    if (offer.size() <= digits.size() || !contains(slots_[slot].open, axis) ||
        ir::common_prefix(digits, offer) < length(digits))
      return;
    while (digits.size() < offer.size()) {
      const ir::Digit next = offer[digits.size()];
      if (sharding.uses(next) || (*slots_[slot].dims)[axis] % (ir::pieces(digits) * next.size) != 0) return;
      digits.push_back(next);
      changed_ = true;
    }
  }

  void extend(int64_t slot, const Sharding& offer) {
    for (int64_t axis = 0; axis < length(offer.axes); ++axis) extend(slot, axis, offer.axes[axis]);
  }

  void spread_factor(const Link& link, int64_t factor, const Digits& offer) {
    for (size_t i = 0; i < link.slots.size(); ++i) {
      const int64_t axis = index_of(link.factors[i], factor);
      if (link.slots[i] != kNoSlot && axis >= 0) extend(link.slots[i], axis, offer);
    }
  }

  void apply(const Link& link) {
    const std::vector<Sharding>& shardings = assignment_.shardings;
    if (link.kind == Link::Kind::Factors) {
      for (size_t i = 0; i < link.slots.size(); ++i) {
        for (size_t axis = 0; link.slots[i] != kNoSlot && axis < link.factors[i].size(); ++axis) {
          const Digits& offer = shardings[link.slots[i]].axes[axis];
          if (!offer.empty() && link.factors[i][axis] != kWhole) spread_factor(link, link.factors[i][axis], offer);
        }
      }
      return;
    }
    for (const int side : {0, 1}) {
      const int64_t from = link.slots[side];
      const int64_t to = link.slots[1 - side];
      if (link.kind == Link::Kind::Same) {
        extend(to, shardings[from]);
      } else if (link.kind == Link::Kind::Reshape) {
        extend(to, through_reshape(shardings[from], *slots_[from].dims, *slots_[to].dims));
      } else {
        extend(to, (side == 0 ? inside_of : outside_of)(*link.boundary, shardings[from]));
      }
    }
  }

  void settle(bool only_plain) {
    for (changed_ = true; std::exchange(changed_, false);) {
      const auto visit = [&](const Link& link) {
        if (link.plain || !only_plain) apply(link);
      };
      std::for_each(links_.begin(), links_.end(), visit);
      std::for_each(links_.rbegin(), links_.rend(), visit);
    }
  }

  const ir::ShardedProgram& program_;
  Assignment assignment_;
  std::vector<Slot> slots_;
  std::vector<Link> links_;
  /// By the group and the number of manual shards: nothing may pass in or out of a manual computation this way.
  std::map<std::pair<int64_t, int64_t>, int64_t> groups_;
  bool changed_ = false;
};

}  // namespace

bool is_made_on_demand(const Graph& graph, Value value) {
  const Node& node = graph[value];
  return node.op == Op::Constant || node.op == Op::Iota ||
         (node.op == Op::Broadcast && graph[node.operands[0]].op == Op::Constant &&
          graph.type(node.operands[0]).rank() == 0);
}

Assignment propagate(const ir::ShardedProgram& program, const Freedom& freedom) {
  return Propagator(program).run(freedom);
}

}  // namespace hotforge::partition
