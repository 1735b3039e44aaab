// The classifiers and regressors of ai.onnx.ml. The specification says little about two classes with one score, so
// there these follow onnxruntime, which is what converters write for.

#include <cmath>
#include <numbers>

#include "onnx/ops/shared.h"
#include "onnx/ops/trees.h"

namespace hotforge::onnx {
namespace {

constexpr Precision kAsGiven = Precision::AsGiven;
constexpr std::string_view kTransforms = "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT";
/// The votes of all pairs are written out, so their number must stay moderate.
constexpr size_t kMaxPairedClasses = 256;

Array rows_of(Array x) { return x.rank() == 1 ? x.unsqueeze(0) : x.merge(1, x.rank() - 1); }

Array transformed(Array scores, std::string_view how) {
  if (how == "LOGISTIC") return sigmoid(scores);
  if (how == "SOFTMAX") return softmax(scores, {1});
  if (how == "PROBIT") return (2 * scores - 1).apply(Op::ErfInv) * std::numbers::sqrt2;
  if (how != "SOFTMAX_ZERO") return scores;
  const Array terms = select(abs(scores) > 1e-7, exp(scores - scores.reduce(Op::Max, {1})), 0);
  return terms / terms.reduce(Op::Add, {1});
}

Array transformed(const Context& c, Array scores) {
  return transformed(scores, c.choice("post_transform", kTransforms));
}

Array labels_of(const Context& c, std::string_view integers) {
  const Attribute* strings = c.find("classlabels_strings");
  const Dims labels = strings != nullptr && !strings->texts.empty() ? strings->integers : c.integers(integers);
  require(!labels.empty(), "it has no labels");
  return c.scalar(DType::I64, 0).integers(labels);
}

Array best_of(Array scores, Array labels) {
  require(scores.dim(1) == labels.size(), "it has {} labels for {} scores", labels.size(), scores.dim(1));
  return labels.take(0, scores.arg_extreme(Op::Max, 1).flatten());
}

Array either(Array is_second, Array labels) { return labels.take(0, is_second.flatten().to(DType::I32)); }

Array matrix_of(const Context& c, std::string_view name, int64_t rows, int64_t columns) {
  const Array list = c.reals(name);
  require(list.size() == rows * columns, "{} has {} entries, and should have {} by {}", name, list.size(), rows,
          columns);
  return list.reshape({rows, columns});
}

Array linear_scores(const Context& c, int64_t targets) {
  const Array x = rows_of(c[0]).to(DType::F32);
  const Array scores = dot(x, 1, matrix_of(c, "coefficients", targets, x.dim(1)), 1);
  return c.reals("intercepts").size() > 0 ? scores + matrix_of(c, "intercepts", 1, targets) : scores;
}

Arrays linear_classifier(Context& c) {
  const Array labels = labels_of(c, "classlabels_ints");
  const int64_t intercepts = c.reals("intercepts").size();
  const Array scores = linear_scores(c, intercepts > 0 ? intercepts : labels.size());
  if (scores.dim(1) != 1 || labels.size() != 2) return {best_of(scores, labels), transformed(c, scores)};
  const std::string_view how = c.choice("post_transform", kTransforms);
  return {either(scores > 0, labels),
          how == "LOGISTIC" ? sigmoid(concatenate({-scores, scores}, 1)) : concatenate({1 - scores, scores}, 1)};
}

/// Of each row with each support vector.
Array kernel_values(const Context& c, Array x, int64_t count) {
  const Array vectors = matrix_of(c, "support_vectors", count, x.dim(1));
  const Attribute* given = c.find("kernel_params");
  const std::vector<double> parameters =
      given != nullptr && !given->reals.empty() ? given->reals : std::vector<double>(3);
  require(parameters.size() == 3, "kernel_params should hold gamma, coef0 and degree");
  const std::string_view kernel = c.choice("kernel_type", "LINEAR POLY RBF SIGMOID");
  if (kernel == "RBF") {
    const Array apart = x.unsqueeze(1) - vectors;
    return exp((apart * apart).fold(Op::Add, {2}) * -parameters[0]);
  }
  const Array products = dot(x, 1, vectors, 1);
  if (kernel == "LINEAR") return products;
  const Array shifted = products * parameters[0] + parameters[1];
  return kernel == "POLY" ? pow(shifted, parameters[2]) : tanh(shifted);
}

Array first_of(const Context& c, std::string_view name) {
  require(c.reals(name).size() > 0, "it needs floats as its attribute {}", name);
  return c.reals(name).at(0, 0);
}

Array svm_regressor(Context& c) {
  const Array x = rows_of(c[0]).to(DType::F32);
  const Array terms = c.integer("n_supports", 0) > 0 ? kernel_values(c, x, c.positive("n_supports")) : x;
  const Array y = dot(terms, 1, matrix_of(c, "coefficients", 1, terms.dim(1)), 1) + first_of(c, "rho");
  return c.flag("one_class") ? select(y > 0, y.scalar(1), -1) : y;
}

/// From the chance [row, i, j] that class i beats class j to the chance of each class, by the fixed-point iteration of
/// Wu, Lin and Weng. Each row stops as soon as it is as close as LIBSVM asks.
Array coupled(Array wins) {
  const int64_t classes = wins.dim(1);
  const Array losses = wins.move(1, 2);
  const Array system = select(eq(wins.iota(classes), wins.iota(classes, DType::I64, 2)),
                              (losses * losses).reduce(Op::Add, {2}), -losses * wins);
  const auto pulls = [](Array matrix, Array chances) {
    const Array each = (matrix * chances.unsqueeze(1)).fold(Op::Add, {2});
    return each - (each * chances).reduce(Op::Add, {1});
  };
  const auto is_far = [&](Array matrix, Array chances) {
    return abs(pulls(matrix, chances)).reduce(Op::Max, {1}) >= 0.005 / static_cast<double>(classes);
  };
  const auto sweep = [&](Array i, const Arrays& all) {
    const Array step = -pulls(all[1], all[0]).at(1, i).unsqueeze(1) / all[1].at(1, i).at(1, i).unsqueeze(1);
    return Arrays{(all[0] + select(eq(i.iota(classes), i), step, 0)) / (1 + step)};
  };
  return loop_while(
      {wins.full({wins.dim(0), classes}, 1 / static_cast<double>(classes)), wins.integers({0}).reshape({})}, {system},
      [&](const Arrays& all) { return Arrays{(all[1] < 100) & is_far(all[2], all[0]).fold_all(Op::Or)}; },
      [&](const Arrays& all) {
        return Arrays{select(is_far(all[2], all[0]), loop_for(classes, {all[0]}, {all[2]}, sweep)[0], all[0]),
                      all[1] + 1};
      })[0];
}

Arrays svm_classifier(Context& c) {
  const Array x = rows_of(c[0]).to(DType::F32);
  const Array labels = labels_of(c, "classlabels_ints");
  const int64_t classes = labels.size();
  if (c.integers("vectors_per_class").empty()) {
    const Array scores = dot(x, 1, matrix_of(c, "coefficients", classes, x.dim(1)), 1) + first_of(c, "rho");
    return {best_of(scores, labels), transformed(c, scores)};
  }
  require(classes > 1, "it has only one class");
  Dims starts = {0};
  for (const int64_t count : c.sizes("vectors_per_class", classes, 0)) starts.push_back(starts.back() + count);
  const Array terms = kernel_values(c, x, starts.back());
  const Array coefficients = matrix_of(c, "coefficients", classes - 1, starts.back());
  // What the vectors of each class say about each of the others.
  Arrays opinions;
  for (int64_t i = 0; i < classes; ++i)
    opinions.push_back(
        dot(terms.slice(1, starts[i], starts[i + 1]), 1, coefficients.slice(1, starts[i], starts[i + 1]), 1));
  Dims of_first;
  Dims of_second;
  Dims pair_of(classes * classes);
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      pair_of[i * classes + j] = pair_of[j * classes + i] = length(of_first);
      of_first.push_back(i * (classes - 1) + j - 1);
      of_second.push_back(j * (classes - 1) + i);
    }
  }
  const auto for_pairs = [&](std::string_view name) { return matrix_of(c, name, 1, length(of_first)); };
  const Array all = concatenate(opinions, 1);
  const Array scores = all.take(1, x.integers(of_first)) + all.take(1, x.integers(of_second)) + for_pairs("rho");
  const Array order = x.iota(classes) - x.iota(classes, DType::I64, 2);
  const auto as_table = [&](Array first_wins) {
    const Array both = first_wins.take(1, x.integers(pair_of).reshape({classes, classes}));
    return select(order > 0, both, select(order < 0, 1 - both, 0));
  };
  const Array winners = best_of(as_table((scores > 0).to(DType::F32)).fold(Op::Add, {2}), labels);
  if (c.reals("prob_a").size() > 0) {
    const Array chances = clamp(sigmoid(-(scores * for_pairs("prob_a") + for_pairs("prob_b"))), 1e-7, 1 - 1e-7);
    return {winners, transformed(c, coupled(as_table(chances)))};
  }
  if (classes > 2) return {winners, transformed(c, scores)};
  return {winners, concatenate({-scores, scores}, 1)};
}

std::vector<double> base_values(const Context& c) {
  return reals_in(c.find("base_values"), c.find("base_values_as_tensor"));
}

Array with_base(const Context& c, Array scores) {
  const std::vector<double> base = base_values(c);
  require(base.empty() || length(base) == scores.dim(1), "it has {} base values for {} targets", base.size(),
          scores.dim(1));
  return base.empty() ? scores : scores + scores.numbers(base);
}

Array tree_regressor(Context& c) {
  const Array y = with_base(c, evaluate_trees(c, rows_of(c[0]))).to(DType::F32);
  return y.dim(1) > 1 || c.choice("post_transform", kTransforms) == "PROBIT" ? transformed(c, y) : y;
}

Array tree_ensemble(Context& c) {
  constexpr std::array<std::string_view, 5> kNames = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const int64_t how = c.integer("post_transform", 0);
  require(how >= 0 && how < length(kNames), "post_transform is {}, and should be from 0 to 4", how);
  return transformed(evaluate_trees(c, c[0].with_rank(2)), kNames[how]).as_result(c[0].dtype());
}

Arrays tree_classifier(Context& c) {
  const Array labels = labels_of(c, "classlabels_int64s");
  const Array sums = evaluate_trees(c, rows_of(c[0]));
  const Dims weighted = c.integers(kWeightedTargets);
  if (labels.size() != 2 || weighted.size() != 1) {
    const Array scores = with_base(c, sums).to(DType::F32);
    return {best_of(scores, labels), transformed(c, scores)};
  }
  // The one score is the second class's: its chance if no weight is negative, and otherwise its margin.
  const std::vector<double> base = base_values(c);
  const std::string_view how = c.choice("post_transform", kTransforms);
  const Array score = (sums.slice(1, 0, 1) + (base.empty() ? 0 : base[0])).to(DType::F32);
  if (how == "NONE" && !c.flag(kHasNegativeWeight))
    return {either(score > 0.5, labels), concatenate({1 - score, score}, 1)};
  return {either(score > 0, labels), transformed(concatenate({-score, score}, 1), how)};
}

/// Of a list of any type. The checks at load cannot see what a function's caller will pass.
size_t entries_of(const Node& node, std::string_view name) {
  const Attribute* list = node.find(name);
  if (list == nullptr) return 0;
  if (!list->reference.empty()) unsupported("its attribute {} cannot come from a function's caller", name);
  return std::max({list->integers.size(), list->reals.size(), list->texts.size()});
}

size_t label_count(const Node& node) {
  const Attribute* strings = node.find("classlabels_strings");
  if (entries_of(node, "classlabels_strings") > 0 && !strings->texts.empty()) return strings->texts.size();
  return entries_of(node, "classlabels_ints") + entries_of(node, "classlabels_int64s");
}

std::string_view transform_of(const Node& node) {
  const Attribute* given = node.find("post_transform");
  const bool is_set = entries_of(node, "post_transform") > 0 && !given->texts.empty() && !given->texts[0].empty();
  return is_set ? std::string_view(given->texts[0]) : "NONE";
}

void check_linear_classifier(Node& node) {
  if (entries_of(node, "intercepts") == 1 && transform_of(node) == "PROBIT")
    unsupported("it cannot apply PROBIT to one score for two classes");
}

void check_svm_classifier(Node& node) {
  const bool has_vectors = entries_of(node, "vectors_per_class") > 0;
  if (has_vectors && label_count(node) > kMaxPairedClasses)
    unsupported("it has more than {} classes", kMaxPairedClasses);
  if (label_count(node) != 2) return;
  if (!has_vectors) unsupported("it needs support vectors to tell two classes apart");
  if (entries_of(node, "prob_a") == 0 && transform_of(node) != "NONE")
    unsupported("it cannot transform one score for two classes");
}

void prepare_tree_classifier(Node& node) {
  prepare_trees(node);
  const Dims& weighted = node.find(kWeightedTargets)->integers;
  if (label_count(node) != 2 || weighted.size() != 1) return;
  if (weighted[0] != 0 || reals_in(node.find("base_values"), node.find("base_values_as_tensor")).size() > 1 ||
      (transform_of(node) != "NONE" && transform_of(node) != "LOGISTIC"))
    unsupported(
        "one score for two classes must be the first's, with at most one base value and no transform but LOGISTIC");
}

#define HOTFORGE_TREE_NODES                                                                                        \
  "base_values base_values_as_tensor nodes_falsenodeids nodes_featureids nodes_hitrates nodes_hitrates_as_tensor " \
  "nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "        \
  "nodes_values_as_tensor post_transform "

constexpr Operator kOperators[] = {
    {"ai.onnx.ml.LinearClassifier",
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform", linear_classifier,
     kAsGiven, 1, 2, check_linear_classifier},
    {"ai.onnx.ml.LinearRegressor", "coefficients intercepts post_transform=NONE targets",
     [](Context& c) { return linear_scores(c, c.positive("targets", 1)); }, kAsGiven},
    {"ai.onnx.ml.SVMClassifier",
     "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a prob_b rho "
     "support_vectors vectors_per_class",
     svm_classifier, kAsGiven, 1, 2, check_svm_classifier},
    {"ai.onnx.ml.SVMRegressor",
     "coefficients kernel_params kernel_type n_supports one_class post_transform=NONE rho support_vectors",
     svm_regressor, kAsGiven},
    {"ai.onnx.ml.TreeEnsemble",
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs nodes_falsenodeids "
     "nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
     "nodes_truenodeids post_transform tree_roots",
     tree_ensemble, kAsGiven, 1, 1, prepare_trees},
    {"ai.onnx.ml.TreeEnsembleClassifier",
     HOTFORGE_TREE_NODES "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
                         "classlabels_int64s classlabels_strings",
     tree_classifier, kAsGiven, 1, 2, prepare_tree_classifier},
    {"ai.onnx.ml.TreeEnsembleRegressor",
     HOTFORGE_TREE_NODES
     "aggregate_function n_targets target_ids target_nodeids target_treeids target_weights target_weights_as_tensor",
     tree_regressor, kAsGiven, 1, 1, prepare_trees},
};

#undef HOTFORGE_TREE_NODES

}  // namespace

Operators ml_model_operators() { return kOperators; }

}  // namespace hotforge::onnx
