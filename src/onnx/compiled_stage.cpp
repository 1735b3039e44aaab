// The layers of a transformer differ only in their weights. So its graph is cut before each product by a weight, and
// the weights become arguments of the parts. All layers then share a few parts, and a new size plans only those that it
// changes: for the next token of a decoder, that is one attention.

#include "onnx/compiled_stage.h"

#include "onnx/decoding.h"
#include "passes/inference.h"
#include "passes/rewrite.h"
#include "runtime/interrupt.h"
#include "runtime/planning.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::onnx {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;

/// A second copy of a smaller matrix costs little, and a product by one may do better inside a kernel.
constexpr int64_t kLeastPackedElements = 16384;
/// Fewer columns would leave most of a panel empty.
constexpr int64_t kLeastPackedColumns = 16;
/// Two layers of a transformer have this many products. With fewer, nothing repeats.
constexpr int64_t kLeastProducts = 8;
/// A part sees the value of a smaller constant, which may simplify it.
constexpr int64_t kLeastPassedElements = 16;
/// Bounds the recursion, and what a part repeats of the others.
constexpr int kLongestRepeatedChain = 24;

ForkSafeMutex& mutex() {
  static auto* instance = new ForkSafeMutex;
  return *instance;
}

bool is_view(Op op) { return op == Op::Broadcast || op == Op::Reshape || op == Op::Transpose || op == Op::Slice; }

bool needs_packing(const ir::Graph& graph, const ir::Node& node) {
  using namespace ir::dot;
  return node.op == Op::Dot && node.list(kRhsBatch).empty() && node.list(kRhsContract).size() == 1 &&
         node.type.elements() > 0 && node.type.dtype == ir::DType::F32 &&
         is_worth_packing(graph.type(node.operands[1]), node.number(kRhsContract)) &&
         passes::is_constant(graph, node.operands[1]);
}

/// A product by a weight, or the terms of one that is written as a sum.
bool reads_weight(const ir::Graph& graph, const ir::Node& node) {
  if (node.op == Op::PackedDot) return true;
  return node.op == Op::Mul && node.type.elements() >= kLeastPackedElements / 2 &&
         graph[node.operands[0]].op == Op::Broadcast && graph[node.operands[1]].op != Op::Broadcast &&
         passes::is_constant(graph, node.operands[1]);
}

bool is_worth_cutting(const ir::Graph& graph, const runtime::Options& options) {
  // The passes for convolutions must see the weights and the whole network, and a NaN must be blamed on its own layer.
  if (options.device != DeviceKind::Cpu || options.check_nans || graph.has_effects) return false;
  int64_t products = 0;
  for (const ir::Node& node : graph.nodes) {
    if (node.op == Op::Convolution) return false;
    products += static_cast<int64_t>(reads_weight(graph, node) || needs_packing(graph, node));
  }
  return products >= kLeastProducts;
}

/// A part cannot prepare a weight that it gets as an argument, so that is done for the whole graph.
void prepare(ir::Graph& graph, const runtime::Options& options) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  const auto changes = [&](const ir::Node& node) { return needs_packing(graph, node) || may_read_cache(graph, node); };
  if (std::ranges::any_of(graph.nodes, changes)) {
    passes::rewrite(graph, [&](ir::Builder& b, const ir::Node& node) {
      if (!needs_packing(b.graph(), node)) return lower_for_decoding(b, node);
      const Value packed = add_pack(b, node.operands[1], node.number(ir::dot::kRhsContract), options.isa);
      return b.add(Op::PackedDot, {node.operands[0], packed}, {Dims{}, node.list(ir::dot::kLhsContract)}, node.type);
    });
  }
  passes::precompute(graph, {runtime::target_of(options), runtime::constant_evaluator(options.isa), options.weights});
}

}  // namespace

class Cutter {
 public:
  Cutter(const ir::Graph& graph, CompiledStage& stage) : graph_(graph), stage_(stage), facts_(graph.size()) {
    assign_parts();
    find_readers();
  }

  void compile(const runtime::Options& options, PartCache& cache) {
    stage_.slot_count_ = graph_.parameter_count;
    for (Value value = 0; value < graph_.parameter_count; ++value) facts_[value].slot = value;
    stage_.results_.resize(graph_.results.size());
    std::vector<Values> roots(part_count_);
    std::vector<Dims> delivered(part_count_);
    for (Value value = 0; value < graph_.size(); ++value) {
      if (facts_[value].crosses && !facts_[value].repeats && graph_[value].op != Op::Parameter)
        roots[facts_[value].part].push_back(value);
    }
    for (int64_t i = 0; i < length(graph_.results); ++i) delivered[facts_[graph_.results[i]].part].push_back(i);
    for (int32_t part = 0; part < part_count_; ++part)
      add_part(part, std::move(roots[part]), delivered[part], options, cache);
    free_early();
  }

 private:
  struct Facts {
    int32_t part = 0;
    /// Of views and constants, which each part that reads them computes for itself.
    int chain = 0;
    bool repeats = false;
    bool is_constant = false;
    /// The first part that reads it, and whether a part other than that, or than its own, does.
    int32_t reader = -1;
    bool crosses = false;
    /// Something that reads it gains from knowing its value.
    bool is_inspected = false;
    bool only_scales = true;
    Value slot = ir::kNoValue;
    int32_t visited_in = -1;
    Value local = ir::kNoValue;
  };

  Value viewed(Value value) const {
    for (int i = 0; i < kLongestRepeatedChain && is_view(graph_[value].op); ++i) value = graph_[value].operands[0];
    return value;
  }

  void assign_parts() {
    const std::vector<bool> constant = passes::find_constants(graph_);
    Value multiplied = ir::kNoValue;
    for (Value value = 0; value < graph_.size(); ++value) {
      const ir::Node& node = graph_[value];
      Facts& facts = facts_[value];
      // Products of one operand, such as a query, a key and a value, stay together.
      if (!constant[value] && reads_weight(graph_, node)) {
        const Value operand = viewed(node.operands[0]);
        if (std::exchange(multiplied, operand) != operand) ++part_count_;
      }
      facts.part = node.op == Op::Result ? facts_[node.operands[0]].part : part_count_ - 1;
      for (const Value operand : node.operands) facts.chain = std::max(facts.chain, facts_[operand].chain + 1);
      facts.is_constant = constant[value];
      facts.repeats = (constant[value] || is_view(node.op)) && facts.chain < kLongestRepeatedChain;
      if (!facts.repeats) facts.chain = 0;
    }
  }

  void read(Value value, int32_t part) {
    Facts& facts = facts_[value];
    if (facts.reader < 0) facts.reader = part;
    facts.crosses |= part != (facts.repeats ? facts.reader : facts.part);
  }

  void find_readers() {
    for (const Value result : graph_.results) {
      read(result, facts_[result].part);
      facts_[result].only_scales = false;
    }
    for (Value value = graph_.size() - 1; value >= 0; --value) {
      const ir::Node& node = graph_[value];
      const Facts& facts = facts_[value];
      if (facts.reader < 0) continue;
      for (const Value operand : node.operands) {
        read(operand, facts.repeats ? facts.reader : facts.part);
        Facts& inner = facts_[operand];
        inner.crosses |= facts.repeats && facts.crosses;
        inner.is_inspected |= node.has_regions() || node.op == Op::Dot || (facts.is_constant && facts.is_inspected);
        inner.only_scales &= node.op == Op::Mul || (is_view(node.op) && facts.only_scales);
      }
    }
  }

  /// A quantised layer has scales of its own, which would make it unlike the others.
  bool is_passed(Value value) const {
    const Facts& facts = facts_[value];
    const ir::Type& type = graph_.type(value);
    return graph_[value].op == Op::Constant && !facts.is_inspected &&
           (type.elements() >= kLeastPassedElements ||
            (facts.only_scales && !facts.crosses && ir::is_float(type.dtype)));
  }

  bool is_source(Value value, int32_t part) const {
    return graph_[value].op == Op::Parameter || is_passed(value) ||
           (!facts_[value].repeats && facts_[value].part != part);
  }

  /// In an order that follows the part's structure alone, so that equal layers give equal graphs.
  void collect(int32_t part, const Values& roots, Values& sources, Values& inner) {
    std::vector<std::pair<Value, size_t>> path;
    const auto enter = [&](Value value) {
      if (std::exchange(facts_[value].visited_in, part) == part) return;
      is_source(value, part) ? sources.push_back(value) : static_cast<void>(path.emplace_back(value, 0));
    };
    for (const Value root : roots) {
      for (enter(root); !path.empty();) {
        const auto [value, next] = path.back();
        if (next < graph_[value].operands.size()) {
          ++path.back().second;
          enter(graph_[value].operands[next]);
        } else {
          inner.push_back(value);
          path.pop_back();
        }
      }
    }
    // The scheduler follows the order of the nodes, and the model's own is a good one. What repeats comes just before
    // its first reader.
    Values ordered;
    const auto place = [&](const auto& self, Value value) -> void {
      if (is_source(value, part) || facts_[value].local == kPlaced - part) return;
      facts_[value].local = kPlaced - part;
      for (const Value operand : graph_[value].operands) self(self, operand);
      ordered.push_back(value);
    };
    std::ranges::sort(inner);
    for (const Value value : inner) {
      if (!facts_[value].repeats) place(place, value);
    }
    for (const Value root : roots) place(place, root);
    inner = std::move(ordered);
  }

  ir::Graph build(const Values& sources, const Values& inner, Values roots) {
    ir::Builder b(graph_.types(sources), nullptr, ir::Builder::Duplicates::Keep);
    for (Value i = 0; i < length(sources); ++i) facts_[sources[i]].local = i;
    for (const Value value : inner) {
      ir::Node node = graph_[value];
      for (Value& operand : node.operands) operand = facts_[operand].local;
      facts_[value].local = b.insert(std::move(node));
    }
    for (Value& root : roots) root = facts_[root].local;
    return b.finish(std::move(roots));
  }

  Value slot_of(Value source) {
    Value& slot = facts_[source].slot;
    if (slot == ir::kNoValue) {
      stage_.constants_.push_back(graph_[source].attributes->literal);
      stage_.constant_slots_.push_back(slot = stage_.slot_count_++);
    }
    return slot;
  }

  /// `roots` are what later parts read, and `delivered` has positions of the stage's results.
  void add_part(int32_t number, Values roots, const Dims& delivered, const runtime::Options& options,
                PartCache& cache) {
    const int64_t shared = length(roots);
    Dims positions;
    for (const int64_t index : delivered) {
      const int64_t position = index_of(roots, graph_.results[index]);
      const bool is_free = position >= 0 && !contains(positions, position);
      positions.push_back(is_free ? position : length(roots));
      if (!is_free) roots.push_back(graph_.results[index]);
    }
    if (roots.empty()) return;
    Values sources;
    Values inner;
    collect(number, roots, sources, inner);
    ir::Graph graph = build(sources, inner, roots);
    const Digest key = ir::digest(graph);
    CompiledStage::Part part{.code = cache.find(key), .result_count = static_cast<int32_t>(roots.size())};
    if (!part.code) {
      part.code = std::make_shared<const runtime::Executable>(ir::Program{.graph = std::move(graph)}, options);
      stage_.unshared_bytes_ += part.code->bytes();
      cache.insert(key, part.code);
    }
    for (const Value source : sources) part.arguments.push_back(slot_of(source));
    part.first_result = stage_.slot_count_;
    stage_.slot_count_ += part.result_count;
    for (Value i = 0; i < shared; ++i) facts_[roots[i]].slot = part.first_result + i;
    for (size_t i = 0; i < delivered.size(); ++i)
      stage_.results_[delivered[i]] = part.first_result + static_cast<Value>(positions[i]);
    stage_.parts_.push_back(std::move(part));
  }

  void free_early() {
    std::vector<bool> is_kept(stage_.slot_count_);
    for (const Value slot : stage_.results_) is_kept[slot] = true;
    for (const Value slot : stage_.constant_slots_) is_kept[slot] = true;
    for (auto part = stage_.parts_.rbegin(); part != stage_.parts_.rend(); ++part) {
      for (const Value slot : part->arguments) {
        if (!is_kept[slot]) part->last_uses.push_back(slot);
        is_kept[slot] = true;
      }
    }
  }

  /// `local` is this less the number of a part, once that has placed the node.
  static constexpr Value kPlaced = -2;

  const ir::Graph& graph_;
  CompiledStage& stage_;
  std::vector<Facts> facts_;
  int32_t part_count_ = 1;
};

bool is_worth_packing(const ir::Type& matrix, int64_t depth_axis) {
  return matrix.dtype == ir::DType::F32 && matrix.rank() == 2 && matrix.elements() >= kLeastPackedElements &&
         matrix.dims[1 - depth_axis] >= kLeastPackedColumns;
}

Value add_pack(ir::Builder& b, Value matrix, int64_t depth_axis, Isa isa) {
  const int64_t lanes = vector_bytes(isa) / ir::byte_size(b.dtype(matrix));
  const int64_t widest = lanes * product_tile_vectors(vector_bytes(isa));
  const int64_t panel = std::min(round_up(b.dims(matrix)[1 - depth_axis], lanes), widest);
  return b.add(Op::Pack, {matrix}, {Dims{}, Dims{depth_axis}, Dims{panel}});
}

ExecutablePointer PartCache::find(Digest key) {
  const std::lock_guard lock(mutex());
  const auto found = entries_.find(key);
  return found != entries_.end() ? found->second.lock() : nullptr;
}

void PartCache::insert(Digest key, const ExecutablePointer& part) {
  const std::lock_guard lock(mutex());
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * entries_.size() + 64;
  }
  entries_[key] = part;
}

CompiledStage::CompiledStage(ir::Graph graph, const runtime::Options& options, PartCache& cache) {
  if (!is_worth_cutting(graph, options)) {
    whole_ = std::make_shared<const runtime::Executable>(ir::Program{.graph = std::move(graph)}, options);
    unshared_bytes_ = whole_->bytes();
    return;
  }
  prepare(graph, options);
  Cutter(graph, *this).compile(options, cache);
  graph = {};
  for (const auto& literal : constants_) unshared_bytes_ += literal.use_count() == 1 ? literal->size() : 0;
}

void CompiledStage::run(std::span<const runtime::Argument> arguments, std::span<Allocation> results) const {
  if (whole_) return whole_->run(arguments, results);
  std::vector<const void*> data(slot_count_);
  std::vector<Allocation> memory(slot_count_);
  for (size_t i = 0; i < arguments.size(); ++i) data[i] = arguments[i].data;
  for (size_t i = 0; i < constants_.size(); ++i) data[constant_slots_[i]] = constants_[i]->data();
  const runtime::InterruptWatch watch(!parts_.empty());
  std::vector<runtime::Argument> given;
  for (const Part& part : parts_) {
    if (watch.flag() != 0) runtime::InterruptWatch::handle();
    given.clear();
    for (const Value slot : part.arguments) given.push_back({data[slot]});
    part.code->run(given, std::span(memory).subspan(part.first_result, part.result_count));
    for (Value slot = part.first_result; slot < part.first_result + part.result_count; ++slot)
      data[slot] = memory[slot].data();
    for (const Value slot : part.last_uses) memory[slot] = {};
  }
  for (size_t i = 0; i < results_.size(); ++i) results[i] = std::move(memory[results_[i]]);
}

void CompiledStage::for_each_executable(FunctionRef<void(const runtime::Executable&)> visit) const {
  if (whole_) visit(*whole_);
  for (const Part& part : parts_) visit(*part.code);
}

int64_t CompiledStage::own_bytes() const {
  return static_cast<int64_t>(parts_.size() * sizeof(Part) + constants_.size() * sizeof(constants_[0]) +
                              2 * sizeof(Value) * slot_count_);
}

}  // namespace hotforge::onnx
