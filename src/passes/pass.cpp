#include "passes/pass.h"

#include <array>

#include "ir/numerics.h"
#include "passes/inference.h"
#include "passes/passes.h"

namespace hotforge::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;

struct Row {
  std::string_view name;
  /// The pass runs only if some node satisfies this.
  bool (*applies_to)(const Node&);
  PassStats (*run)(Graph&, const PassOptions&);
};

template <PassStats (*kRun)(Graph&)>
PassStats plain(Graph& graph, const PassOptions&) {
  return kRun(graph);
}

template <Op... kOps>
bool is_one_of(const Node& node) {
  return ((node.op == kOps) || ...);
}

bool always(const Node&) { return true; }

bool is_large_product(const Node& node) {
  return node.op == Op::Dot && node.type.bytes() >= numerics::large_values::kLeastBandedBytes;
}

bool is_complex_result(const Node& node) { return node.op == Op::Result && ir::is_complex(node.type.dtype); }

constexpr auto kRows = std::to_array<Row>({
    {"expand", always, plain<expand>},
    {"column-fft", is_one_of<Op::Fft>, plain<transform_columns>},
    {"split-complex", is_complex_result, plain<split_complex>},
    {"expand-types", has_expanded_type, plain<expand_types>},
    {"cse", always, plain<merge_duplicates>},
    {"dead-code", always, plain<remove_dead_code>},
    {"fold-constants", is_one_of<Op::Constant, Op::Iota>, fold_constants},
    {"simplify", always, plain<simplify>},
    {"reduce-strength", is_one_of<Op::Div, Op::Rem, Op::Pow, Op::Atan2, Op::Shl>, plain<reduce_strength>},
    {"hoist", is_one_of<Op::While, Op::Case>, plain<hoist>},
    {"sparse-sums", is_one_of<Op::While>, plain<add_sparse_sums>},
    {"layout", is_one_of<Op::Transpose>, plain<improve_layout>},
    {"expand-for-gpu", is_one_of<Op::Fft, Op::Scan, Op::Scatter>, plain<expand_for_gpu>},
    {"absorb-transposes", is_one_of<Op::Transpose>, plain<absorb_transposes>},
    {"narrow-products", is_one_of<Op::Dot>, narrow_products},
    {"unpack", is_one_of<Op::PackedDot, Op::ScaledDot>, plain<unpack_products>},
    {"cut-large-values", is_large_product, plain<cut_large_values>},
    {"attention", is_one_of<Op::Dot>, plain<fuse_attention>},
    {"lower-products", is_one_of<Op::Dot, Op::Fold, Op::Scatter>, lower_products},
    {"contract", is_one_of<Op::Mul>, plain<contract_multiplies>},
    {"fold-scales", is_one_of<Op::Convolution>, plain<fold_scales>},
    {"channels-last", is_one_of<Op::Convolution>, plain<put_channels_last>},
    {"precompute", is_one_of<Op::Constant>, precompute},
});

class BuiltInPass : public OptimizationPass {
 public:
  BuiltInPass(const Row& row, PassOptions options) : row_(row), options_(std::move(options)) {}
  std::string name() const override { return std::string(row_.name); }
  bool should_run(const Graph& graph) const override { return ir::any_node(graph, row_.applies_to); }

  PassStats run(Graph& graph) override {
    const int64_t before = ir::total_nodes(graph);
    PassStats stats = row_.run(graph, options_);
    stats.nodes_removed = std::max<int64_t>(0, before - ir::total_nodes(graph));
    return stats;
  }

 private:
  const Row& row_;
  PassOptions options_;
};

}  // namespace

std::unique_ptr<OptimizationPass> make_pass(std::string_view name, const PassOptions& options) {
  const auto* row = std::ranges::find(kRows, name, &Row::name);
  require(row != kRows.end(), "there is no pass named {}; the passes are: {}", name, fmt::join(pass_names(), ", "));
  return std::make_unique<BuiltInPass>(*row, options);
}

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const Row& row : kRows) names.emplace_back(row.name);
  return names;
}

PassManager::PassManager(Level level, const PassOptions& options) {
  const auto from = [&](Level least, std::string_view name) {
    if (level >= least) add(make_pass(name, options));
  };
  const bool gpu = options.target.is_gpu();
  if (gpu) from(Level::O0, "unpack");
  if (options.weights) {
    from(Level::O3, "fold-scales");
    from(Level::O3, "channels-last");
  }
  // Reducers and comparators are recognised before narrow types hide their meaning.
  from(Level::O0, "expand");
  from(Level::O2, "sparse-sums");
  if (!gpu) from(Level::O2, "column-fft");
  from(Level::O2, "split-complex");
  from(Level::O0, "expand-types");
  if (options.target.matrix_units) from(Level::O0, "narrow-products");
  if (level == Level::O1) from(Level::O1, "cse");
  from(Level::O2, "simplify");
  if (!gpu) from(Level::O2, "cut-large-values");
  // Before a conversion of weights can leave a loop.
  if (!gpu) from(Level::O0, "narrow-products");
  // Constants sink into loops here, in time to be folded; and products learn which operands never change.
  from(Level::O2, "hoist");
  from(Level::O1, "fold-constants");
  from(Level::O2, "reduce-strength");
  if (options.target.matrix_units) from(Level::O2, "attention");
  from(Level::O3, "layout");
  if (gpu) from(Level::O0, "expand-for-gpu");
  from(Level::O0, "lower-products");
  from(Level::O2, "simplify");
  from(Level::O2, "hoist");
  if (options.weights) from(Level::O1, "precompute");
  from(Level::O0, "dead-code");
  // Last, because it needs exact use counts and hides multiplies from the other rules. In ONNX each node rounds its
  // own result, and models count on that.
  if (!options.weights) from(Level::O3, "contract");
}

PassStats PassManager::run(Graph& graph, const Observer& observer) const {
  PassStats total;
  for (const auto& pass : passes_) {
    if (!pass->should_run(graph)) continue;
    const PassStats stats = pass->run(graph);
    total.nodes_removed += stats.nodes_removed;
    total.nodes_fused += stats.nodes_fused;
    total.nodes_modified += stats.nodes_modified;
    if (observer) observer(*pass, stats, graph);
  }
  return total;
}

}  // namespace hotforge::passes
