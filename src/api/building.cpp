// A builder's regions, and what is built from regions: graphs, control flow and rewrites.

#include "api/building.h"

#include "passes/rewrite.h"

namespace hotforge {
namespace api {

ir::Graph OpenRegion::close(const ir::Values& results, const ir::Graph* outer, const ir::Values& captured) const {
  ir::Graph open = scope->graph();
  open.results = results;
  std::vector<ir::Type> types = open.types(parameters);
  if (outer != nullptr) append(types, outer->types(captured));
  ir::Builder closed(types, nullptr, ir::Builder::Duplicates::Keep);
  std::vector<ir::Value> mapped(open.size());
  for (ir::Value i = 0; i < length(parameters); ++i) mapped[parameters[i]] = i;
  for (ir::Value i = 0; i < length(captured); ++i) {
    if (const auto found = captures.find(captured[i]); found != captures.end())
      mapped[found->second] = static_cast<ir::Value>(parameters.size()) + i;
  }
  const std::vector<bool> live = passes::find_live(open);
  for (ir::Value value = 0; value < open.size(); ++value) {
    ir::Node& node = open.nodes[value];
    // An op keeps all its results, as it does when it is read from a file.
    if (node.op == ir::Op::Parameter || !(live[value] || (node.op == ir::Op::Result && live[node.operands[0]])))
      continue;
    for (ir::Value& operand : node.operands) operand = mapped[operand];
    mapped[value] = closed.insert(std::move(node));
  }
  for (ir::Value& result : open.results) result = mapped[result];
  return closed.finish(open.results);
}

void BuilderState::open() {
  require(regions.size() < kMaxDepth, "regions nest deeper than the limit of {}", kMaxDepth);
  auto builder = std::make_unique<ir::Builder>(std::vector<ir::Type>{}, nullptr, ir::Builder::Duplicates::Keep);
  builder->location = location;
  regions.push_back({std::make_shared<Scope>(Scope{.builder = std::move(builder), .owner = weak_from_this()})});
}

ir::Value BuilderState::placeholder(const ir::Type& type) { return ir().insert({ir::Op::Parameter, type}); }

ir::Value BuilderState::value(const Node& node) {
  const std::shared_ptr<Scope>& scope = Access::scope(node);
  auto region = std::ranges::find(regions, scope, &OpenRegion::scope);
  require(region != regions.end(), scope->owner.lock().get() == this
                                       ? fmt::runtime("a node is used outside the loop or branch that made it")
                                       : fmt::runtime("a node belongs to another builder or graph"));
  ir::Value value = node.id();
  const ir::Node& source = scope->graph()[value];
  require(!ir::has_trait(source.op, ir::kMultiple), "{} has several results; use its result nodes", node.op());
  if (region + 1 == regions.end()) return value;
  if (const std::optional<uint64_t> bits = ir::splat_bits(scope->graph(), value))
    return ir().splat_bits(source.type, *bits);
  while (++region != regions.end()) {
    const auto [capture, is_new] = region->captures.try_emplace(value);
    if (is_new) capture->second = region->scope->builder->insert({ir::Op::Parameter, source.type});
    value = capture->second;
  }
  return value;
}

ir::Values BuilderState::values(const Nodes& nodes) {
  ir::Values list;
  for (const Node& node : nodes) list.push_back(value(node));
  return list;
}

Nodes BuilderState::nodes(const ir::Values& values) const {
  Nodes list;
  for (const ir::Value value : values) list.push_back(node(value));
  return list;
}

BuilderState::Built BuilderState::region(const std::vector<ir::Type>& parameters, const GraphBuilder::Body& body) {
  require(body != nullptr, "a body is empty");
  open();
  struct Restore {
    ~Restore() {
      state.regions.pop_back();
      state.location = location;
      state.in_call = true;
    }
    BuilderState& state;
    Location location;
  } const restore{*this, location};
  for (const ir::Type& type : parameters) regions.back().parameters.push_back(placeholder(type));
  ir::Values results = values(body(nodes(regions.back().parameters)));
  return {std::move(regions.back()), std::move(results)};
}

BuilderState::CallScope::CallScope(BuilderState& state, const CallSite& site)
    : state(state), nested(std::exchange(state.in_call, true)) {
  if (!nested && !state.rewriting) state.location = {Location::intern(site.file_name()), site.line(), site.column()};
  state.ir().location = state.location;
}

}  // namespace api

namespace {

using api::Access;
using api::BuilderState;
using ir::Op;

/// The calls that a user's function makes are located on their own.
GraphBuilder::Body users(BuilderState& state, GraphBuilder::Body body) {
  return [&state, body = std::move(body)](const Nodes& parameters) {
    state.in_call = false;
    return body(parameters);
  };
}

/// All regions of one op take the same outer values, after the op's own operands.
Nodes add_control_flow(BuilderState& state, Op op, ir::Values operands, const std::vector<BuilderState::Built>& built) {
  ir::Values captured;
  for (const auto& [region, results] : built) {
    for (const auto& [outer, inner] : region.captures) {
      if (!contains(captured, outer)) captured.push_back(outer);
    }
  }
  ir::Builder& b = state.ir();
  ir::Attributes attributes;
  for (const auto& [region, results] : built)
    attributes.regions.push_back(std::make_shared<const ir::Graph>(region.close(results, &b.graph(), captured)));
  append(operands, captured);
  return state.nodes(b.results(b.add(op, std::move(operands), std::move(attributes), {})));
}

std::vector<ir::Type> result_types(const BuilderState::Built& built) {
  return built.region.scope->graph().types(built.results);
}

ir::Graph rewritten(const ir::Graph& graph, const RewriteRule& rule, int64_t& replaced) {
  const auto state = std::make_shared<BuilderState>();
  state->rewriting = true;
  state->open();
  auto builder = Access::make<GraphBuilder>(state);
  const std::vector<bool> live = passes::find_live(graph);
  std::vector<ir::Value> mapped(graph.size());
  for (ir::Value value = 0; value < graph.size(); ++value) {
    ir::Node node = graph[value];
    if (!live[value] && node.op != Op::Parameter && !(node.op == Op::Result && live[node.operands[0]])) continue;
    for (ir::Value& operand : node.operands) operand = mapped[operand];
    if (node.has_regions()) {
      std::vector<ir::Region> regions;
      for (const ir::Region& region : node.attributes->regions)
        regions.push_back(std::make_shared<const ir::Graph>(rewritten(*region, rule, replaced)));
      node = passes::with_regions(std::move(node), std::move(regions));
    }
    mapped[value] = state->ir().insert(node);
    if (node.op == Op::Parameter) state->regions[0].parameters.push_back(mapped[value]);
    if (node.op == Op::Parameter || ir::has_trait(node.op, ir::kMultiple) || !live[value]) continue;
    state->location = node.location;
    const Node offered = state->node(mapped[value]);
    const Node replacement = rule(builder, offered);
    if (!replacement || replacement == offered) continue;
    mapped[value] = state->call(offered.op(), {}, [&] {
      require(replacement.type() == offered.type(), "a rule replaced {} by {}", node.type,
              replacement.type().to_string());
      return state->value(replacement);
    });
    ++replaced;
  }
  ir::Values results = graph.results;
  for (ir::Value& result : results) result = mapped[result];
  return state->regions[0].close(results);
}

}  // namespace

int64_t Graph::rewrite(const RewriteRule& rule) {
  require(rule != nullptr, "the rule is empty");
  int64_t replaced = 0;
  *this = api::with_body(*this, rewritten(api::body_of(*this), rule, replaced));
  return replaced;
}

GraphBuilder::GraphBuilder() : state_(std::make_shared<BuilderState>()) { state_->open(); }

Graph GraphBuilder::build(const Nodes& outputs, std::vector<std::string> names, CallSite site) {
  return state_->call("build", site, [&] {
    require(state_->regions.size() == 1 && !state_->rewriting, "cannot be called in a loop, a branch or a rewrite");
    require(names.empty() || names.size() == outputs.size(), "{} outputs got {} names", outputs.size(), names.size());
    for (int64_t i = 0; i < length(names); ++i)
      require(index_of(names, names[i]) == i, "two outputs are named '{}'", names[i]);
    const ir::Values results = state_->values(outputs);
    return api::make_graph({{.graph = state_->regions[0].close(results)}, state_->input_names, std::move(names)});
  });
}

Node GraphBuilder::input(const std::string& name, const TensorType& type, CallSite site) {
  return state_->call("input", site, [&] {
    require(state_->regions.size() == 1 && !state_->rewriting, "cannot be called in a loop, a branch or a rewrite");
    require(!contains(state_->input_names, name), "there already is an input named '{}'", name);
    const ir::Value value = state_->placeholder(api::to_ir(type));
    state_->regions[0].parameters.push_back(value);
    state_->input_names.push_back(name);
    return state_->node(value);
  });
}

Nodes GraphBuilder::while_loop(const Nodes& initial, const std::function<Node(const Nodes&)>& condition,
                               const Body& body, CallSite site) {
  return state_->call("while_loop", site, [&] {
    const ir::Values operands = state_->values(initial);
    const std::vector<ir::Type> types = state_->ir().graph().types(operands);
    const std::vector built = {
        state_->region(types, users(*state_, [&](const Nodes& carries) { return Nodes{condition(carries)}; })),
        state_->region(types, users(*state_, body))};
    require(result_types(built[0])[0] == ir::Type{}, "the condition should be a scalar boolean, and is {}",
            result_types(built[0])[0]);
    require(result_types(built[1]) == types, "the body takes ({}) and returns ({})", fmt::join(types, ", "),
            fmt::join(result_types(built[1]), ", "));
    return add_control_flow(*state_, Op::While, operands, built);
  });
}

Nodes GraphBuilder::switch_case(const Operand& index, const std::vector<std::function<Nodes()>>& branches) {
  return state_->call("switch_case", index.site, [&] {
    const ir::Value chosen = state_->value(index.node);
    require(state_->ir().type(chosen) == ir::Type{ir::DType::I32, {}}, "the index should be tensor<i32>, and is {}",
            state_->ir().type(chosen));
    require(!branches.empty(), "needs a branch");
    // Each branch takes all that any branch reads, which grows with the square of their number. So many become a tree.
    if (constexpr int64_t kMostBranches = 32; length(branches) > kMostBranches) {
      const int64_t share = ceil_div(length(branches), kMostBranches);
      const Node clamped = select(less(index, 0), length(branches) - 1, minimum(index, length(branches) - 1));
      const Node within = remainder(clamped, share);
      std::vector<std::function<Nodes()>> groups;
      for (int64_t first = 0; first < length(branches); first += share)
        groups.emplace_back([&, first] {
          return switch_case(within, sublist(branches, first, std::min(first + share, length(branches))));
        });
      return switch_case(divide(clamped, share), groups);
    }
    std::vector<BuilderState::Built> built;
    for (const auto& branch : branches) {
      built.push_back(state_->region({}, users(*state_, [&](const Nodes&) { return branch(); })));
      require(result_types(built.back()) == result_types(built[0]), "one branch returns ({}) and another ({})",
              fmt::join(result_types(built[0]), ", "), fmt::join(result_types(built.back()), ", "));
    }
    return add_control_flow(*state_, Op::Case, {chosen}, built);
  });
}

Nodes GraphBuilder::if_else(const Operand& condition, const std::function<Nodes()>& if_true,
                            const std::function<Nodes()>& if_false) {
  return state_->call("if_else", condition.site, [&] {
    require(condition.node.type() == TensorType{DType::Bool, {}}, "the condition should be a scalar boolean, and is {}",
            condition.node.type().to_string());
    return switch_case(convert(condition, DType::I32), {if_false, if_true});
  });
}

Nodes GraphBuilder::reduce(const Nodes& inputs, const Nodes& initial, const Axes& axes, const Body& combine,
                           CallSite site) {
  return state_->call("reduce", site, [&] {
    require(!inputs.empty() && inputs.size() == initial.size(), "needs one initial value for each input");
    ir::Builder& b = state_->ir();
    const ir::Values operands = passes::concat(state_->values(inputs), state_->values(initial));
    const auto [region, results] = state_->region(passes::scalar_types(b, operands), users(*state_, combine));
    require(region.captures.empty(), "the function may use only its arguments and constants");
    const int64_t rank = b.rank(operands[0]);
    ir::Attributes attributes{{axes.empty() ? sequence(0, rank) : api::normal_axes(axes, rank)},
                              {std::make_shared<const ir::Graph>(region.close(results))}};
    return state_->nodes(b.results(b.add(Op::Reduce, operands, std::move(attributes), {})));
  });
}

Nodes GraphBuilder::call(const Graph& graph, const Nodes& arguments, CallSite site) {
  return state_->call("call", site, [&] {
    const ir::Graph& callee = api::body_of(graph);
    const ir::Values values = state_->values(arguments);
    const std::vector<ir::Type> types = state_->ir().graph().types(values);
    require(types == callee.parameter_types(), "the graph takes ({}), and got ({})",
            fmt::join(callee.parameter_types(), ", "), fmt::join(types, ", "));
    return state_->nodes(state_->ir().inline_call(callee, values));
  });
}

}  // namespace hotforge
