// Turns a graph into steps, one graph or region at a time. `fuse` says which nests and opaque nodes there are, and in
// which order; this file gives each stored value a storage, and each unit its step: a kernel for a nest, a routine for
// a product, a block of steps for a loop. It puts a copy wherever one could be needed. For `x.at[i].set(y)` that is a
// copy of x and a kernel that writes y into it; `coalesce` then drops the copy if x is not read again.

#include "schedule/schedule.h"

#include <unordered_map>
#include <utility>

#include "schedule/coalesce.h"
#include "schedule/lower_nest.h"
#include "schedule/routines.h"
#include "schedule/trips.h"

namespace hotforge::schedule {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Value;
using kernel::Access;
using kernel::Step;
using kernel::Steps;
using kernel::Storage;
using kernel::StorageId;

/// Below this size a copy is cheaper than avoiding it.
constexpr int64_t kLargeBytes = 1024;
constexpr int64_t kLeastElementsForGroups = 4096;

struct Context {
  const Target& target;
  const FusionPolicy& fusion;
  Storages storages;
  std::unordered_map<Digest, std::shared_ptr<const kernel::Kernel>, DigestHash> kernels;
};

Access reading(Access access) {
  access.reads = true;
  return access;
}

Access writing(Access access) {
  access.writes = true;
  return access;
}

/// The parameter that `value` is, or is a chain of updates to.
Value updated_parameter(const Graph& graph, Value value) {
  for (;;) {
    const Node& node = graph[value];
    if (node.op == Op::Parameter) return value;
    if (node.op == Op::DynamicUpdate || node.op == Op::Reshape || node.op == Op::Reinterpret) {
      value = node.operands[0];
    } else if (node.op == Op::Result &&
               contains(std::array{Op::Scatter, Op::While, Op::Barrier}, graph[node.operands[0]].op)) {
      value = graph[node.operands[0]].operands[node.number()];
    } else {
      return ir::kNoValue;
    }
  }
}

/// Plans one graph or region.
class BlockScheduler {
 public:
  BlockScheduler(Context& context, const Graph& graph, const std::vector<Access>& parameters)
      : context_(context),
        graph_(graph),
        fusion_(fuse(graph, context.fusion.fuses(), context.fusion)),
        first_storage_(graph.size(), kernel::kNoStorage),
        parameters_(parameters) {
    find_parts_ = context.fusion.fuses() && std::ranges::any_of(graph.nodes, [](const Node& node) {
                    return node.type.elements() >= kLeastElementsForGroups;
                  });
  }

  /// The results go to `boundary.outgoing`.
  Steps run(const Boundary& boundary) {
    for (const Unit& unit : fusion_.units) {
      const Node& node = graph_[unit.opaque != ir::kNoValue ? unit.opaque : unit.nest.tasks.back().root];
      node_ = &node;
      if (node.op == Op::Barrier) {
        ++barriers_;
        continue;
      }
      try {
        if (unit.opaque == ir::kNoValue) {
          add_kernel(unit.nest);
        } else if (node.op == Op::While) {
          add_loop(unit.opaque);
        } else if (node.op == Op::Case) {
          add_branch(unit.opaque);
        } else {
          add_routine(unit.opaque);
        }
        note_roots(steps_.back().origin, unit);
      } catch (const Error& error) {
        throw error.at(node.location, ir::info(node.op).name);
      }
    }
    deliver_results(boundary);
    coalesce(steps_, context_.storages, boundary);
    return std::move(steps_);
  }

 private:
  void note_roots(kernel::Origin& origin, const Unit& unit) const {
    origin.graph = &graph_;
    for (const Task& task : unit.nest.tasks) origin.roots.emplace_back(task.root, fusion_.placement.stops[task.root]);
    if (unit.opaque != ir::kNoValue) origin.roots.emplace_back(unit.opaque, fusion_.placement.stops[unit.opaque]);
  }

  Access whole(StorageId id) const { return {id, 0, context_.storages[id].bytes}; }

  /// The memory of a value, or of one result of a node.
  Access memory(Value value, int64_t result = -1) {
    const auto [base, offset] = resolve_alias(graph_, fusion_.placement, value);
    const Node& node = graph_[base];
    StorageId& first = first_storage_[base];
    Access access;
    if (node.op == Op::Parameter) {
      access = parameters_[base];
    } else if (node.op == Op::Result) {
      access = memory(node.operands[0], node.number());
    } else if (node.op == Op::Barrier) {
      access = memory(node.operands[result]);
    } else {
      if (first == kernel::kNoStorage) first = allocate(node);
      access = whole(first + static_cast<StorageId>(std::max<int64_t>(result, 0)));
    }
    return {access.storage, access.offset + offset, result < 0 ? graph_.type(value).bytes() : access.bytes};
  }

  StorageId allocate(const Node& node) {
    Storages& storages = context_.storages;
    if (node.op == Op::Constant)
      return storages.add(
          {.kind = Storage::Kind::Constant, .bytes = node.type.bytes(), .literal = node.attributes->literal});
    if (!ir::has_trait(node.op, ir::kMultiple)) return storages.add_temporary(node.type.bytes());
    const StorageId first = storages.size();
    for (const ir::Type& type : node.results()) storages.add_temporary(type.bytes());
    return first;
  }

  Step& add_step(Step::Kind kind) {
    Step& step = steps_.emplace_back(Step{.kind = kind, .barriers_before = barriers_});
    if (node_ != nullptr) std::tie(step.op, step.location) = std::tie(node_->op, node_->location);
    return step;
  }

  void add_copy(const Access& to, const Access& from) {
    if (to.bytes == 0) return;
    Step& step = add_step(Step::Kind::Copy);
    step.accesses = {writing(to), reading(from)};
    step.cost = static_cast<double>(to.bytes) / 16;
  }

  void add_kernel(const Nest& nest) {
    const Value root = nest.tasks[0].root;
    const bool in_place = fusion_.placement.places[root] == Place::InPlace;
    if (const Node& node = graph_[root]; in_place && node.op == Op::Scatter) {
      for (int64_t i = 0; i < length(node.results()); ++i) add_copy(memory(root, i), memory(node.operands[i]));
    } else if (in_place) {
      add_copy(memory(root), memory(node.operands[0]));
    }
    LoweredNest lowered =
        (context_.target.is_gpu() ? lower_nest_for_gpu : lower_nest)(graph_, fusion_, nest, find_parts_);
    auto& shared = context_.kernels[lowered.kernel.digest];
    if (!shared) shared = std::make_shared<const kernel::Kernel>(std::move(lowered.kernel));
    Step& step = add_step(Step::Kind::Kernel);
    step.kernel = shared;
    step.extent = shared->extent;
    step.grain = lowered.grain;
    step.cost = shared->cost;
    for (size_t i = 0; i < lowered.sources.size(); ++i) {
      Access& access = step.accesses.emplace_back(memory(lowered.sources[i].value, lowered.sources[i].result));
      access.writes = shared->buffers[i].writes;
      access.reads = !access.writes || in_place;
      access.parts = lowered.parts[i];
      step.origin.buffers.push_back(lowered.sources[i].value);
    }
  }

  void add_routine(Value value) {
    const Node& node = graph_[value];
    SmallVector<Access, 3> accesses;
    ir::Values operands;
    // A kernel has written a pad's first operand.
    for (int i = node.op == Op::Pad ? 1 : 0; i < length(node.operands); ++i)
      accesses.push_back(reading(memory(operands.emplace_back(operand_view(graph_, node, i).base))));
    if (!ir::has_trait(node.op, ir::kMultiple)) accesses.push_back(writing(memory(value)));
    for (int64_t i = 0; ir::has_trait(node.op, ir::kMultiple) && i < length(node.results()); ++i)
      accesses.push_back(writing(memory(value, i)));
    if (node.op == Op::CustomCall) {
      for (const auto& [result, operand] : node.attributes->target->aliases) {
        add_copy(memory(value, result), memory(node.operands[operand]));
        accesses[operand] = reading(memory(value, result));
      }
    }
    Described described = describe_routine(graph_, node, context_.target);
    for (size_t i = 0; i < described.parts.size(); ++i) accesses[i].parts = described.parts[i];
    // The passes of a sort hand keys and positions on to each other.
    for (size_t pass = 1; pass < described.passes.size(); ++pass) {
      const ir::Type& keys = graph_.type(node.operands[0]);
      const Access result = accesses.back();
      const Access sorted = whole(context_.storages.add_temporary(keys.bytes()));
      const Access positions = whole(context_.storages.add_temporary(keys.with(node.type.dtype).bytes()));
      accesses.back() = writing(sorted);
      accesses.push_back(writing(positions));
      note_roots(add_call(std::move(described.passes[pass - 1]), accesses, operands).origin, {.opaque = value});
      accesses = {reading(sorted), reading(positions), result};
    }
    add_call(std::move(described.passes.back()), std::move(accesses), std::move(operands));
  }

  Step& add_call(kernel::Work work, SmallVector<Access, 3> accesses, ir::Values operands) {
    Step& step = add_step(Step::Kind::Routine);
    step.accesses = std::move(accesses);
    step.origin.buffers = std::move(operands);
    const kernel::WorkRange range = kernel::range_of(work);
    if (!context_.target.is_gpu()) std::tie(step.extent, step.grain) = std::tie(range.extent, range.grain);
    step.cost = range.cost;
    step.work = std::make_shared<const kernel::Work>(std::move(work));
    return step;
  }

  Steps region(const Graph& graph, const std::vector<Access>& parameters, std::vector<StorageId> incoming,
               std::vector<StorageId> outgoing) {
    return BlockScheduler(context_, graph, parameters)
        .run({context_.storages.size(), std::move(incoming), std::move(outgoing)});
  }

  /// A large carry that could not be updated in place alternates between two storages.
  void swap_instead_of_copying(Steps& body, StorageId first_carry, StorageId first_own) {
    Storages& storages = context_.storages;
    for (auto step = body.rbegin(); step != body.rend() && step->kind == Step::Kind::Copy; ++step) {
      Access& to = step->accesses[0];
      Access& from = step->accesses[1];
      const StorageId source = storages.find(from.storage);
      const bool to_carry = to.storage >= first_carry && to.storage < first_own;
      const auto reads_source = [&](const Step& later) { return storages.find(later.accesses[1].storage) == source; };
      if (!to_carry || to.bytes < kLargeBytes || source < first_own ||
          storages[source].kind != Storage::Kind::Temporary || storages[source].bytes != to.bytes ||
          std::any_of(body.rbegin(), step, reads_source)) {
        continue;
      }
      step->kind = Step::Kind::Swap;
      step->cost = 0;
      to.reads = from.writes = true;
    }
  }

  void add_loop(Value value) {
    const Node& node = graph_[value];
    std::vector<Access> parameters;
    std::vector<StorageId> carries;
    const std::vector<bool> filled = find_filled_carries(graph_, node);
    for (int64_t i = 0; i < length(node.operands); ++i) {
      const bool is_carry = i < length(filled);
      if (is_carry && !filled[i]) {
        const Access first = memory(node.operands[i]);
        add_copy(memory(value, i), first);
      }
      parameters.push_back(is_carry ? memory(value, i) : memory(node.operands[i]));
      if (is_carry) carries.push_back(parameters[i].storage);
    }
    const StorageId test = context_.storages.add_temporary(1);
    Step loop{.kind = Step::Kind::While,
              .accesses = {writing(whole(test))},
              .trips = count_trips(graph_, node),
              .barriers_before = barriers_,
              .op = node.op,
              .location = node.location};
    loop.blocks.push_back(region(node.region(0), parameters, {}, {test}));
    const StorageId first_own = context_.storages.size();
    loop.blocks.push_back(region(node.region(1), parameters, carries, carries));
    // A GPU replays recorded launches, so its addresses have to stay put.
    if (!context_.target.is_gpu() && !carries.empty()) swap_instead_of_copying(loop.blocks[1], carries[0], first_own);
    for (size_t i = 0; i < parameters.size(); ++i)
      loop.accesses.push_back(reading(i < carries.size() ? writing(parameters[i]) : parameters[i]));
    steps_.push_back(std::move(loop));
  }

  void add_branch(Value value) {
    const Node& node = graph_[value];
    Step branch{.kind = Step::Kind::Case,
                .accesses = {reading(memory(node.operands[0]))},
                .barriers_before = barriers_,
                .op = node.op,
                .location = node.location};
    std::vector<Access> parameters;
    for (size_t i = 1; i < node.operands.size(); ++i) parameters.push_back(memory(node.operands[i]));
    std::vector<StorageId> incoming;
    std::vector<StorageId> outgoing;
    std::vector<bool> taken(parameters.size());
    for (int64_t i = 0; i < length(node.results()); ++i) {
      const Access result = memory(value, i);
      outgoing.push_back(result.storage);
      branch.accesses.push_back(writing(result));
      // A large result that some branch passes through or updates starts out as that operand.
      for (const ir::Region& inner : node.attributes->regions) {
        const Value source = result.bytes < kLargeBytes ? ir::kNoValue : updated_parameter(*inner, inner->results[i]);
        if (source == ir::kNoValue || taken[source]) continue;
        taken[source] = true;
        add_copy(result, std::exchange(parameters[source], result));
        incoming.push_back(result.storage);
        break;
      }
    }
    for (const Access& parameter : parameters) branch.accesses.push_back(reading(parameter));
    for (const ir::Region& inner : node.attributes->regions)
      branch.blocks.push_back(region(*inner, parameters, incoming, outgoing));
    steps_.push_back(std::move(branch));
  }

  /// A result may live where another one has to go, so each first moves to a storage of its own.
  void deliver_results(const Boundary& boundary) {
    std::vector<Access> sources;
    for (const Value result : graph_.results) {
      Access source = memory(result);
      const bool at_risk = !boundary.incoming.empty() && !boundary.reuse_incoming &&
                           context_.storages[source.storage].kind != Storage::Kind::Constant;
      if (at_risk &&
          (source.storage >= boundary.first_own || std::ranges::binary_search(boundary.incoming, source.storage))) {
        const Access moved = whole(context_.storages.add_temporary(source.bytes));
        add_copy(moved, std::exchange(source, moved));
      }
      sources.push_back(source);
    }
    for (size_t i = 0; i < sources.size(); ++i) add_copy(whole(boundary.outgoing[i]), sources[i]);
  }

  Context& context_;
  const Graph& graph_;
  const Fusion fusion_;
  std::vector<StorageId> first_storage_;
  const std::vector<Access>& parameters_;
  bool find_parts_ = false;
  Steps steps_;
  int32_t barriers_ = 0;
  const Node* node_ = nullptr;  ///< The one being planned.
};

}  // namespace

kernel::Plan schedule(const Graph& graph, const std::vector<bool>& donated, const Target& target,
                      const FusionPolicy& fusion) {
  Context context{target, fusion};
  Storages& storages = context.storages;
  Boundary boundary{.first_own = graph.parameter_count, .reuse_incoming = true};
  std::vector<Access> parameters;
  for (Value i = 0; i < graph.parameter_count; ++i) {
    const int64_t bytes = graph.type(i).bytes();
    parameters.push_back({storages.add({.kind = Storage::Kind::Parameter, .bytes = bytes, .index = i}), 0, bytes});
    if (i < length(donated) && donated[i] && bytes > 0) boundary.incoming.push_back(i);
  }
  for (const Value result : graph.results)
    boundary.outgoing.push_back(storages.add_temporary(graph.type(result).bytes()));

  kernel::Plan plan{target};
  plan.steps = BlockScheduler(context, graph, parameters).run(boundary);
  kernel::for_each_step(plan.steps, [&](Step& step) {
    for (Access& access : step.accesses) {
      access.storage = storages.find(access.storage);
      storages[access.storage].written |= access.writes;
    }
  });
  for (const StorageId id : boundary.outgoing) {
    plan.results.push_back(storages.find(id));
    if (Storage& storage = storages[plan.results.back()]; storage.kind == Storage::Kind::Temporary)
      storage.kind = Storage::Kind::Output;
  }
  plan.storages = storages.release();
  for (const StorageId id : plan.results) plan.storages[id].written = true;
  return plan;
}

}  // namespace hotforge::schedule
