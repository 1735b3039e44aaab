#include "partition/localise.h"

#include "partition/factors.h"
#include "partition/reshard.h"
#include "passes/rewrite.h"

namespace hotforge::partition {
namespace {

using ir::Annotation;
using ir::Builder;
using ir::Digit;
using ir::Digits;
using ir::DType;
using ir::Expr;
using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Sharding;
using ir::Value;
using ir::Values;

using Shardings = std::vector<Sharding>;

/// The digits that cut each factor of one node.
class Cuts {
 public:
  Cuts(int64_t factors, Digits taken) : by_factor_{SmallVector<Digits, 4>(factors), std::move(taken)} {}

  const Digits& of(int64_t factor) const { return by_factor_.axes[factor]; }

  void offer(int64_t factor, const Digits& offered) {
    Digits& digits = by_factor_.axes[factor];
    if (ir::common_prefix(digits, offered) < length(digits)) return;
    while (digits.size() < offered.size() && !by_factor_.uses(offered[digits.size()]))
      digits.push_back(offered[digits.size()]);
  }

  void offer(const Dims& factors, const Sharding& sharding) {
    for (size_t axis = 0; axis < factors.size(); ++axis) {
      if (factors[axis] != kWhole) offer(factors[axis], sharding.axes[axis]);
    }
  }

  Sharding sharding(const Dims& factors, Digits unreduced) const {
    Sharding result{{}, std::move(unreduced)};
    for (const int64_t factor : factors) result.axes.push_back(factor == kWhole ? Digits{} : of(factor));
    return result;
  }

 private:
  Sharding by_factor_;
};

int64_t total_pieces(const Sharding& sharding) {
  int64_t count = 1;
  for (const Digits& digits : sharding.axes) count *= ir::pieces(digits);
  return count;
}

class Localiser {
 public:
  Localiser(const ir::ShardedProgram& program, const Assignment& assignment, const Graph& graph, Builder& b)
      : program_(program),
        assignment_(assignment),
        graph_(graph),
        b_(b),
        devices_(program.devices.total()),
        uses_(ir::count_uses(graph)),
        shards_(graph.size()) {}

  Values run(const Values& arguments, const Shardings& parameters, const Shardings& results) {
    for (Value i = 0; i < graph_.parameter_count; ++i) shards_[i] = {{arguments[i], parameters[i]}};
    const std::vector<bool> live = passes::find_live(graph_);
    for (Value value = graph_.parameter_count; value < graph_.size(); ++value) {
      if (!live[value] || is_made_on_demand(graph_, value)) continue;
      const Node& node = graph_[value];
      b_.location = node.location;
      try {
        shards_[value] = localise(value);
      } catch (const Error& error) {
        throw error.at(node.location, ir::info(node.op).name);
      }
    }
    Values values;
    for (size_t i = 0; i < results.size(); ++i) {
      b_.location = graph_[graph_.results[i]].location;
      values.push_back(fetch(graph_.results[i], results[i]));
    }
    return values;
  }

 private:
  using Shards = SmallVector<Shard, 1>;

  /// Null for a value that is made on demand.
  const Sharding* held(Value value) const { return shards_[value].empty() ? nullptr : &shards_[value][0].sharding; }

  /// The builder merges duplicates, so users that want the same sharding share its collectives.
  Value fetch(Value value, const Sharding& wanted) {
    return reshard(b_, held(value) != nullptr ? shards_[value][0] : make(graph_[value], wanted), wanted, devices_);
  }

  Shard make(const Node& node, const Sharding& wanted) {
    if (node.op == Op::Constant) return {b_.insert(node), Sharding::replicated(node.type.rank())};
    const ir::Type type = wanted.shard_of(node.type);
    if (node.op == Op::Broadcast)
      return {b_.broadcast(b_.insert(graph_[node.operands[0]]), type.dims), {wanted.axes, {}}};
    const Digits& digits = wanted.axes[node.number()];
    if (digits.empty()) return {b_.iota(type, node.number()), {wanted.axes, {}}};
    const DType counter = node.type.dims[node.number()] <= INT32_MAX ? DType::I32 : DType::I64;
    const Expr start = (Expr{&b_, own_piece(b_, digits)} * type.dims[node.number()]).to(counter);
    const Expr positions =
        start.wrap(b_.iota(type.with(counter), node.number())) + start.wrap(b_.broadcast(start, type.dims));
    return {positions.to(type.dtype), {wanted.axes, {}}};
  }

  Shards localise(Value value) {
    const Node& node = graph_[value];
    switch (node.op) {
      case Op::Result: return {shards_[node.operands[0]][node.number()]};
      case Op::Annotate: return {annotated(value)};
      case Op::Reshape: return {reshaped(value)};
      case Op::Barrier: return barrier(value);
      case Op::While:
      case Op::Case: return control_flow(value);
      default: return by_factors(value);
    }
  }

  Shard annotated(Value value) {
    const Value operand = graph_[value].operands[0];
    const Annotation& given = program_.annotations[graph_[value].number()];
    const Sharding& assigned = assignment_.of(graph_, value);
    if (given.kind == Annotation::Kind::Enter) return {fetch(operand, outside_of(given, assigned)), assigned};
    if (given.kind != Annotation::Kind::Leave) return {fetch(operand, assigned), assigned};
    const Sharding inside = inside_of(given, assigned);
    return {fetch(operand, inside), outside_of(given, inside)};
  }

  /// Partial sums pass through a linear op, so that they can be combined later, and fewer of them.
  Digits unreduced_through(const Node& node) const {
    static constexpr std::array kLinear = {Op::Add,       Op::Sub,   Op::Neg,        Op::Reshape,
                                           Op::Transpose, Op::Slice, Op::Concatenate};
    if (!contains(kLinear, node.op) || held(node.operands[0]) == nullptr) return {};
    const Digits& first = held(node.operands[0])->unreduced;
    const bool alike = std::ranges::all_of(node.operands, [&](Value operand) {
      return held(operand) != nullptr && held(operand)->unreduced == first &&
             (uses_[operand] == 1 || assignment_.of(graph_, operand).unreduced == first);
    });
    return alike ? first : Digits{};
  }

  Shard reshaped(Value value) {
    const Node& node = graph_[value];
    const Value operand = node.operands[0];
    const Dims& from = graph_.type(operand).dims;
    const Dims& to = node.type.dims;
    Sharding before = through_reshape(assignment_.of(graph_, value), to, from);
    if (const Sharding* now = held(operand)) {
      const Sharding kept = through_reshape(through_reshape(*now, from, to), to, from);
      if (total_pieces(kept) >= total_pieces(before)) {
        before = kept;
        before.unreduced = unreduced_through(node);
      }
    }
    Sharding after = through_reshape(before, from, to);
    after.unreduced = before.unreduced;
    return {b_.reshape(fetch(operand, before), after.shard_of(node.type).dims), after};
  }

  Shards barrier(Value value) {
    Values operands = graph_[value].operands;
    for (int64_t i = 0; i < length(operands); ++i) operands[i] = fetch(operands[i], assignment_.of(graph_, value, i));
    Shards shards;
    for (const Value result : b_.results(b_.add(Op::Barrier, operands)))
      shards.push_back({result, assignment_.of(graph_, value, length(shards))});
    return shards;
  }

  Shards control_flow(Value value) {
    const Node& node = graph_[value];
    const bool loops = node.op == Op::While;
    Values operands = loops ? Values{} : Values{fetch(node.operands[0], {})};
    Shardings parameters;
    std::vector<ir::Type> types;
    for (Value i = 0; i < node.region().parameter_count; ++i) {
      parameters.push_back(assignment_.of(node.region(), i));
      operands.push_back(fetch(node.operands[operands.size()], parameters.back()));
      types.push_back(b_.type(operands.back()));
    }
    Shardings results;
    for (int64_t i = 0; i < length(node.results()); ++i) results.push_back(assignment_.of(graph_, value, i));
    ir::Attributes attributes;
    for (const ir::Region& region : node.attributes->regions) {
      const bool is_test = loops && attributes.regions.empty();
      attributes.regions.push_back(b_.region(types, [&](Builder& inner, const Values& arguments) {
        return Localiser(program_, assignment_, *region, inner)
            .run(arguments, parameters, is_test ? Shardings(1) : results);
      }));
    }
    Shards shards;
    for (const Value result : b_.results(b_.add(node.op, operands, std::move(attributes), {})))
      shards.push_back({result, results[shards.size()]});
    return shards;
  }

  /// A reduced axis that all operands cut alike stays cut. Then the results have their say, and last the operands.
  Cuts choose_cuts(Value value, const Factors& factors, const Digits& unreduced) const {
    const Values& operands = graph_[value].operands;
    Cuts cuts(factors.count, unreduced);
    for (const int64_t factor : factors.reduced) {
      std::optional<Digits> common;
      for (size_t i = 0; i < operands.size(); ++i) {
        const int64_t axis = index_of(factors.operands[i], factor);
        if (axis < 0 || held(operands[i]) == nullptr) continue;
        const Digits& digits = held(operands[i])->axes[axis];
        common = common ? sublist(digits, 0, ir::common_prefix(*common, digits)) : digits;
      }
      if (common) cuts.offer(factor, *common);
    }
    for (int64_t i = 0; i < length(factors.results); ++i)
      cuts.offer(factors.results[i], assignment_.of(graph_, value, i));
    for (size_t i = 0; i < operands.size(); ++i) {
      if (held(operands[i]) != nullptr) cuts.offer(factors.operands[i], *held(operands[i]));
    }
    return cuts;
  }

  /// The node's attributes, with the sizes that they spell out reduced to those of the shards.
  ir::Attributes local_attributes(const Node& node, const Sharding& operand, const Shardings& results) const {
    ir::Attributes attributes = node.attributes ? *node.attributes : ir::Attributes{};
    for (size_t i = 0; i < attributes.results.size(); ++i)
      attributes.results[i] = results[i].shard_of(attributes.results[i]);
    const int list = node.op == Op::Slice          ? ir::slice::kLimit
                     : node.op == Op::Gather       ? int{ir::indexing::kSliceSizes}
                     : node.op == Op::DynamicSlice ? 0
                                                   : -1;
    for (size_t axis = 0; list >= 0 && axis < operand.axes.size(); ++axis)
      attributes.lists[list][axis] = ceil_div(attributes.lists[list][axis], ir::pieces(operand.axes[axis]));
    return attributes;
  }

  Shards by_factors(Value value) {
    const Node& node = graph_[value];
    if (node.operands.empty()) {
      Shards shards;
      for (const Value result : b_.results(b_.insert(node)))
        shards.push_back({result, Sharding::replicated(b_.rank(result))});
      return shards;
    }
    const Factors factors = factors_of(graph_, node);
    const Digits unreduced = unreduced_through(node);
    const Cuts cuts = choose_cuts(value, factors, unreduced);
    Digits partial;
    for (const int64_t factor : factors.reduced) append(partial, cuts.of(factor));
    std::ranges::sort(partial, std::greater(), &Digit::stride);

    Values operands;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      // Only one device of each group adds its updates to the original.
      const bool once = node.op == Op::Scatter && i == 0;
      operands.push_back(fetch(node.operands[i], cuts.sharding(factors.operands[i], once ? partial : unreduced)));
    }
    Shardings results;
    for (const Dims& result : factors.results) results.push_back(cuts.sharding(result, unreduced));
    ir::Type type = ir::has_trait(node.op, ir::kMultiple) ? ir::Type{} : results[0].shard_of(node.type);
    const bool widened = !partial.empty() && ir::is_narrow_float(type.dtype) && node.op != Op::Fold;
    if (widened) type.dtype = DType::F32;
    Values values = b_.results(
        b_.add(node.op, operands, local_attributes(node, cuts.sharding(factors.operands[0], {}), results), type));

    const std::optional<Op> combiner = node.op == Op::Reduce ? ir::combiner_of(node.region())
                                       : node.op == Op::Fold ? static_cast<Op>(node.number(ir::fold::kCombiner))
                                                             : Op::Add;
    if (!partial.empty() && combiner == Op::Add && !widened) {
      results[0].unreduced = partial;
    } else if (!partial.empty() && combiner) {
      values[0] = ir::all_reduce(b_, values[0], groups_along(partial, devices_), *combiner);
      if (widened) values[0] = b_.convert(values[0], node.type.dtype);
    } else if (!partial.empty()) {
      for (size_t i = 0; i < values.size(); ++i)
        operands[i] = ir::all_stack(b_, values[i], groups_along(partial, devices_), true);
      values = b_.results(b_.add(Op::Reduce, operands, ir::Attributes{{{0}}, node.attributes->regions}, {}));
    }
    Shards shards;
    for (size_t i = 0; i < values.size(); ++i) shards.push_back({values[i], results[i]});
    return shards;
  }

  const ir::ShardedProgram& program_;
  const Assignment& assignment_;
  const Graph& graph_;
  Builder& b_;
  int64_t devices_;
  std::vector<int32_t> uses_;
  /// For each node, its results as they were computed.
  std::vector<Shards> shards_;
};

/// Moves each shard to the device that `order` names, or back from there.
Value reorder(Builder& b, Value x, const Dims& order, ir::DeviceCount devices) {
  if (order.empty()) return x;
  Dims sources;
  for (int64_t replica = 0; replica < devices.replicas; ++replica) {
    for (const int64_t partition : order) sources.push_back(replica * devices.partitions + partition);
  }
  return ir::permute(b, x, sources);
}

}  // namespace

Graph localise(const ir::ShardedProgram& program, const Assignment& assignment) {
  const Graph& graph = program.program.graph;
  Shardings parameters;
  Shardings results;
  std::vector<ir::Type> types;
  for (Value i = 0; i < graph.parameter_count; ++i) {
    parameters.push_back(assignment.parameters[i].sharding);
    types.push_back(parameters[i].shard_of(graph.type(i)));
  }
  for (const Distribution& result : assignment.results) results.push_back(result.sharding);

  Builder b(types);
  Values values = b.parameters();
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = reorder(b, values[i], assignment.parameters[i].devices, program.devices);
  values = Localiser(program, assignment, graph, b).run(values, parameters, results);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = reorder(b, values[i], inverse_permutation(assignment.results[i].devices), program.devices);
  return b.finish(values);
}

}  // namespace hotforge::partition
