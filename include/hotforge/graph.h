#pragma once

#include <functional>
#include <string_view>

#include "hotforge/tensor.h"

namespace hotforge {

class GraphBuilder;
namespace api {
struct Scope;
struct GraphData;
}  // namespace api

/// One value of a graph, and the op that computes it. Cheap to copy, and keeps its graph alive.
class HOTFORGE_API Node {
 public:
  /// Refers to nothing, and is false.
  Node() = default;
  explicit operator bool() const { return scope_ != nullptr; }
  bool operator==(const Node& other) const;

  /// Its position in its graph or region. Operands come before their users.
  int id() const { return id_; }
  /// The name in StableHLO, such as "add" or "dot_general"; "parameter" for an input.
  std::string op() const;
  TensorType type() const;
  DType dtype() const { return type().dtype; }
  Shape shape() const { return type().shape; }
  std::vector<Node> operands() const;
  Node operand(int index) const;
  /// An integer attribute by its name in StableHLO, such as "permutation".
  std::vector<int64_t> attribute(std::string_view name) const;
  /// The number that it holds everywhere, if it is such a constant.
  std::optional<double> constant_value() const;
  /// `file:line:column` of the code that made it, or empty.
  std::string location() const;

 private:
  friend struct api::Access;
  std::shared_ptr<api::Scope> scope_;
  int id_ = -1;
};

/// Offered each node. Returns a value of the same type to use in its place, or an empty Node to keep it.
using RewriteRule = std::function<Node(GraphBuilder&, const Node&)>;

struct PrintOptions {
  /// Write hotforge's own ops as standard ones, so that other compilers can run the program.
  bool portable = false;
  bool locations = false;
};

/// A tensor program. Copies are cheap and independent. Its shapes are static, except that an ONNX model may have
/// symbolic dimensions: a JitCompiler takes such a graph as it is, and all else needs `specialize` first.
class HOTFORGE_API Graph {
 public:
  /// Reads StableHLO, as text or bytecode, or an ONNX model. `file_name` is for error messages.
  static Graph parse(std::string_view bytes, std::string_view file_name = "<program>");
  static Graph load(const std::string& path);
  /// The graph for inputs of these types. It keeps the value of any input that decides a shape, and insists on it.
  Graph specialize(const NamedTensors& inputs) const;
  std::string to_stablehlo(const PrintOptions& options = {}) const;
  void save(const std::string& path, const PrintOptions& options = {}) const;

  std::vector<TensorType> input_types() const;
  std::vector<TensorType> output_types() const;
  /// StableHLO has no names, so those of a program read from it are arg0, arg1, ... and result0, result1, ...
  const std::vector<std::string>& input_names() const;
  const std::vector<std::string>& output_names() const;

  /// The inputs, and then the other nodes outside regions.
  std::vector<Node> nodes() const;
  std::vector<Node> outputs() const;

  /// Applies `rule` once to each node, operands first and inside regions too, and drops what is no longer used.
  /// Returns how many nodes it replaced. If the rule throws, the graph stays as it was.
  int64_t rewrite(const RewriteRule& rule);

  /// Compares ops, types and constants, and ignores names and locations.
  bool operator==(const Graph& other) const;

 private:
  friend struct api::Access;
  explicit Graph(std::shared_ptr<const api::GraphData> data) : data_(std::move(data)) {}
  std::shared_ptr<const api::GraphData> data_;
};

}  // namespace hotforge
