// Decides which values ever exist in memory. It walks from the results back, so a node's users are settled before the
// node is. A node is inlined into them unless it would then be computed repeatedly: in `exp(x) / sum(exp(x))` the
// exponential has two users and is costly, so it becomes a root and is stored, while the broadcast of the sum is only
// index arithmetic and is inlined. Each refusal is recorded as a Stop, which `explain` shows.

#include "schedule/placement.h"

#include "schedule/trips.h"

namespace hotforge::schedule {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Value;
using kernel::Stop;

/// Lowering recurses through inlined nodes.
constexpr int kMaxInlineDepth = 48;
constexpr size_t kMaxCopies = 12;
constexpr int64_t kLongestUnrolledFold = 6;
constexpr int kCheapCost = 4;
constexpr int64_t kLargeTranspose = 2048;
/// A smaller pad takes less time than one more step does.
constexpr int64_t kLargePad = 4096;
constexpr int64_t kShortestFramedRow = 12;

class Placer {
 public:
  Placer(const Graph& graph, bool fuse, const FusionPolicy& policy)
      : graph_(graph), fuse_(fuse), policy_(policy), facts_(graph.size()) {
    result_.places.resize(graph.size(), Place::Dead);
    result_.pinned.resize(graph.size());
    result_.stops.resize(graph.size());
    result_.framed.resize(graph.size());
  }

  Placement run() {
    for (Value value = 0; value < graph_.size(); ++value) look_back(value);
    const std::vector<bool> refused = fuse_ && policy_.refused ? policy_.refused(graph_) : std::vector<bool>();
    for (const Value result : graph_.results) pin(result, Stop::Result);
    for (Value value = graph_.size() - 1; value >= 0; --value) {
      const Node& node = graph_[value];
      Facts& facts = facts_[value];
      if (!result_.pinned[value] && facts.readers.empty() && !ir::has_effects(node) && node.op != Op::Parameter)
        continue;
      if (!refused.empty() && refused[value]) pin(value, Stop::Refused);
      const auto [place, stop] = choose(value);
      result_.places[value] = place;
      if (result_.stops[value] != Stop::Refused) result_.stops[value] = stop;
      result_.framed[value] = place == Place::Root && can_frame(node);
      pass_on(value);
      facts.readers = {};
    }
    return std::move(result_);
  }

 private:
  /// One copy of a node's code: the root that it is in, how it is indexed there, and how often it runs.
  struct Reader {
    Value root;
    uint64_t path;
    double evaluations;
  };

  struct Facts {
    SmallVector<Reader, 1> readers;
    bool too_many_readers = false;
    bool overwritten = false;
    int32_t users = 0;
    int32_t framing_users = 0;
    int depth = 0;
    /// The cost of recomputing it from memory, and the full-size arrays that this would read.
    int cost = 0;
    int loads = 1;
  };

  void pin(Value value, Stop stop) {
    if (!result_.pinned[value] || stop == Stop::Refused) result_.stops[value] = stop;
    result_.pinned[value] = true;
  }

  bool updates_in_place(const Node& node) const {
    if (node.op != Op::DynamicUpdate) return node.op == Op::Scatter;
    const bool fixed = std::all_of(node.operands.begin() + 2, node.operands.end(),
                                   [&](Value start) { return ir::splat_bits(graph_, start).has_value(); });
    return !fixed || 2 * graph_.type(node.operands[1]).elements() < node.type.elements();
  }

  bool is_unrolled_fold(const Node& node) const {
    return node.op == Op::Fold && node.number(ir::fold::kChunk) == 0 &&
           fold_length(graph_, node) <= kLongestUnrolledFold;
  }

  Value through_reshapes(Value value) const {
    for (int step = 0;
         step < kMaxInlineDepth && (graph_[value].op == Op::Reshape || graph_[value].op == Op::Reinterpret); ++step)
      value = graph_[value].operands[0];
    return value;
  }

  void look_back(Value value) {
    const Node& node = graph_[value];
    Facts& facts = facts_[value];
    if (updates_in_place(node)) {
      for (size_t i = 0; i < (node.op == Op::Scatter ? node.results().size() : 1); ++i)
        facts_[through_reshapes(node.operands[i])].overwritten = true;
      return;
    }
    if (is_opaque(node.op) || node.op == Op::Reinterpret || (node.op == Op::Fold && !is_unrolled_fold(node))) return;
    facts.cost = node.op == Op::Fold ? 2 * kCheapCost : ir::info(node.op).cost;
    facts.loads = 0;
    for (int64_t i = 0; i < length(node.operands); ++i) {
      const Value operand = node.operands[i];
      if (index_of(std::span(node.operands.data(), std::min<int64_t>(i, 3)), operand) >= 0) continue;
      if (4 * graph_.type(operand).elements() <= node.type.elements() && node.op != Op::Concatenate) continue;
      facts.cost = std::min(facts.cost + facts_[operand].cost, 1000);
      facts.loads = std::min(facts.loads + facts_[operand].loads, 1000);
    }
  }

  /// Strided loads would touch a cache line for each element, so such a transpose goes through a blocked routine.
  bool is_large_transpose(Value value) const {
    if (graph_[value].op != Op::Transpose || graph_.type(value).elements() < kLargeTranspose) return false;
    const ir::Axes axes = ir::deepest_view(graph_, value).axes.merged();
    const int64_t unit = index_of(axes.strides, 1);
    return unit >= 0 && unit + 1 < length(axes.sizes) && axes.strides.back() != 0 && axes.sizes[unit] >= 8 &&
           axes.sizes.back() >= 8;
  }

  /// A scatter often runs on one thread, and on one lane.
  bool is_costly_update(Value value) const {
    return facts_[value].cost > 5 * kCheapCost && graph_.type(value).elements() >= 256;
  }

  bool can_frame(const Node& node) const {
    if (node.op != Op::Pad || !fuse_ || !policy_.fills_margins || !all_equal(node.list(ir::pad::kInterior), 0))
      return false;
    const ir::Type& operand = graph_.type(node.operands[0]);
    // The margins are filled row by row.
    int64_t row = 1;
    for (int64_t axis = 0; axis < operand.rank(); ++axis) {
      if (node.list(ir::pad::kLow)[axis] < 0 || node.list(ir::pad::kHigh)[axis] < 0) return false;
      row = (operand.dims[axis] == node.type.dims[axis] ? row : 1) * operand.dims[axis];
    }
    return operand.elements() >= kLargePad && operand.elements() < node.type.elements() && row >= kShortestFramedRow;
  }

  /// Each piece of such a concatenation goes straight to its place within the margins.
  static bool is_spread(const Node& node, const Facts& facts) {
    return node.op == Op::Concatenate && facts.users == 1 && facts.framing_users == 1;
  }

  /// A small read of an array that is updated in place happens first, or the update would need a copy.
  bool reads_overwritten(const Node& node) const {
    if (node.op != Op::Slice && node.op != Op::DynamicSlice && node.op != Op::Gather) return false;
    return facts_[through_reshapes(node.operands[0])].overwritten &&
           2 * node.type.elements() <= graph_.type(node.operands[0]).elements();
  }

  bool can_alias(Value value) const {
    const Node& node = graph_[value];
    if (node.op == Op::Reshape) return true;
    if (!ir::is_reindexing(node.op)) return false;
    const ir::View view = ir::deepest_view(graph_, value);
    return view.axes.is_contiguous() &&
           (is_opaque(graph_[view.base].op) || graph_.type(view.base).elements() == node.type.elements());
  }

  /// Every piece of an inlined concatenation is evaluated for every element.
  bool has_light_pieces(const Node& node) const {
    return node.operands.size() <= 4 && std::ranges::all_of(node.operands, [&](Value piece) {
             return facts_[piece].cost == 0 || graph_[through_reshapes(piece)].op == Op::Slice;
           });
  }

  Stop obstacle_to_inlining(const Node& node, const Facts& facts) const {
    if (ir::is_reindexing(node.op) || node.op == Op::Iota) return Stop::None;
    if (!fuse_) return Stop::Disabled;
    if (node.op == Op::Fold && !is_unrolled_fold(node)) return Stop::Reduction;
    if (is_spread(node, facts)) return Stop::None;
    if (facts.too_many_readers) return Stop::Reused;
    if (node.op == Op::Concatenate && !has_light_pieces(node)) return Stop::Concatenation;
    double evaluations = 0;
    for (const Reader& reader : facts.readers) evaluations += reader.evaluations;
    const double repeats = evaluations / static_cast<double>(node.type.elements());
    const bool cheap = facts.cost <= kCheapCost && facts.loads <= 1;
    // A slice at a computed position costs what a load does.
    if (node.op == Op::DynamicSlice && facts_[node.operands[0]].cost == 0) return Stop::None;
    double limit = cheap ? 4 : 1.5;
    if (policy_.strategy == FusionPolicy::Strategy::Conservative) limit = 1;
    if (policy_.strategy == FusionPolicy::Strategy::Aggressive) limit = cheap ? 16 : 4;
    return repeats <= limit ? Stop::None : Stop::Reused;
  }

  std::pair<Place, Stop> choose(Value value) const {
    const Node& node = graph_[value];
    const Facts& facts = facts_[value];
    const bool pinned = result_.pinned[value];
    if (node.op == Op::While || node.op == Op::Case) return {Place::Opaque, Stop::None};
    if (is_opaque(node.op) || node.op == Op::Constant || is_large_transpose(value))
      return {Place::Opaque, Stop::Routine};
    if (node.op == Op::Reinterpret) return {Place::Alias, Stop::ReadFromMemory};
    if (updates_in_place(node)) return {Place::InPlace, Stop::InPlace};
    if (node.op == Op::Reduce) return {Place::Root, Stop::Reduction};
    if (node.op == Op::Complex) return {Place::Root, Stop::Complex};
    if (reads_overwritten(node)) return {Place::Root, Stop::Overwritten};
    if (pinned || facts.depth >= kMaxInlineDepth)
      return {can_alias(value) ? Place::Alias : Place::Root, pinned ? result_.stops[value] : Stop::TooDeep};
    const Stop stop = obstacle_to_inlining(node, facts);
    return {stop == Stop::None ? Place::Inline : Place::Root, stop};
  }

  void add_reader(Value value, const Reader& reader, int depth) {
    Facts& facts = facts_[value];
    facts.depth = std::max(facts.depth, depth);
    if (std::ranges::any_of(
            facts.readers, [&](const Reader& other) { return other.root == reader.root && other.path == reader.path; }))
      return;
    if (facts.readers.size() < kMaxCopies) {
      facts.readers.push_back(reader);
    } else {
      facts.too_many_readers = true;
    }
  }

  /// How many times a root evaluates one of its operands.
  int64_t root_evaluations(Value value, int operand) const {
    const Node& node = graph_[value];
    const int64_t own = graph_.type(node.operands[operand]).elements();
    if (node.op == Op::Concatenate || node.op == Op::Fold || node.op == Op::Reduce ||
        result_.places[value] == Place::InPlace || result_.framed[value])
      return own;
    return node.type.elements();
  }

  void pass_on(Value value) {
    const Node& node = graph_[value];
    const Facts& facts = facts_[value];
    const Place place = result_.places[value];
    if (place == Place::Alias) {
      pin(alias_view(graph_, value).base, result_.stops[value]);
      return;
    }
    const std::vector<bool> filled = node.op == Op::While ? find_filled_carries(graph_, node) : std::vector<bool>();
    for (int i = 0; i < length(node.operands); ++i) {
      if (i < length(filled) && filled[i]) continue;
      const Value operand = node.operands[i];
      const bool is_target = place == Place::InPlace && i < (node.op == Op::Scatter ? length(node.results()) : 1);
      if (place == Place::Opaque) {
        pin(node.op == Op::Result ? operand : operand_view(graph_, node, i).base,
            node.op == Op::Barrier ? Stop::Barrier : Stop::ReadFromMemory);
      } else if (is_target || ir::is_complex(graph_.type(operand).dtype)) {
        pin(operand, is_target ? Stop::Target : Stop::Complex);
      } else if ((node.op == Op::Scatter && is_costly_update(operand)) || (result_.framed[value] && i == 1)) {
        pin(operand, Stop::ReadFromMemory);
      } else {
        ++facts_[operand].users;
        facts_[operand].framing_users += static_cast<int>(result_.framed[value]);
        pass_readers(value, i,
                     place == Place::Inline && !is_spread(node, facts)
                         ? facts.readers
                         : SmallVector<Reader, 1>{{value, 0, static_cast<double>(root_evaluations(value, i))}});
      }
    }
  }

  void pass_readers(Value value, int position, const SmallVector<Reader, 1>& readers) {
    const Node& node = graph_[value];
    const Value operand = node.operands[position];
    const bool inlined = result_.places[value] == Place::Inline;
    const int64_t elements = graph_.type(operand).elements();
    const bool same_index =
        ir::has_trait(node.op, ir::kElementwise) || elements == 1 || (!inlined && node.op == Op::Fold);
    // Start indices are read once for each slice, not for each element.
    const bool is_index = position > 0 && (node.op == Op::Gather || node.op == Op::DynamicSlice ||
                                           (node.op == Op::DynamicUpdate && position > 1));
    const int64_t copies = inlined && node.op == Op::Fold ? fold_length(graph_, node) : 1;
    for (Reader reader : readers) {
      if (is_index) reader.evaluations = std::min(reader.evaluations, static_cast<double>(elements));
      const uint64_t path = reader.path;
      for (int64_t copy = 0; copy < copies; ++copy) {
        reader.path = elements == 1 ? 0
                      : same_index  ? path
                                    : mix(mix(path, value), position * kLongestUnrolledFold + copy + 1);
        add_reader(operand, reader, inlined ? facts_[value].depth + 1 : 1);
      }
    }
    facts_[operand].too_many_readers |= inlined && facts_[value].too_many_readers;
  }

  const Graph& graph_;
  bool fuse_;
  const FusionPolicy& policy_;
  std::vector<Facts> facts_;
  Placement result_;
};

}  // namespace

Placement place_nodes(const Graph& graph, bool fuse, const FusionPolicy& policy) {
  return Placer(graph, fuse, policy).run();
}

ir::View operand_view(const Graph& graph, const Node& node, int operand) {
  const Value value = node.operands[operand];
  const bool is_packed_product = node.op == Op::PackedDot || node.op == Op::ScaledDot;
  const bool takes_strides = node.op == Op::Dot || node.op == Op::Pack || node.op == Op::Transpose ||
                             node.op == Op::Attention || (is_packed_product && operand == 0);
  return takes_strides ? ir::deepest_view(graph, value) : ir::whole_view(graph, value);
}

ir::View alias_view(const Graph& graph, Value alias) {
  const Node& node = graph[alias];
  return node.op == Op::Reshape || node.op == Op::Reinterpret ? ir::whole_view(graph, node.operands[0])
                                                              : ir::deepest_view(graph, alias);
}

int64_t fold_length(const Graph& graph, const Node& fold) {
  return product(pick(graph.type(fold.operands[0]).dims, fold.list(ir::fold::kAxes)));
}

}  // namespace hotforge::schedule
