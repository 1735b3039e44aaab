#include "passes/precompute.h"

#include "ir/view.h"
#include "passes/extract.h"
#include "passes/replaceable.h"
#include "passes/rewrite.h"
#include "support/fork_safe_mutex.h"
#include "support/thread_pool.h"

namespace hotforge::passes {
namespace {

/// Up to this size an array is stored even if it is larger than what it is made from.
constexpr int64_t kSmallBytes = 64 << 10;
constexpr int kSearchBudget = 64;
constexpr std::string_view kStandIn = "hotforge.stand_in";

ForkSafeMutex& cache_mutex() {
  static auto* mutex = new ForkSafeMutex;
  return *mutex;
}

bool is_evaluable(Op op) {
  return ir::has_trait(op, ir::kElementwise) || ir::has_trait(op, ir::kMovement) || op == Op::Constant ||
         op == Op::Iota || op == Op::Fold || op == Op::Scan || op == Op::Dot || op == Op::Pack || op == Op::PackedDot ||
         op == Op::Reinterpret;
}

bool is_constant_within(const Graph& graph, Value value, int& budget) {
  if (--budget < 0) return false;
  if (stand_in_number(graph, value) >= 0) return true;
  return is_evaluable(graph[value].op) && std::ranges::all_of(graph[value].operands, [&](Value operand) {
           return is_constant_within(graph, operand, budget);
         });
}

Digest recipe_of(const Node& node, const std::vector<Digest>& earlier) {
  Hasher hasher;
  hasher.add(node.op, node.type.dtype, node.operands.size());
  hasher.add_list(node.type.dims);
  for (const Value operand : node.operands) hasher.add_digest(earlier[operand]);
  for (size_t i = 0; node.attributes && i < node.attributes->lists.size(); ++i)
    hasher.add_list(node.attributes->lists[i]);
  if (node.op == Op::Constant) hasher.add_digest(node.attributes->literal->digest());
  return hasher.finish();
}

/// What only points into an array is free, and what is larger than its sources is cheaper to compute than to load.
bool is_worth_storing(const Graph& graph, Value value, int64_t source_bytes) {
  const Node& node = graph[value];
  if (node.op == Op::Constant || node.op == Op::Result || node.op == Op::Iota || node.op == Op::Broadcast ||
      node.op == Op::Windows)
    return false;
  if (ir::is_reindexing(node.op))
    return node.op == Op::Transpose && node.type.bytes() <= std::max(source_bytes, kSmallBytes);
  const bool fuses = ir::has_trait(node.op, ir::kElementwise) || ir::has_trait(node.op, ir::kMovement);
  return !fuses || node.type.bytes() <= std::max(source_bytes, kSmallBytes);
}

void precompute_graph(Graph& graph, const Evaluator& evaluator, WeightCache& cache, PassStats& stats) {
  const Values stored = worth_storing(graph);
  const std::vector<WeightCache::Entry> entries = evaluate_constants(graph, stored, evaluator, cache);
  for (size_t i = 0; i < stored.size(); ++i) {
    Node& node = graph.nodes[stored[i]];
    node.op = Op::Constant;
    node.operands.clear();
    node.attributes = std::make_shared<const ir::Attributes>(ir::Attributes{.literal = entries[i]});
  }
  stats.nodes_modified += length(stored);
}

}  // namespace

WeightCache::Entry WeightCache::find(Digest recipe) {
  const std::lock_guard lock(cache_mutex());
  const auto found = entries_.find(recipe);
  return found != entries_.end() ? found->second.lock() : nullptr;
}

WeightCache::Entry WeightCache::insert(Digest recipe, Entry entry) {
  const std::lock_guard lock(cache_mutex());
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const auto& known) { return known.second.expired(); });
    sweep_at_ = 2 * entries_.size() + 1024;
  }
  if (Entry first = entries_[recipe].lock()) return first;
  entries_[recipe] = entry;
  return entry;
}

Value add_stand_in(Builder& b, const Type& type, int64_t number) {
  auto target = std::make_shared<const ir::CallTarget>(
      ir::CallTarget{.name = std::string(kStandIn), .config = {.bytes = fmt::to_string(number)}});
  return b.result(b.add(Op::CustomCall, {}, {.lists = {{0}}, .results = {type}, .target = std::move(target)}, {}), 0);
}

int64_t stand_in_number(const Graph& graph, Value value) {
  if (graph[value].op != Op::Result) return -1;
  const Node& call = graph[graph[value].operands[0]];
  const bool is_stand_in = call.op == Op::CustomCall && call.attributes->target->name == kStandIn;
  return is_stand_in ? std::strtoll(call.attributes->target->config.bytes.c_str(), nullptr, 10) : -1;
}

std::vector<bool> find_constants(const Graph& graph) {
  std::vector<bool> constant(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    constant[value] = stand_in_number(graph, value) >= 0 ||
                      (is_evaluable(graph[value].op) &&
                       std::ranges::all_of(graph[value].operands, [&](Value operand) { return constant[operand]; }));
  }
  return constant;
}

bool is_constant(const Graph& graph, Value value) {
  int budget = kSearchBudget;
  return is_constant_within(graph, value, budget);
}

Values worth_storing(const Graph& graph) {
  const std::vector<bool> constant = find_constants(graph);
  // Of the largest constant that each value reads.
  std::vector<int64_t> source_bytes(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!constant[value]) continue;
    if (node.op == Op::Constant || node.op == Op::Result) source_bytes[value] = node.type.bytes();
    for (const Value operand : node.operands)
      source_bytes[value] = std::max(source_bytes[value], source_bytes[operand]);
  }
  std::vector<bool> needed(graph.size());
  // A routine reads its operands from memory, so each run would store them if this did not.
  std::vector<bool> in_memory(graph.size());
  for (const Value result : graph.results) needed[result] = true;
  Values stored;
  for (Value value = graph.size() - 1; value >= 0; --value) {
    const Node& node = graph[value];
    if (!needed[value] && !ir::has_effects(node)) continue;
    if (constant[value] && is_worth_storing(graph, value, in_memory[value] ? INT64_MAX : source_bytes[value])) {
      stored.push_back(value);
      continue;
    }
    const bool pins = node.op == Op::Dot || node.op == Op::PackedDot || node.op == Op::ScaledDot ||
                      (in_memory[value] && ir::is_reindexing(node.op));
    for (const Value operand : node.operands) {
      needed[operand] = true;
      if (pins) in_memory[operand] = true;
    }
  }
  return stored;
}

std::vector<WeightCache::Entry> evaluate_constants(const Graph& graph, const Values& values, const Evaluator& evaluator,
                                                   WeightCache& cache) {
  if (values.empty()) return {};
  const std::vector<bool> constant = find_constants(graph);
  std::vector<Digest> recipes(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    if (constant[value]) recipes[value] = recipe_of(graph[value], recipes);
  }
  std::vector<WeightCache::Entry> entries;
  Dims missing;
  for (const Value value : values) {
    entries.push_back(graph[value].op == Op::Constant ? graph[value].attributes->literal : cache.find(recipes[value]));
    if (!entries.back()) missing.push_back(length(entries) - 1);
  }
  // One at a time, so that the arrays in between are small, and reuse each other's memory.
  parallel_for(cache.threads(), length(missing), [&](int64_t index) {
    const Value value = values[missing[index]];
    Graph part = extract(graph, {value}, [](Value) { return false; }).graph;
    entries[missing[index]] = cache.insert(recipes[value], evaluate_and_replace(std::move(part), evaluator));
  });
  return entries;
}

PassStats precompute(Graph& graph, const PassOptions& options) {
  WeightCache own(1);
  WeightCache& cache = options.weights ? *options.weights : own;
  PassStats stats;
  for_each_graph(graph, [&](Graph& each) { precompute_graph(each, options.evaluator, cache, stats); });
  return stats;
}

}  // namespace hotforge::passes
