// Finds softmax(f(q k')) v however its axes are arranged, where f is elementwise. The search follows each point of the
// space [batch..., rows..., keys, depth, width] back through the graph, as strides into the value that it has reached.

#include <map>
#include <set>

#include "ir/view.h"
#include "passes/expand.h"
#include "passes/passes.h"

namespace hotforge::passes {
namespace {

/// Fewer would leave most of a block idle.
constexpr int64_t kFewestRows = 16;
constexpr int64_t kFewestKeys = 16;
/// A thread keeps its share of a row of results in registers, and a block its queries in shared memory.
constexpr int64_t kLongestRowBytes = 512;
constexpr size_t kLargestScoreFunction = 64;
constexpr size_t kMostExtras = 8;

bool is_attention_type(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16 || dtype == DType::F32; }

struct Place {
  Value value = kNoValue;
  Dims strides;
  bool operator==(const Place&) const = default;
};

/// One operand of a product, with its row-major strides.
struct Factor {
  Factor(const Graph& graph, const Node& dot, int side)
      : value(dot.operands[side]),
        view(ir::whole_view(graph, value)),
        batch(view.pick(dot.list(ir::dot::kLhsBatch + side))),
        depth(view.pick(dot.list(ir::dot::kLhsContract + side))),
        free(view.pick(other_axes(graph.type(value).rank(),
                                  join(dot.list(ir::dot::kLhsBatch + side), dot.list(ir::dot::kLhsContract + side))))) {
  }
  Value value;
  ir::View view;
  ir::Axes batch;
  ir::Axes depth;
  ir::Axes free;
};

std::optional<int64_t> only_stride(const ir::Axes& axes) {
  const ir::Axes run = axes.merged();
  return run.sizes.size() == 1 ? std::optional(run.strides[0]) : std::nullopt;
}

class Match {
 public:
  /// `side` is the operand of the product `mix` that may be the weights.
  Match(const Graph& graph, Value mix, int side) : graph_(graph), mix_(mix), side_(side) {}

  bool find(const std::vector<int32_t>& uses) {
    const Factor weights(graph_, graph_[mix_], side_);
    const Factor values(graph_, graph_[mix_], 1 - side_);
    if (!only_stride(weights.depth) || !only_stride(values.depth) || !only_stride(values.free) ||
        weights.free.elements() < kFewestRows || weights.depth.elements() < kFewestKeys ||
        !is_attention_type(graph_.type(values.value).dtype))
      return false;
    batch_rank_ = length(weights.batch.sizes);
    space_ = join(weights.batch.sizes, weights.free.sizes, {weights.depth.elements(), 1, values.free.elements()});
    weights_ = {weights.value, join(weights.batch.strides, weights.free.strides, {*only_stride(weights.depth), 0, 0})};
    given_values_ = {values.value, join(values.batch.strides, Dims(weights.free.sizes.size(), 0),
                                        {*only_stride(values.depth), 0, *only_stride(values.free)})};
    for (size_t axis = 0; axis < space_.size(); ++axis) {
      if (space_[axis] == 1) weights_.strides[axis] = given_values_.strides[axis] = 0;
    }
    bool found = search();
    for (; wanted_cut_; found = search()) cut();
    return found && std::max(space_[depth()], space_[width()]) * ir::byte_size(dtype()) <= kLongestRowBytes &&
           is_self_contained(uses);
  }

  Value build(Builder& b, const Values& mapped) const {
    const Dims batch = sequence(0, batch_rank_);
    const auto operand = [&](const Place& place, const Dims& axes) {
      return arranged(b, b.convert(mapped[place.value], dtype()), place.strides, axes);
    };
    Values operands = {operand(queries_, join(sequence(0, keys()), {depth()})),
                       operand(keys_, join(batch, {keys(), depth()})),
                       operand(values_, join(batch, {keys(), width()}))};
    std::vector<Type> scalars = {{DType::F32, {}}};
    for (const Term& term : terms_) {
      if (term.kind != Term::Extra && term.kind != Term::Counter) continue;
      const Node& node = graph_[term.place.value];
      const Value source = term.kind == Term::Extra ? mapped[term.place.value]
                                                    : b.iota({node.type.dtype, {node.type.dims[node.number()]}}, 0);
      operands.push_back(arranged(b, source, term.place.strides, sequence(0, keys() + 1)));
      scalars.push_back({node.type.dtype, {}});
    }
    const ir::Region score =
        b.region(scalars, [&](Builder& inner, const Values&) { return Values{build_score(inner)}; });
    const Value result = b.add(Op::Attention, operands, ir::Attributes{{{batch_rank_}}, {score}}, {});
    const Value ordered = side_ == 0 ? result : b.move_axis(result, b.rank(result) - 1, batch_rank_);
    return b.convert(b.reshape(ordered, graph_.type(mix_).dims), graph_.type(mix_).dtype);
  }

 private:
  /// A node of the score function.
  struct Term {
    enum Kind : uint8_t { Product, Constant, Extra, Counter, Computed } kind;
    Place place;
    Dims operands;
  };

  int64_t keys() const { return length(space_) - 3; }
  int64_t depth() const { return keys() + 1; }
  int64_t width() const { return keys() + 2; }

  DType dtype() const {
    const DType own = graph_.type(values_.value).dtype;
    return graph_.type(queries_.value).dtype == own ? own : DType::F32;
  }

  /// The strides in the source of a view, from those in the view. An axis that spans several of the view's has none
  /// until it is cut.
  std::optional<Dims> through(Dims strides, const ir::Axes& view) {
    const ir::Axes runs = view.merged();
    const Dims spans = row_major_strides(runs.sizes);
    for (int64_t axis = 0; axis < length(strides); ++axis) {
      const int64_t stride = strides[axis];
      if (stride == 0) continue;
      const auto run = std::ranges::find_if(spans, [&](int64_t span) { return span <= stride; }) - spans.begin();
      const int64_t whole = spans[run] * runs.sizes[run];
      if (stride % spans[run] != 0 || whole % stride != 0) return std::nullopt;
      if (const int64_t room = whole / stride; room % space_[axis] != 0) {
        if (axis < keys() && space_[axis] % room == 0) wanted_cut_ = {axis, room};
        return std::nullopt;
      }
      strides[axis] = stride / spans[run] * runs.strides[run];
    }
    return strides;
  }

  void cut() {
    const auto [axis, inner] = *std::exchange(wanted_cut_, std::nullopt);
    space_.insert(space_.begin() + axis, space_[axis] / inner);
    space_[axis + 1] = inner;
    for (Dims* strides : {&weights_.strides, &given_values_.strides})
      strides->insert(strides->begin() + axis, (*strides)[axis] * inner);
    batch_rank_ += axis < batch_rank_ ? 1 : 0;
  }

  Place operand_of(const Place& place, int index) {
    passed_.insert(place.value);
    return {graph_[place.value].operands[index], place.strides};
  }

  /// Before any reshapes, transposes and broadcasts.
  Place unmoved(Place place) {
    for (;;) {
      const Node& node = graph_[place.value];
      if (node.op != Op::Reshape && node.op != Op::Transpose && node.op != Op::Broadcast) return place;
      const ir::Axes source = ir::whole_view(graph_, node.operands[0]).axes;
      Dims steps = node.op == Op::Transpose ? pick(source.strides, node.list()) : row_major_strides(node.type.dims);
      if (node.op == Op::Broadcast) {
        std::ranges::fill(steps, 0);
        for (size_t i = 0; i < source.sizes.size(); ++i)
          steps[node.list()[i]] = source.sizes[i] > 1 ? source.strides[i] : 0;
      }
      const std::optional<Dims> strides = through(place.strides, {node.type.dims, steps});
      if (!strides) return place;
      place = {operand_of(place, 0).value, *strides};
    }
  }

  /// Before any rounding too. The softmax is then computed in f32 throughout.
  Place bare(Place place) {
    for (place = unmoved(place); graph_[place.value].op == Op::Convert; place = unmoved(operand_of(place, 0))) {
      const Node& node = graph_[place.value];
      if (!is_attention_type(node.type.dtype) || !is_attention_type(graph_.type(node.operands[0]).dtype)) break;
    }
    return place;
  }

  bool is(const Place& place, Op op) const { return graph_[place.value].op == op; }

  /// What `place` combines over the keys.
  std::optional<Place> folded(Place place, Op combiner) {
    place = bare(place);
    const Node& fold = graph_[place.value];
    if (fold.op != Op::Fold || fold.number(ir::fold::kCombiner) != static_cast<int64_t>(combiner) ||
        fold.number(ir::fold::kChunk) != 0 || place.strides[keys()] != 0)
      return std::nullopt;
    const ir::View source = ir::whole_view(graph_, fold.operands[0]);
    const ir::Axes reduced = source.pick(fold.list());
    std::optional<Dims> strides =
        through(place.strides, source.pick(other_axes(length(source.axes.sizes), fold.list())));
    if (!strides || reduced.elements() != space_[keys()] || !only_stride(reduced)) return std::nullopt;
    (*strides)[keys()] = *only_stride(reduced);
    return bare({operand_of(place, 0).value, *strides});
  }

  /// The x of x / sum(x), or of x * (1 / sum(x)).
  std::optional<Place> before_normalising(const Place& place) {
    if (!is(place, Op::Div) && !is(place, Op::Mul)) return std::nullopt;
    for (int side = 0; side < (is(place, Op::Mul) ? 2 : 1); ++side) {
      Place total = operand_of(place, 1 - side);
      if (is(place, Op::Mul)) {
        total = bare(total);
        if (!is(total, Op::Div) || ir::splat_value(graph_, graph_[total.value].operands[0]) != 1) continue;
        total = operand_of(total, 1);
      }
      if (Place x = bare(operand_of(place, side)); folded(total, Op::Add) == x) return x;
    }
    return std::nullopt;
  }

  bool search() {
    passed_.clear();
    terms_.clear();
    scores_ = {};
    const std::optional<Place> powers = before_normalising(bare(weights_));
    if (!powers || !is(*powers, Op::Exp)) return false;
    const Place shifted = bare(operand_of(*powers, 0));
    if (!is(shifted, Op::Sub) || graph_.type(shifted.value).dtype != DType::F32) return false;
    const Place logits = operand_of(shifted, 0);
    if (folded(operand_of(shifted, 1), Op::Max) != bare(logits)) return false;
    add_term(logits, 0);
    values_ = unmoved(given_values_);
    const auto is_extra = [](const Term& term) { return term.kind == Term::Extra || term.kind == Term::Counter; };
    return scores_.value != kNoValue && std::ranges::count_if(terms_, is_extra) <= kMostExtras;
  }

  /// Whether the product's operands are queries and keys. If so they are noted.
  bool take_product(const Place& place) {
    const Node& dot = graph_[place.value];
    const std::array factors = {Factor(graph_, dot, 0), Factor(graph_, dot, 1)};
    std::array<Place, 2> places;
    for (int side = 0; side < 2; ++side) {
      const auto free = [&](int of) {
        return of == side ? factors[of].free.strides : Dims(factors[of].free.sizes.size(), 0);
      };
      const std::optional<Dims> strides =
          through(place.strides, {dot.type.dims, join(factors[side].batch.strides, free(0), free(1))});
      if (!strides || !only_stride(factors[side].depth) || !is_attention_type(graph_.type(factors[side].value).dtype))
        return false;
      places[side] = {factors[side].value, *strides};
      places[side].strides[depth()] = *only_stride(factors[side].depth);
    }
    if (places[0].strides[keys()] != 0) std::swap(places[0], places[1]);
    if (places[0].strides[keys()] != 0 || places[1].strides[keys()] == 0 || varies_by_row(places[1])) return false;
    space_[depth()] = factors[0].depth.elements();
    queries_ = unmoved(places[0]);
    keys_ = unmoved(places[1]);
    scores_ = place;
    return true;
  }

  bool varies_by_row(const Place& place) const { return !all_equal(sublist(place.strides, batch_rank_, keys()), 0); }

  int64_t add_term(Place place, size_t nesting) {
    place = unmoved(place);
    const auto known = std::ranges::find(terms_, place, &Term::place);
    if (known != terms_.end()) return known - terms_.begin();
    const Node& node = graph_[place.value];
    const auto is_complex = [&](Value value) { return ir::is_complex(graph_.type(value).dtype); };
    // What is the same for all keys or all rows is small, and is computed beforehand.
    const bool is_large = place.strides[keys()] != 0 && varies_by_row(place);
    Term term{Term::Extra, place};
    if (node.op == Op::Constant && node.type.elements() == 1) {
      term.kind = Term::Constant;
    } else if (node.op == Op::Dot && is_large && scores_.value == kNoValue && take_product(place)) {
      term.kind = Term::Product;
    } else if (node.op == Op::Iota) {
      Dims steps(node.type.rank(), 0);
      steps[node.number()] = 1;
      if (const std::optional<Dims> strides = through(place.strides, {node.type.dims, steps}))
        term = {Term::Counter, {place.value, *strides}};
    } else if (ir::has_trait(node.op, ir::kElementwise) && is_large &&
               nesting + terms_.size() < kLargestScoreFunction && std::ranges::none_of(node.operands, is_complex)) {
      term.kind = Term::Computed;
      for (int i = 0; i < length(node.operands); ++i)
        term.operands.push_back(add_term(operand_of(place, i), nesting + 1));
    }
    terms_.push_back(std::move(term));
    return length(terms_) - 1;
  }

  /// Whether nothing else needs the scores or anything made of them, as a gradient would.
  bool is_self_contained(const std::vector<int32_t>& uses) const {
    std::map<Value, int32_t> unexplained = {{scores_.value, uses[scores_.value]}};
    for (const Value value : passed_) {
      for (const Value operand : graph_[value].operands) {
        if (!unexplained.contains(operand)) continue;
        --unexplained[operand];
        unexplained.try_emplace(value, uses[value]);
      }
    }
    --unexplained[weights_.value];
    const auto is_unexplained = [&](const Term& term) {
      return term.kind == Term::Extra && unexplained.contains(term.place.value);
    };
    return std::ranges::none_of(terms_, is_unexplained) && !unexplained.contains(values_.value) &&
           std::ranges::all_of(unexplained, [](const auto& entry) { return entry.second == 0; });
  }

  /// `x` with some of the space's axes. Its strides always cover its elements once.
  Value arranged(Builder& b, Value x, const Dims& all_strides, const Dims& axes) const {
    const Dims strides = pick(all_strides, axes);
    const Dims dims = pick(space_, axes);
    Dims order;
    for (int64_t axis = 0; axis < length(axes); ++axis) {
      if (strides[axis] != 0) order.push_back(axis);
    }
    std::ranges::sort(order, std::greater(), [&](int64_t axis) { return strides[axis]; });
    return b.broadcast(b.reshape(x, pick(dims, order)), dims, order);
  }

  Value build_score(Builder& b) const {
    Values built;
    Value next_parameter = 1;
    for (const Term& term : terms_) {
      const Node& node = graph_[term.place.value];
      const Type scalar{node.type.dtype, {}};
      switch (term.kind) {
        case Term::Product: built.push_back(b.convert(0, scalar.dtype)); break;
        case Term::Constant: built.push_back(b.splat_bits(scalar, node.attributes->literal->bits(scalar.dtype))); break;
        case Term::Extra:
        case Term::Counter: built.push_back(next_parameter++); break;
        case Term::Computed: built.push_back(b.add_like(node, pick(built, term.operands), scalar)); break;
      }
    }
    return built.back();
  }

  const Graph& graph_;
  Value mix_;
  int side_;
  Dims space_;
  int64_t batch_rank_ = 0;
  Place weights_, given_values_;
  /// An axis of the space, and the size of its inner part.
  std::optional<std::pair<int64_t, int64_t>> wanted_cut_;
  // What the last search found.
  Place queries_, keys_, values_, scores_;
  std::vector<Term> terms_;
  std::set<Value> passed_;
};

void fuse(Graph& graph, PassStats& stats) {
  const std::vector<int32_t> uses = ir::count_uses(graph);
  std::map<Value, Match> matches;
  for (Value value = 0; value < graph.size(); ++value) {
    for (int side = 0; graph[value].op == Op::Dot && side < 2; ++side) {
      if (Match match(graph, value, side); match.find(uses)) matches.emplace(value, std::move(match));
    }
  }
  if (matches.empty()) return;
  stats.nodes_fused += length(matches);
  Builder b(graph.parameter_types());
  Values mapped = b.parameters();
  for (Value value = graph.parameter_count; value < graph.size(); ++value) {
    Node node = graph[value];
    for (Value& operand : node.operands) operand = mapped[operand];
    b.location = node.location;
    const auto match = matches.find(value);
    mapped.push_back(match != matches.end() ? match->second.build(b, mapped) : b.insert(std::move(node)));
  }
  graph = b.finish(pick(mapped, Dims(graph.results.begin(), graph.results.end())));
}

}  // namespace

PassStats fuse_attention(Graph& graph) {
  // Dead users would count as users.
  merge_duplicates(graph);
  PassStats stats;
  for_each_graph(graph, [&](Graph& each) { fuse(each, stats); });
  return stats;
}

Value expand_attention(Builder& b, const Node& node) {
  const Dims batch = sequence(0, node.number());
  const int64_t last = node.type.rank() - 1;
  const Type single{DType::F32, {}};
  Values arguments = sublist(node.operands, 2, length(node.operands));
  arguments[0] = b.add(Op::Dot, sublist(node.operands, 0, 2), {batch, batch, {last}, {node.number() + 1}}, single);
  const Expr scores{&b, b.map(node.region(), arguments)[0]};
  const auto across_keys = [&](Op combiner, Expr x) {
    return x.wrap(b.broadcast(b.fold(combiner, x, {last}), x.type().dims, sequence(0, last)));
  };
  const Expr powers = (scores - across_keys(Op::Max, scores)).apply(Op::Exp);
  const Value weights = (powers / across_keys(Op::Add, powers)).to(b.dtype(node.operands[2]));
  return b.add(Op::Dot, {weights, node.operands[2]}, {batch, batch, {last}, {node.number()}}, single);
}

}  // namespace hotforge::passes
