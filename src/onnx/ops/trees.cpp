#include "onnx/ops/trees.h"

#include <cmath>

#include "onnx/host_routine.h"

namespace hotforge::onnx {
namespace {

/// Numbered as in TreeEnsemble.
enum Aggregate : uint8_t { kAverage, kSum, kMin, kMax };
enum Mode : uint8_t { kAtMost, kBelow, kAtLeast, kAbove, kEqual, kUnequal, kMember, kLeaf };
constexpr std::array<std::string_view, 8> kModeNames = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",    "BRANCH_GT",
                                                        "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"};
/// A bound on what a few bytes of a model can ask for.
constexpr int64_t kMaxTargets = 1 << 24;

/// A node as the routine reads it. Children come after their parents, and a leaf leads to itself.
struct Branch {
  double threshold = 0;
  uint32_t feature = 0;
  /// Bit 0, 1, 2 or 3 says whether the test holds for a feature that is NaN, below, above or equal to the threshold.
  uint32_t outcomes = 0;
  std::array<uint32_t, 2> next{};  ///< If it fails, and if it holds.
};

struct Weight {
  double value = 0;
  uint64_t target = 0;
};

/// Trees that are walked side by side, which hides the wait for each node behind the others.
constexpr int kTreesAtOnce = 8;
/// Rows that pass through those trees while their nodes are in the cache.
constexpr int64_t kRowsAtOnce = 64;

// The routine's operands, and then its result.
enum Buffer : uint8_t { kFeatures, kBranches, kRoots, kFirstWeights, kWeights, kAggregate, kScores };

/// What is known of the branches. For many rows it pays to look at them all first.
enum class Tables : uint8_t { Unchecked, Sound, OnlyAtMost };

Tables check_branches(const HostCall& call) {
  constexpr uint32_t kAtMostOutcomes = 0b1010;
  const int64_t count = call.types[kBranches].dims[0];
  if (4 * (call.end - call.begin) * call.types[kRoots].elements() < count) return Tables::Unchecked;
  const int64_t features = call.types[kFeatures].dims[1];
  bool is_sound = true;
  bool only_at_most = true;
  for (int64_t i = 0; i < count; ++i) {
    const auto& [threshold, feature, outcomes, next] = call.data<Branch>(kBranches)[i];
    is_sound &= feature < features;
    is_sound &= std::min(next[0], next[1]) >= i;
    is_sound &= std::max(next[0], next[1]) < count;
    only_at_most &= (outcomes == kAtMostOutcomes) != (next[0] == next[1]);
  }
  return !is_sound ? Tables::Unchecked : only_at_most ? Tables::OnlyAtMost : Tables::Sound;
}

template <class T, Tables kTables>
void walk(const HostCall& call) {
  const int64_t features = call.types[kFeatures].dims[1];
  const auto targets = static_cast<uint64_t>(call.types[kScores].dims[1]);
  const auto last = static_cast<uint32_t>(call.types[kBranches].dims[0] - 1);
  const auto weight_count = static_cast<uint32_t>(call.types[kWeights].dims[0]);
  const int64_t trees = call.types[kRoots].elements();
  const Branch* branches = call.data<Branch>(kBranches);
  const uint32_t* first_weights = call.data<uint32_t>(kFirstWeights);
  const int32_t aggregate = *call.data<int32_t>(kAggregate);
  const bool sums = aggregate <= kSum;
  const std::span scores(call.data<double>(kScores) + call.begin * targets, (call.end - call.begin) * targets);
  std::ranges::fill(scores, sums ? 0 : NAN);
  // The clamps change nothing for the tables of `prepare_trees`. They keep any others inside, and make the walk end.
  const auto visit = [&](int64_t row, int64_t tree, int64_t count) {
    const T* x = call.data<T>(kFeatures) + row * features;
    std::array<uint32_t, kTreesAtOnce> at{};
    for (int i = 0; i < kTreesAtOnce; ++i)
      at[i] = std::min(call.data<uint32_t>(kRoots)[tree + std::min<int64_t>(i, count - 1)], last);
    for (uint32_t moved = 1; moved != 0;) {
      moved = 0;
#pragma unroll
      for (uint32_t& place : at) {
        const Branch& branch = branches[place];
        const double value =
            x[kTables == Tables::Unchecked ? std::min<int64_t>(branch.feature, features - 1) : branch.feature];
        const int order = static_cast<int>(value <= branch.threshold) + 2 * static_cast<int>(value >= branch.threshold);
        uint32_t next = branch.next[kTables == Tables::OnlyAtMost ? order & 1 : branch.outcomes >> order & 1];
        if (kTables == Tables::Unchecked) next = std::min(std::max(next, place), last);
        moved |= next ^ place;
        place = next;
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      for (uint32_t j = first_weights[at[i]]; j < std::min(first_weights[at[i] + 1], weight_count); ++j) {
        const Weight& weight = call.data<Weight>(kWeights)[j];
        double& score = scores[(row - call.begin) * targets + std::min(weight.target, targets - 1)];
        score = sums                ? score + weight.value
                : aggregate == kMin ? std::fmin(score, weight.value)
                                    : std::fmax(score, weight.value);
      }
    }
  };
  for (int64_t start = call.begin; start < call.end; start += kRowsAtOnce) {
    for (int64_t tree = 0; tree < trees; tree += kTreesAtOnce) {
      for (int64_t row = start; row < std::min(start + kRowsAtOnce, call.end); ++row)
        visit(row, tree, std::min<int64_t>(kTreesAtOnce, trees - tree));
    }
  }
  for (double& score : scores)
    score = aggregate == kAverage ? score / static_cast<double>(trees) : !sums && std::isnan(score) ? 0 : score;
}

template <class Row>
ir::Type table_type(int64_t rows) {
  return {DType::U64, {rows, sizeof(Row) / sizeof(uint64_t)}};
}

HostWork check_walk(const Types& types) {
  const auto is_matrix = [&](Buffer which) { return types[which].rank() == 2 && types[which].dims[1] > 0; };
  require(types.size() == kScores + 1 && is_matrix(kFeatures) && is_matrix(kBranches) && is_matrix(kWeights) &&
              is_matrix(kScores),
          "it takes six arrays and gives one matrix");
  const int64_t rows = types[kFeatures].dims[0];
  const int64_t branches = types[kBranches].dims[0];
  require((types[kFeatures].dtype == DType::F32 || types[kFeatures].dtype == DType::F64) && branches > 0 &&
              branches <= INT32_MAX && types[kBranches] == table_type<Branch>(branches) &&
              types[kRoots].dtype == DType::U32 && types[kFirstWeights] == ir::Type{DType::U32, {branches + 1}} &&
              types[kWeights].dims[0] <= INT32_MAX && types[kWeights] == table_type<Weight>(types[kWeights].dims[0]) &&
              types[kAggregate] == ir::Type{DType::I32, {}} && types[kScores].dtype == DType::F64 &&
              types[kScores].dims[0] == rows,
          "its tables do not fit each other");
  // About ten levels of ten instructions.
  return {rows, 100 * static_cast<double>(rows) * static_cast<double>(types[kRoots].elements())};
}

template <class T>
void walk_as_checked(const HostCall& call) {
  switch (check_branches(call)) {
    case Tables::Unchecked: return walk<T, Tables::Unchecked>(call);
    case Tables::Sound: return walk<T, Tables::Sound>(call);
    case Tables::OnlyAtMost: return walk<T, Tables::OnlyAtMost>(call);
  }
}

const HostRoutine kWalk("trees", check_walk, [](const HostCall& call) {
  call.types[kFeatures].dtype == DType::F32 ? walk_as_checked<float>(call) : walk_as_checked<double>(call);
});

/// Trees in any order of nodes, which may share children.
class Forest {
 public:
  int64_t size() const { return length(branches_); }

  /// Its children may be added later.
  int64_t add_branch(int64_t mode, int64_t feature, double threshold, bool missing_holds, int64_t if_not,
                     int64_t if_so) {
    constexpr std::array<uint32_t, kMember> kOutcomes = {0b1010, 0b0010, 0b1100, 0b0100, 0b1000, 0b0111};
    require(mode >= 0 && mode < kMember, "node {} has the unknown mode {}", size(), mode);
    require(feature >= 0 && feature < INT32_MAX, "node {} tests the feature {}", size(), feature);
    features_ = std::max(features_, feature + 1);
    return add({threshold,
                static_cast<uint32_t>(feature),
                kOutcomes[mode] | static_cast<uint32_t>(missing_holds),
                {static_cast<uint32_t>(if_not), static_cast<uint32_t>(if_so)}});
  }

  int64_t add_leaf() { return add({.next = {static_cast<uint32_t>(size()), static_cast<uint32_t>(size())}}); }

  void add_weight(int64_t leaf, int64_t target, double value, int64_t targets) {
    require(target >= 0 && target < targets, "a weight is for target {}, and there are {}", target, targets);
    weights_[leaf].push_back({value, static_cast<uint64_t>(target)});
    weighted_.insert(target);
    negative_ |= value < 0;
  }

  void add_root(int64_t node) { roots_.push_back(static_cast<uint32_t>(node)); }

  /// As attributes of the node.
  std::vector<Attribute> tables(int64_t targets, Aggregate aggregate) const {
    require(!roots_.empty(), "it has no trees");
    const std::vector<uint32_t> order = parents_first();
    std::vector<uint32_t> position(size());
    for (uint32_t i = 0; i < order.size(); ++i) position[order[i]] = i;
    std::vector<Branch> branches;
    std::vector<Weight> weights;
    std::vector<uint32_t> first_weights = {0};
    for (const uint32_t node : order) {
      for (uint32_t& next : branches.emplace_back(branches_[node]).next) next = position[next];
      // Most weights of a forest's leaf are 0.
      for (const Weight& weight : weights_[node]) {
        if (weight.value != 0 || aggregate > kSum) weights.push_back(weight);
      }
      first_weights.push_back(static_cast<uint32_t>(weights.size()));
    }
    std::vector<uint32_t> roots = roots_;
    for (uint32_t& root : roots) root = position[root];
    const auto table = [](const char* name, ir::Type type, const auto& rows) {
      Allocation memory(type.bytes());
      std::ranges::copy(std::as_bytes(std::span(rows)), memory.data());
      return Attribute{.name = name, .tensor = {type, ir::Literal::adopt(std::move(memory), type.bytes())}};
    };
    const auto note = [](std::string_view name, Dims numbers) {
      return Attribute{.name = std::string(name), .integers = std::move(numbers)};
    };
    return {table("__branches", table_type<Branch>(length(branches)), branches),
            table("__roots", {DType::U32, {length(roots)}}, roots),
            table("__first_weights", {DType::U32, {length(first_weights)}}, first_weights),
            table("__weights", table_type<Weight>(length(weights)), weights),
            note("__aggregate", {aggregate}),
            note("__features", {features_}),
            note(kTreeTargets, {targets}),
            note(kWeightedTargets, {weighted_.begin(), weighted_.end()}),
            note(kHasNegativeWeight, {static_cast<int64_t>(negative_)})};
  }

 private:
  int64_t add(Branch branch) {
    branches_.push_back(branch);
    weights_.emplace_back();
    return size() - 1;
  }

  /// The nodes that the roots reach, tree by tree.
  std::vector<uint32_t> parents_first() const {
    enum State : uint8_t { kNew, kOpen, kDone };
    std::vector<State> states(size());
    std::vector<uint32_t> order;
    std::vector<uint32_t> path;
    for (auto root = roots_.rbegin(); root != roots_.rend(); ++root) {
      if (states[*root] == kNew) path.push_back(*root);
      while (!path.empty()) {
        const uint32_t node = path.back();
        const Branch& branch = branches_[node];
        states[node] = kOpen;
        const auto* child = std::ranges::find_if(branch.next, [&](uint32_t next) { return states[next] != kDone; });
        if (branch.outcomes != 0 && child != branch.next.end()) {
          require(states[*child] == kNew, "its trees have a cycle at node {}", *child);
          path.push_back(*child);
        } else {
          states[node] = kDone;
          order.push_back(node);
          path.pop_back();
        }
      }
    }
    std::ranges::reverse(order);
    return order;
  }

  std::vector<Branch> branches_;
  std::vector<std::vector<Weight>> weights_;
  std::vector<uint32_t> roots_;
  std::set<int64_t> weighted_;
  int64_t features_ = 1;
  bool negative_ = false;
};

/// The lists among a node's attributes. `count` is how long one must be, unless it is negative.
class Lists {
 public:
  explicit Lists(const Node& node) : node_(node) {}

  Dims integers(const std::string& name, int64_t count = -1) const {
    const Attribute* found = node_.find(name);
    return checked(name, found != nullptr ? found->integers : Dims{}, count);
  }

  /// Zeros if it is absent.
  Dims flags(const std::string& name, int64_t count) const {
    return integers(name).empty() ? Dims(count) : integers(name, count);
  }

  int64_t integer(const std::string& name, int64_t otherwise) const {
    return node_.find(name) != nullptr ? integers(name, 1)[0] : otherwise;
  }

  std::vector<double> reals(const std::string& name, int64_t count = -1) const {
    const Attribute* tensor = node_.find(name + "_as_tensor");
    return checked(name, reals_in(node_.find(name), tensor != nullptr ? tensor : node_.find(name)), count);
  }

  std::vector<std::string> texts(const std::string& name, int64_t count = -1) const {
    const Attribute* found = node_.find(name);
    return checked(name, found != nullptr ? found->texts : std::vector<std::string>{}, count);
  }

 private:
  template <class List>
  static List checked(std::string_view name, List list, int64_t count) {
    require(count < 0 || length(list) == count, "{} has {} entries, and should have {}", name, list.size(), count);
    return list;
  }

  const Node& node_;
};

/// The form of the classifier and the regressor, where a node is named by its tree and a number within that.
Forest read_named_nodes(const Lists& lists, const std::string& kind, int64_t targets) {
  const Dims trees = lists.integers("nodes_treeids");
  const int64_t count = length(trees);
  const Dims ids = lists.integers("nodes_nodeids", count);
  std::vector<std::array<int64_t, 3>> index;
  for (int64_t i = 0; i < count; ++i) index.push_back({trees[i], ids[i], i});
  if (!std::ranges::is_sorted(index)) std::ranges::sort(index);
  for (int64_t i = 1; i < count; ++i)
    require(index[i][0] != index[i - 1][0] || index[i][1] != index[i - 1][1], "tree {} has node {} twice", index[i][0],
            index[i][1]);
  // Exporters list a tree's nodes together and in order, so the last one found shows where the next will be.
  int64_t tree_start = 0;
  const auto named = [&](int64_t tree, int64_t id) {
    if (id >= 0 && id < count - tree_start && trees[tree_start + id] == tree && ids[tree_start + id] == id)
      return tree_start + id;
    const auto found = std::ranges::lower_bound(index, std::array<int64_t, 3>{tree, id, 0});
    require(found != index.end() && (*found)[0] == tree && (*found)[1] == id, "tree {} has no node {}", tree, id);
    tree_start = id >= 0 && id <= (*found)[2] ? (*found)[2] - id : 0;
    return (*found)[2];
  };
  const std::vector<std::string> modes = lists.texts("nodes_modes", count);
  const Dims features = lists.integers("nodes_featureids", count);
  const std::vector<double> thresholds = lists.reals("nodes_values", count);
  const Dims missing = lists.flags("nodes_missing_value_tracks_true", count);
  const Dims if_not = lists.integers("nodes_falsenodeids", count);
  const Dims if_so = lists.integers("nodes_truenodeids", count);
  Forest forest;
  std::set<int64_t> seen;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t mode = index_of(kModeNames, modes[i]);
    require(mode >= 0 && mode != kMember, "node {} of tree {} has the unknown mode '{}'", ids[i], trees[i], modes[i]);
    mode == kLeaf ? forest.add_leaf()
                  : forest.add_branch(mode, features[i], thresholds[i], missing[i] != 0, named(trees[i], if_not[i]),
                                      named(trees[i], if_so[i]));
    if ((i == 0 || trees[i] != trees[i - 1]) && seen.insert(trees[i]).second) forest.add_root(i);
  }
  const std::vector<double> values = lists.reals(kind + "_weights");
  const Dims leaf_trees = lists.integers(kind + "_treeids", length(values));
  const Dims leaves = lists.integers(kind + "_nodeids", length(values));
  const Dims leaf_targets = lists.integers(kind + "_ids", length(values));
  for (size_t i = 0; i < values.size(); ++i)
    forest.add_weight(named(leaf_trees[i], leaves[i]), leaf_targets[i], values[i], targets);
  return forest;
}

/// The form of TreeEnsemble, where branches and leaves are numbered apart.
Forest read_numbered_nodes(const Lists& lists, int64_t targets) {
  const Dims features = lists.integers("nodes_featureids");
  const int64_t count = length(features);
  const std::vector<double> values = lists.reals("leaf_weights");
  const int64_t leaves = length(values);
  const auto children = [&](const std::string& side) {
    Dims ids = lists.integers("nodes_" + side + "nodeids", count);
    const Dims are_leaves = lists.integers("nodes_" + side + "leafs", count);
    for (int64_t i = 0; i < count; ++i) {
      require(ids[i] >= 0 && ids[i] < (are_leaves[i] != 0 ? leaves : count),
              "node {} leads to {}, which does not exist", i, ids[i]);
      if (are_leaves[i] != 0) ids[i] += count;
    }
    return ids;
  };
  const Dims if_not = children("false");
  const Dims if_so = children("true");
  const std::vector<double> modes = lists.reals("nodes_modes", count);
  const std::vector<double> thresholds = lists.reals("nodes_splits", count);
  const std::vector<double> members = lists.reals("membership_values");
  const Dims missing = lists.flags("nodes_missing_value_tracks_true", count);
  Forest forest;
  // A set becomes a chain of comparisons, whose later links follow the leaves.
  struct Link {
    int64_t node;
    double member;
    int64_t if_not;
  };
  std::vector<Link> links;
  auto member = members.begin();
  for (int64_t i = 0; i < count; ++i) {
    require(modes[i] >= 0 && modes[i] <= static_cast<double>(kMember), "node {} has the unknown mode {}", i, modes[i]);
    const auto mode = static_cast<int64_t>(modes[i]);
    if (mode != kMember) {
      forest.add_branch(mode, features[i], thresholds[i], missing[i] != 0, if_not[i], if_so[i]);
      continue;
    }
    require(member != members.end() && !std::isnan(*member), "membership_values has no set for node {}", i);
    const double first = *member;
    int64_t rest = if_not[i];
    for (++member; member != members.end() && !std::isnan(*member); ++member) {
      links.push_back({i, *member, rest});
      rest = count + leaves + length(links) - 1;
    }
    if (member != members.end()) ++member;
    forest.add_branch(kEqual, features[i], first, missing[i] != 0, rest, if_so[i]);
  }
  const Dims leaf_targets = lists.integers("leaf_targetids", leaves);
  for (int64_t i = 0; i < leaves; ++i) forest.add_weight(forest.add_leaf(), leaf_targets[i], values[i], targets);
  for (const Link& link : links)
    forest.add_branch(kEqual, features[link.node], link.member, false, link.if_not, if_so[link.node]);
  for (const int64_t root : lists.integers("tree_roots")) {
    require(root >= 0 && root < count, "the root {} does not exist", root);
    forest.add_root(root);
  }
  return forest;
}

Aggregate aggregate_of(const Node& node) {
  const Attribute* given = node.find("aggregate_function");
  if (given == nullptr) return kSum;
  constexpr std::array<std::string_view, 4> kNames = {"AVERAGE", "SUM", "MIN", "MAX"};
  const int64_t number =
      given->texts.size() == 1 ? index_of(kNames, given->texts[0]) : Lists(node).integer(given->name, kSum);
  require(number >= kAverage && number <= kMax, "aggregate_function should be one of: {}", fmt::join(kNames, " "));
  return static_cast<Aggregate>(number);
}

}  // namespace

std::vector<double> reals_in(const Attribute* list, const Attribute* tensor) {
  if (tensor == nullptr || !tensor->tensor.data) return list != nullptr ? list->reals : std::vector<double>{};
  const ir::Type& type = tensor->tensor.type;
  require(!ir::is_complex(type.dtype), "{} should hold real numbers", tensor->name);
  std::vector<double> values;
  for (int64_t i = 0; i < type.elements(); ++i)
    values.push_back(ir::decode(type.dtype, tensor->tensor.data->bits(type.dtype, i)));
  return values;
}

void prepare_trees(Node& node) {
  if (std::ranges::any_of(node.attributes, [](const Attribute& attribute) { return !attribute.reference.empty(); }))
    unsupported("its attributes cannot come from a function's caller");
  const Lists lists(node);
  const bool classifies = node.op == "TreeEnsembleClassifier";
  const int64_t targets =
      !classifies ? lists.integer("n_targets", 1)
                  : std::max(length(lists.integers("classlabels_int64s")), length(lists.texts("classlabels_strings")));
  require(targets > 0 && targets <= kMaxTargets, "it has {} {}", targets, classifies ? "labels" : "targets");
  const Forest forest = node.op == "TreeEnsemble" ? read_numbered_nodes(lists, targets)
                                                  : read_named_nodes(lists, classifies ? "class" : "target", targets);
  const std::vector<Attribute> tables = forest.tables(targets, aggregate_of(node));
  std::erase_if(node.attributes, [](const Attribute& attribute) {
    const std::string& name = attribute.name;
    return name != "post_transform" && !name.starts_with("base_values") && !name.starts_with("classlabels_");
  });
  append(node.attributes, tables);
}

Array evaluate_trees(const Context& c, Array x) {
  require(x.dim(1) >= c.integer("__features"), "its trees test feature {}, which {} lacks", c.integer("__features") - 1,
          x.type());
  const ir::Type type{DType::F64, {x.dim(0), c.integer(kTreeTargets)}};
  if (x.size() == 0) return c.scalar(DType::F64, 0).expand(type.dims);
  Arrays operands = {x.dtype() == DType::F64 ? x : x.to(DType::F32)};
  for (const char* name : {"__branches", "__roots", "__first_weights", "__weights"})
    operands.push_back(c.constant(c.find(name)->tensor));
  operands.push_back(c.scalar(DType::I32, static_cast<double>(c.integer("__aggregate"))));
  return kWalk(operands, {type})[0];
}

}  // namespace hotforge::onnx
