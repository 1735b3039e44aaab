#include "onnx/row_buckets.h"

#include <bit>
#include <cstring>

namespace hotforge::onnx {
namespace {

/// So at most a fifth of a batch is filling.
constexpr int64_t kBucketsPerDoubling = 4;
/// A number of rows that has come this often gets a plan of its own.
constexpr int kFillingCalls = 16;
/// With more weights, the filling of a hundred rows costs about what a plan does.
constexpr int64_t kMostWeightBytes = 1 << 20;

constexpr std::string_view kElementwise =
    " Abs Add And Cast Clip Div Elu Equal Erf Exp Gelu Greater GreaterOrEqual Identity IsNaN LeakyRelu Less "
    "LessOrEqual "
    "Log Max Min Mul Neg Not Or Pow Relu Sigmoid Softplus Sqrt Sub Sum Tanh Where ";
constexpr std::string_view kTableToTable =
    " Binarizer Imputer LinearRegressor Normalizer SVMRegressor Scaler TreeEnsemble TreeEnsembleRegressor ZipMap ";
constexpr std::string_view kClassifiers = " LinearClassifier SVMClassifier TreeEnsembleClassifier ";

/// Follows the ranks of the values whose first axis has the rows.
class RowTracker {
 public:
  explicit RowTracker(const Graph& graph) {
    for (const auto& [name, tensor] : graph.initializers) constants_[name] = &tensor.type.dims;
    for (const Port& input : graph.inputs) {
      if (!constants_.contains(input.name)) ranks_[input.name] = 2;
    }
  }

  bool follow(const Node& node) {
    const Dims ranks = node.built_in != nullptr && !node.inputs.empty() ? ranks_of(node) : Dims{};
    for (size_t i = 0; i < std::min(ranks.size(), node.outputs.size()); ++i) ranks_[node.outputs[i]] = ranks[i];
    ranks_.erase("");
    return !ranks.empty() && ranks.size() >= node.outputs.size();
  }

  int64_t rank_of(std::string_view name) const { return ranks_.contains(name) ? ranks_.at(name) : 0; }

 private:
  /// Whether the input is left out, has the rows, or is a constant that all rows share.
  bool lines_up(const std::string& name, int64_t rank) const {
    const auto found = constants_.find(name);
    if (found == constants_.end()) return name.empty() || rank_of(name) == rank;
    const Dims& dims = *found->second;
    return length(dims) < rank || (length(dims) == rank && dims[0] == 1);
  }

  /// Of the outputs. Empty if the node may mix rows.
  Dims ranks_of(const Node& node) const {
    const auto is_one_of = [&](std::string_view ops) {
      return ops.find(" " + node.op + " ") != std::string_view::npos;
    };
    const auto all_inputs = [&](const auto& test) { return std::ranges::all_of(node.inputs, test); };
    const auto integers = [&](std::string_view name, const Dims& otherwise) {
      return node.find(name) != nullptr ? node.find(name)->integers : otherwise;
    };
    int64_t rank = 0;
    for (const std::string& name : node.inputs) rank = std::max(rank, rank_of(name));
    if (node.domain.empty() && rank > 0 && is_one_of(kElementwise))
      return all_inputs([&](const std::string& name) { return lines_up(name, rank); }) ? Dims{rank} : Dims{};
    if (rank_of(node.inputs[0]) != 2) return {};
    if (node.domain == "ai.onnx.ml")
      return is_one_of(kTableToTable) ? Dims{2} : is_one_of(kClassifiers) ? Dims{1, 2} : Dims{};
    if (!node.domain.empty()) return {};
    if (node.op == "MatMul" || node.op == "Gemm") {
      const auto matrix = node.inputs.size() >= 2 ? constants_.find(node.inputs[1]) : constants_.end();
      const bool fits = matrix != constants_.end() && matrix->second->size() == 2 &&
                        integers("transA", {0}) == Dims{0} && (node.inputs.size() == 2 || lines_up(node.inputs[2], 2));
      return fits ? Dims{2} : Dims{};
    }
    const Dims axis = integers("axis", {1});
    const bool along_rows = is_one_of(" Concat LogSoftmax Softmax ") && (axis == Dims{1} || axis == Dims{-1});
    return along_rows && all_inputs([&](const std::string& name) { return rank_of(name) == 2; }) ? Dims{2} : Dims{};
  }

  std::unordered_map<std::string_view, const Dims*> constants_;
  std::unordered_map<std::string_view, int64_t> ranks_;
};

}  // namespace

std::unique_ptr<RowBuckets> RowBuckets::for_model(const Model& model) {
  const auto is_table = [](const Port& port) {
    return port.is_plain() && port.shape && port.shape->size() == 2 && (*port.shape)[0].size < 0;
  };
  int64_t weight_bytes = 0;
  for (const auto& [name, tensor] : model.graph.initializers) weight_bytes += tensor.type.bytes();
  if (weight_bytes > kMostWeightBytes || model.required_inputs.empty() ||
      !std::ranges::all_of(model.required_inputs, is_table))
    return nullptr;
  RowTracker tracker(model.graph);
  const bool fits =
      std::ranges::all_of(model.graph.nodes, [&](const Node& node) { return tracker.follow(node); }) &&
      std::ranges::all_of(model.graph.outputs, [&](const Port& port) { return tracker.rank_of(port.name) > 0; });
  return fits ? std::make_unique<RowBuckets>() : nullptr;
}

int64_t RowBuckets::rows_to_run(int64_t rows) {
  if (rows <= 2 * kBucketsPerDoubling || rows > kMostRows) return rows;
  const uint8_t calls = calls_[rows].load(std::memory_order_relaxed);
  if (calls == kFillingCalls) return rows;
  calls_[rows].store(calls + 1, std::memory_order_relaxed);
  return round_up(rows, static_cast<int64_t>(std::bit_floor<uint64_t>(rows)) / kBucketsPerDoubling);
}

std::vector<Output> RowBuckets::run(std::span<const Input> inputs, Run run) {
  const int64_t rows = inputs[0].type.dims[0];
  const auto differs = [&](const Input& input) {
    return input.type.dims[0] != rows || input.type.dims[1] == 0 || input.data == nullptr;
  };
  const int64_t filled = std::ranges::any_of(inputs, differs) ? rows : rows_to_run(rows);
  if (filled == rows) return run(inputs);
  std::vector<Input> longer(inputs.begin(), inputs.end());
  std::vector<Allocation> memory;
  for (Input& input : longer) {
    const int64_t row_bytes = input.type.bytes() / rows;
    std::byte* copy = memory.emplace_back(filled * row_bytes).data();
    std::memcpy(copy, input.data, rows * row_bytes);
    // Copies of a real row can fail no check that it passes.
    for (int64_t row = rows; row < filled; ++row) std::memcpy(copy + row * row_bytes, copy, row_bytes);
    input.type.dims[0] = filled;
    input.data = copy;
  }
  std::vector<Output> outputs;
  try {
    outputs = run(longer);
  } catch (const Error& error) {
    // The message should have the caller's shapes.
    if (error.kind() != ErrorKind::Invalid) throw;
    return run(inputs);
  }
  for (Output& output : outputs) output.type.dims[0] = rows;
  return outputs;
}

}  // namespace hotforge::onnx
