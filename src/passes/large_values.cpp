// Keeps the memory of attention, and of anything shaped like it, linear in its length. The scores of 4 heads at length
// 16,384 would take 4 GB, and are only read by folds and products. So those are computed in a loop over the heads, and
// within it in a loop over 64 rows at a time. Under a causal mask the rows are first cut into bands, each of which
// computes only the keys that it may see. A gradient, a bias or dropout needs no case of its own.

#include "ir/numerics.h"
#include "passes/hidden_keys.h"
#include "passes/passes.h"
#include "passes/stage.h"

namespace hotforge::passes {
namespace {

using namespace numerics::large_values;

/// Fewer rows would make poor products.
constexpr int64_t kRowMultiple = 48;
/// Bands have kernels of their own, which a smaller saving does not repay.
constexpr double kLeastHidden = 0.3;

/// A Select that hides much of a web.
struct Mask {
  Value select;
  int64_t row_axis;
  int64_t key_axis;
  Dims bounds;  ///< Of the bands.
};

std::optional<Mask> try_mask(const Graph& graph, Value select, int64_t row_axis, int64_t key_axis) {
  const Dims& dims = graph.type(select).dims;
  const int64_t bands = std::min(kMostBands, dims[row_axis] / kFewestBandRows);
  if (bands < 4 || row_axis == key_axis || dims[key_axis] < kFewestBandRows) return std::nullopt;
  Mask mask{select, row_axis, key_axis, {0}};
  int64_t visible = 0;
  for (int64_t band = 1; band <= bands; ++band) {
    Box box{Dims(dims.size(), 0), dims};
    box.start[row_axis] = mask.bounds.back();
    box.limit[row_axis] = mask.bounds.emplace_back(dims[row_axis] * band / bands);
    const auto [start, limit] = visible_span(graph, select, box, key_axis);
    visible += limit - start;
  }
  const double hidden = 1 - static_cast<double>(visible) / static_cast<double>(bands * dims[key_axis]);
  return hidden >= kLeastHidden ? std::optional(mask) : std::nullopt;
}

std::optional<Mask> find_mask(const Graph& graph, const Web& web) {
  for (const Value member : web.members) {
    const int64_t rank = graph[member].op == Op::Select ? graph.type(member).rank() : 0;
    for (int64_t pair = 0; pair < rank * rank; ++pair) {
      if (std::optional<Mask> mask = try_mask(graph, member, pair / rank, pair % rank)) return mask;
    }
  }
  return std::nullopt;
}

/// Whether every product of the web has the axis in both operands, so that a single position of it runs well.
bool is_batch(const Graph& graph, const Cut& cut) {
  return std::ranges::all_of(cut.nodes, [&](const auto& entry) {
    return graph[entry.first].op != Op::Dot || (entry.second.own >= 0 && !contains(entry.second.operands, kWhole));
  });
}

class Cutter {
 public:
  Cutter(Graph& graph, int64_t least_bytes, PassStats& stats)
      : graph_(graph), least_bytes_(least_bytes), stats_(stats), banded_(graph.size()) {}

  void run() {
    repeat(least_bytes_, [&](const Web& web) { return loop(web, true); });
    repeat(kLeastBandedBytes, [&](const Web& web) { return band(web); });
    repeat(least_bytes_, [&](const Web& web) { return loop(web, false); });
  }

 private:
  using Emit = FunctionRef<std::vector<Values>(Builder&, const Values&)>;

  /// Each change makes a new graph, in which the webs are found again.
  void repeat(int64_t least_bytes, FunctionRef<bool(const Web&)> change) {
    while (std::ranges::any_of(find_webs(graph_, least_bytes), change)) ++stats_.nodes_modified;
  }

  /// How many positions a trip takes.
  int64_t trip_size(const Web& web, const Cut& cut) const {
    const int64_t fitting = std::max<int64_t>(1, kPartBytes / (graph_.type(web.members[0]).bytes() / cut.size));
    return is_batch(graph_, cut) ? fitting : round_up(fitting, kRowMultiple);
  }

  /// The bytes that a loop would move in vain: totals on every trip, and the web again for sinks that have to wait.
  double waste(const Web& web, const Stage& stage) const {
    const int64_t trips = stage.cut().size / trip_size(web, stage.cut());
    double bytes = static_cast<double>(graph_.type(web.members[0]).bytes()) *
                   static_cast<double>(web.sinks.size() - stage.sinks().size());
    for (const Value sink : stage.sinks())
      bytes += stage.cut().nodes.at(sink).own == kWhole ? static_cast<double>(trips * graph_.type(sink).bytes()) : 0;
    return bytes;
  }

  bool loop(const Web& web, bool over_batch) {
    std::optional<Stage> best;
    const Dims& dims = graph_.type(web.members[0]).dims;
    for (int64_t axis = 0; axis < length(dims); ++axis) {
      const std::optional<Cut> cut =
          dims[axis] > 1 && dims[axis] <= INT32_MAX ? follow_axis(graph_, web, web.members[0], axis) : std::nullopt;
      if (!cut || (over_batch && !is_batch(graph_, *cut)) || 2 * trip_size(web, *cut) > cut->size) continue;
      Stage stage(graph_, web, *cut);
      if (!stage.sinks().empty() && (!best || waste(web, stage) < waste(web, *best))) best.emplace(std::move(stage));
    }
    if (!best) return false;
    // Computing the scores again made a gradient up to a fifth slower at 32 MB, so that waits for larger ones.
    const bool recomputes = best->sinks().size() < web.sinks.size();
    if (recomputes && graph_.type(web.members[0]).bytes() <= 2 * least_bytes_) return false;
    const int64_t count = trip_size(web, best->cut());
    replace(*best, false, [&](Builder& b, const Values& inputs) {
      std::vector<Values> parts = {add_loop(b, *best, inputs, count)};
      if (const int64_t rest = best->cut().size % count; rest > 0)
        parts.push_back(b.inline_call(best->part(best->cut().size - rest, rest).graph, inputs));
      return parts;
    });
    return true;
  }

  Values add_loop(Builder& b, const Stage& stage, const Values& inputs, int64_t count) {
    Graph body = stage.part(std::nullopt, count).graph;
    Cutter(body, 2 * kPartBytes, stats_).run();
    const int64_t trips = stage.cut().size / count;
    const auto axis_of = [&](size_t i) { return stage.cut().nodes.at(stage.sinks()[i]).own; };
    Values carries;
    for (size_t i = 0; i < stage.sinks().size(); ++i) {
      Type type = graph_.type(stage.sinks()[i]);
      if (axis_of(i) >= 0) type.dims[axis_of(i)] = trips * count;
      carries.push_back(b.identity(joining_op(graph_[stage.sinks()[i]]), type));
    }
    return counted_loop(
        b, trips, concat(carries, inputs), carries.size(), [&](Builder& inner, Value trip, const Values& all) {
          const Value start = Expr{&inner, trip} * count;
          Values next = inner.inline_call(body, concat(sublist(all, length(carries), length(all)), {start}));
          for (size_t i = 0; i < next.size(); ++i) {
            Values operands = {all[i], next[i]};
            for (int64_t axis = 0; axis_of(i) >= 0 && axis < inner.rank(all[i]); ++axis)
              operands.push_back(axis == axis_of(i) ? start : inner.splat({DType::I32, {}}, 0));
            next[i] = inner.add(axis_of(i) >= 0 ? Op::DynamicUpdate : joining_op(graph_[stage.sinks()[i]]), operands);
          }
          return next;
        });
  }

  bool band(const Web& web) {
    const std::optional<Mask> mask = banded_[web.members[0]] ? std::nullopt : find_mask(graph_, web);
    const std::optional<Cut> cut = mask ? follow_axis(graph_, web, mask->select, mask->row_axis) : std::nullopt;
    if (!mask || !cut || !follow_axis(graph_, web, mask->select, mask->key_axis)) return false;
    const Stage stage(graph_, web, *cut);
    if (!stage.computes(mask->select)) return false;
    replace(stage, true, [&](Builder& b, const Values& inputs) {
      std::vector<Values> parts;
      for (size_t i = 1; i < mask->bounds.size(); ++i) {
        Stage::Part part = stage.part(mask->bounds[i - 1], mask->bounds[i] - mask->bounds[i - 1]);
        Web inner;
        for (const auto& [value, place] : part.places)
          (contains(web.sinks, value) ? inner.sinks : inner.members).push_back(place);
        std::ranges::sort(inner.members);
        skip_hidden(part.graph, inner, part.places.at(mask->select), mask->key_axis);
        parts.push_back(b.inline_call(part.graph, inputs));
      }
      return parts;
    });
    return true;
  }

  /// Puts what `emit` makes of the stage's inputs in the place of its last sink, and what waits for it after that.
  void replace(const Stage& stage, bool are_bands, Emit emit) {
    const std::vector<bool> live = find_live(graph_);
    Builder b(graph_.parameter_types(), nullptr, Builder::Duplicates::Keep);
    Values mapped = b.parameters();
    mapped.resize(graph_.size(), kNoValue);
    std::vector<bool> banded(graph_.parameter_count);
    const auto copy = [&](Value value) {
      if (!live[value] || mapped[value] != kNoValue) return;
      Node node = graph_[value];
      for (Value& operand : node.operands) operand = mapped[operand];
      mapped[value] = b.insert(std::move(node));
      banded.resize(b.graph().size(), banded_[value]);
    };
    for (Value value = 0; value < stage.sinks().back(); ++value) {
      if (!stage.is_late(value)) copy(value);
    }
    b.location = graph_[stage.sinks().back()].location;
    const std::vector<Values> parts = emit(b, pick(mapped, Dims(stage.inputs().begin(), stage.inputs().end())));
    for (size_t i = 0; i < stage.sinks().size(); ++i) {
      const Value sink = stage.sinks()[i];
      Values own;
      for (const Values& part : parts) own.push_back(part[i]);
      mapped[sink] = join_parts(b, graph_[sink], stage.cut().nodes.at(sink).own, own);
    }
    banded.resize(b.graph().size(), are_bands);
    for (Value value = 0; value < graph_.size(); ++value) copy(value);
    graph_ = b.finish(pick(mapped, Dims(graph_.results.begin(), graph_.results.end())));
    banded_ = std::move(banded);
  }

  Graph& graph_;
  int64_t least_bytes_;
  PassStats& stats_;
  /// The nodes that are part of a band already.
  std::vector<bool> banded_;
};

}  // namespace

PassStats cut_large_values(Graph& graph) {
  PassStats stats;
  for_each_graph(graph, [&](Graph& each) { Cutter(each, kLeastBytes, stats).run(); });
  return stats;
}

}  // namespace hotforge::passes
