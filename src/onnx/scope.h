#pragma once

#include <unordered_map>

#include "onnx/array.h"
#include "onnx/importer.h"
#include "onnx/shape_arithmetic.h"

namespace hotforge::onnx {

class Scope;

/// What all the graphs of one import share.
struct Import {
  const passes::Evaluator& evaluator;
  Oracle& oracle;
  std::deque<Arrays> sequences;
  int64_t listed_items = 0;
  int64_t guesses = 0;
  int64_t expanded_nodes = 0;
  int64_t random_streams = 0;
  int depth = 0;
  bool has_stand_ins = false;
};

/// The IR graph or region that is being built, and what is known of its values.
class Frame {
 public:
  /// From the least variable to the most.
  enum class Origin : uint8_t { Constant, StandIn, Input, Trip };

  Frame(Import& shared, ir::Builder& target, Frame* outer = nullptr) : import(shared), builder(target), outer_(outer) {}

  bool is_region() const { return outer_ != nullptr; }
  /// Says that a parameter of this region is a value of the outer frame.
  void capture(Value parameter, Value outer) { captured_[parameter] = outer; }
  Origin origin(Value value);
  LiteralPointer known(Value value);
  /// In a region, an integer's value if that does not seem to depend on what varies.
  std::optional<int64_t> guess(Value value);
  /// Gives stand-ins for the loop's results.
  Arrays repeat(const std::shared_ptr<const SessionLoop>& loop);
  Array make_sequence(Arrays items);

  Import& import;
  ir::Builder& builder;
  std::vector<const Scope*> scopes;  ///< Those that are being expanded.
  Values kept;
  Values checks;
  std::vector<std::string> problems;  ///< One for each check.

 private:
  Values live();

  Frame* outer_;
  std::unordered_map<Value, Value> captured_;
  std::vector<Origin> origins_;
  std::unordered_map<Value, LiteralPointer> known_;
  ShapeArithmetic shapes_;
};

/// Appends those of an array, or of the items of a sequence.
void list_values(const Array& array, Values& values);

/// Those that these outputs depend on.
std::vector<const Node*> nodes_for(std::vector<const Node*> nodes, const std::vector<std::string_view>& outputs);

/// The names of one expansion of an ONNX graph or function.
class Scope {
 public:
  using Attributes = CallerAttributes;

  /// `attributes` are those of the enclosing function's call.
  Scope(Frame& owner, const Scope* outer, const Attributes* attributes)
      : frame(owner), outer_(outer), attributes_(attributes) {}

  void bind(std::string_view name, Array array) { values_[name] = array; }
  Array lookup(std::string_view name) const;
  const Attributes* attributes() const { return attributes_; }
  /// Follows a reference to the function's caller. Null if the caller gives none.
  const Attribute* resolve(const Attribute& attribute) const;

  /// Binds the graph's first inputs and its initializers, expands its nodes, and gives its outputs.
  Arrays expand(const Graph& graph, const Arrays& arguments);
  /// The same for some of the outputs, and only the nodes that they need.
  Arrays expand(const Graph& graph, const Arrays& arguments, const Dims& wanted);
  /// Expands nodes whose inputs are bound already.
  Arrays expand(std::vector<const Node*> nodes, std::vector<std::string_view> outputs);
  void bind_constant(std::string_view name, const Tensor& tensor, Value value);
  /// Appends the values that the present node and later ones read.
  void list_live(Values& live) const;

  Frame& frame;

 private:
  std::optional<Array> find(std::string_view name) const;
  Arrays call_function(const Node& node, const Arrays& inputs) const;
  Arrays expand_operator(const Node& node, Arrays inputs);
  void expand(const Node& node);

  const Scope* outer_;
  const Attributes* attributes_;
  std::unordered_map<std::string_view, Array> values_;
  std::vector<const Node*> nodes_;
  std::vector<std::string_view> outputs_;
  size_t position_ = 0;
};

}  // namespace hotforge::onnx
