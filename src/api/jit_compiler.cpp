#include "api/compiled.h"
#include "inspect/profile.h"
#include "ir/normalise.h"
#include "runtime/program_cache.h"
#include "support/thread_pool.h"

namespace hotforge {
namespace api {

struct CompilerState {
  runtime::Options options;
  PassManager passes;
  runtime::ProgramCache cache;
};

passes::Level to_level(int level) {
  require(level >= 0 && level <= 3, "the optimisation level is {}, and should be 0 to 3", level);
  return static_cast<passes::Level>(level);
}

namespace {

std::vector<bool> refused_producers(const ir::Graph& graph, const FusionPredicate& may_fuse) {
  // The predicate may keep its nodes.
  const auto scope = scope_of(std::make_shared<const ir::Graph>(graph));
  std::vector<bool> refused(graph.size());
  for (ir::Value consumer = 0; consumer < graph.size(); ++consumer) {
    if (ir::is_opaque(graph[consumer].op)) continue;
    for (const ir::Value producer : graph[consumer].operands) {
      const ir::Op op = graph[producer].op;
      if (ir::is_opaque(op) || op == ir::Op::Constant || ir::splat_bits(graph, producer)) continue;
      refused[producer] = refused[producer] || !may_fuse(Access::node(scope, producer), Access::node(scope, consumer));
    }
  }
  return refused;
}

}  // namespace

runtime::Options to_runtime(const CompileOptions& given) {
  runtime::Options options = runtime::Options::from_environment();
  if (given.level) options.level = to_level(*given.level);
  if (given.tier) options.tier = static_cast<runtime::Tier>(*given.tier);
  options.threads = given.threads.value_or(options.threads);
  require(options.threads > 0 && options.threads <= kMaxThreads, "the number of threads is {}, and should be 1 to {}",
          options.threads, kMaxThreads);
  if (given.device) options.device = static_cast<DeviceKind>(*given.device);
  options.check_nans = given.check_nans.value_or(options.check_nans);
  options.fusion.strategy = static_cast<schedule::FusionPolicy::Strategy>(given.fusion);
  if (given.may_fuse) {
    options.fusion.refused = [may_fuse = given.may_fuse](const ir::Graph& graph) {
      return refused_producers(graph, may_fuse);
    };
  }
  return options;
}

runtime::Options options_for(const Graph& graph, runtime::Options options) {
  const GraphData& data = static_data(graph);
  options.weights = data.weights;
  if (const auto& gpu = data.gpu)
    options.gpu = {gpu->choose_layouts, gpu->fuse_ops, gpu->merge_launches, gpu->use_matrix_units};
  return options;
}

}  // namespace api

using api::Access;

std::vector<Tensor> Executable::execute(const std::vector<Tensor>& inputs) const {
  const auto& [signature, executable, session] = Access::data(*this);
  if (session) {
    require(inputs.size() == signature.input_names.size(), "the model takes {} inputs, and got {}",
            signature.input_names.size(), inputs.size());
    NamedTensors named;
    for (size_t i = 0; i < inputs.size(); ++i) named[signature.input_names[i]] = inputs[i];
    return api::run_session(*session, named);
  }
  signature.check(inputs);
  SmallVector<runtime::Argument, 8> arguments;
  std::vector<Allocation> copies;
  for (ir::Value i = 0; i < length(inputs); ++i)
    arguments.push_back({ir::normalised(executable->graph().type(i), inputs[i].data(), copies)});
  SmallVector<Allocation, 4> results(signature.outputs.size());
  executable->run({arguments.data(), arguments.size()}, {results.data(), results.size()});
  std::vector<Tensor> outputs;
  outputs.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i)
    outputs.push_back(Access::tensor(signature.outputs[i], std::move(results[i])));
  return outputs;
}

NamedTensors Executable::execute_named(const NamedTensors& inputs) const {
  const auto& [signature, executable, session] = Access::data(*this);
  std::vector<Tensor> outputs = session ? api::run_session(*session, inputs) : execute(signature.in_order(inputs));
  NamedTensors named;
  for (size_t i = 0; i < outputs.size(); ++i) named[signature.output_names[i]] = std::move(outputs[i]);
  return named;
}

Explanation Executable::explain(const std::vector<Tensor>& inputs) const {
  const std::vector<inspect::ProgramProfile> programs = inspect::profile([&] { execute(inputs); });
  return {inspect::to_text(programs), inspect::to_graphviz(programs)};
}

JitCompiler::JitCompiler(const CompileOptions& options)
    : state_(std::make_shared<api::CompilerState>(api::to_runtime(options), options.passes)) {
  require(state_->options.device != DeviceKind::Metal, "Metal has no runtime yet; a CodeGenerator gives its source");
  runtime::device_memory(state_->options.device);
}

Executable JitCompiler::compile(const Graph& graph) const {
  Graph changed = graph;
  state_->passes.run(changed);
  const api::GraphData& data = Access::data(changed);
  auto compiled = std::make_shared<api::ExecutableData>();
  if (data.model) {
    compiled->signature.input_names = data.input_names;
    compiled->signature.output_names = data.output_names;
    compiled->session = data.model->session->with_options(state_->options);
  } else {
    const runtime::Options options = api::options_for(changed, state_->options);
    compiled->signature = api::Signature(changed);
    compiled->executable = state_->cache.compile(api::undonated(changed), ir::digest(data.program.graph), options);
  }
  return Access::make<Executable>(std::move(compiled));
}

CacheStats JitCompiler::cache_stats() const {
  const runtime::CacheStats stats = state_->cache.stats();
  return {stats.entries, stats.capacity, stats.bytes, stats.hits, stats.misses};
}

void JitCompiler::clear_cache() { state_->cache.clear(); }

}  // namespace hotforge
