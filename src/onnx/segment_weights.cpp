#include "onnx/segment_weights.h"

#include "onnx/decoding.h"
#include "onnx/packing.h"
#include "onnx/segments.h"
#include "passes/extract.h"
#include "passes/precompute.h"
#include "passes/rewrite.h"
#include "runtime/executable.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::onnx {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;

/// A recipe seldom depends on a size, but a prompt and a token may each have their own.
constexpr size_t kKeptRecipes = 4;

ForkSafeMutex& mutex() {
  static auto* instance = new ForkSafeMutex;
  return *instance;
}

/// Copies the graph, with `replacement(builder, value)` for the values that it gives one for, and without what only
/// those need.
ir::Graph substituted(const ir::Graph& graph, const std::vector<ir::Type>& parameters,
                      const std::vector<bool>& is_given, FunctionRef<Value(ir::Builder&, Value)> replacement) {
  const passes::Extract part = passes::extract(graph, graph.results, [&](Value value) { return is_given[value]; });
  ir::Builder b(parameters, nullptr, ir::Builder::Duplicates::Keep);
  Values arguments;
  for (const Value source : part.sources) arguments.push_back(is_given[source] ? replacement(b, source) : source);
  return b.finish(b.inline_call(part.graph, arguments));
}

std::shared_ptr<const WeightRecipe> take_weights_out(ir::Graph& graph) {
  std::vector<bool> is_weight(graph.size());
  for (Value value = 0; value < graph.size(); ++value) is_weight[value] = passes::stand_in_number(graph, value) >= 0;
  if (!contains(is_weight, true)) return nullptr;
  const std::vector<bool> constant = passes::find_constants(graph);
  std::vector<bool> is_given = is_weight;
  for (Value value = 0; value < graph.size(); ++value) {
    const ir::Node& node = graph[value];
    const bool reads_weight = std::ranges::any_of(node.operands, [&](Value operand) { return is_weight[operand]; });
    if (reads_weight && constant[value]) is_weight[value] = true;
    // The passes prepare the weights of these, and would do so on every run for an argument.
    if (reads_weight && !constant[value] && (node.has_regions() || node.op == Op::Dot || node.op == Op::Convolution))
      throw NeedsWeights();
  }
  for (const Value value : passes::worth_storing(graph)) is_given[value] = is_weight[value];
  Values given;
  std::vector<ir::Type> parameters = graph.parameter_types();
  for (const Value source :
       passes::extract(graph, graph.results, [&](Value value) { return is_given[value]; }).sources) {
    if (!is_given[source]) continue;
    given.push_back(source);
    parameters.push_back(graph.type(source));
  }
  auto recipe = std::make_shared<WeightRecipe>(passes::extract(graph, given, [](Value) { return false; }).graph);
  recipe->digest = ir::digest(recipe->graph);
  graph = substituted(graph, parameters, is_given, [&](ir::Builder&, Value value) {
    return graph.parameter_count + static_cast<Value>(index_of(given, value));
  });
  return recipe;
}

Literals follow(const WeightRecipe& recipe, const Segment& segment, const runtime::Options& options) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  std::vector<bool> is_stand_in(recipe.graph.size());
  for (Value value = 0; value < recipe.graph.size(); ++value)
    is_stand_in[value] = passes::stand_in_number(recipe.graph, value) >= 0;
  const ir::Graph graph = substituted(recipe.graph, {}, is_stand_in, [&](ir::Builder& b, Value value) {
    const Tensor& tensor = *segment.constants[passes::stand_in_number(recipe.graph, value)].tensor;
    return passes::add_constant(b, tensor.type, tensor.data);
  });
  return passes::evaluate_constants(graph, graph.results, runtime::constant_evaluator(options.isa), *options.weights);
}

}  // namespace

std::shared_ptr<const WeightRecipe> prepare_segment(ir::Graph& graph, const runtime::Options& options) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  const auto changes = [&](const ir::Node& node) { return needs_packing(graph, node) || may_read_cache(graph, node); };
  if (std::ranges::any_of(graph.nodes, changes)) {
    passes::rewrite(graph, [&](ir::Builder& b, const ir::Node& node) {
      return needs_packing(b.graph(), node) ? packed_product(b, node, options.isa) : lower_for_decoding(b, node);
    });
  }
  return take_weights_out(graph);
}

std::shared_ptr<const Literals> PreparedWeights::get(const WeightRecipe& recipe, const Segment& segment,
                                                     const runtime::Options& options) {
  {
    const std::lock_guard lock(mutex());
    for (const auto& [digest, literals] : entries_) {
      if (digest == recipe.digest) return literals;
    }
  }
  auto literals = std::make_shared<const Literals>(follow(recipe, segment, options));
  // Released outside the lock.
  std::shared_ptr<const Literals> oldest;
  const std::lock_guard lock(mutex());
  if (entries_.size() == kKeptRecipes) {
    oldest = std::move(entries_.back().second);
    entries_.pop_back();
  }
  entries_.emplace(entries_.begin(), recipe.digest, literals);
  return literals;
}

}  // namespace hotforge::onnx
