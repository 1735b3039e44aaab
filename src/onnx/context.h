#pragma once

#include "onnx/model.h"
#include "onnx/operators.h"

namespace hotforge::onnx {

class Scope;

/// Thrown when a region needs a value that changes from trip to trip. Its op then expands without a region.
struct NeedsInlining {};

/// What the expansion of one node can see and do.
class Context {
 public:
  Context(Scope& scope, const Node& node, Arrays inputs) : scope_(scope), node_(node), inputs_(std::move(inputs)) {}

  /// The same node on other inputs.
  Context with_inputs(Arrays inputs) const { return {scope_, node_, std::move(inputs)}; }
  /// Expands another op, with this node's attributes.
  Arrays expand_as(std::string_view op, Arrays inputs) const;

  /// Whether this is a Cast that `link` found to be from strings to strings.
  bool casts_strings() const { return node_.find("to") != nullptr && node_.find("to")->integers == Dims{kStringType}; }
  int64_t opset() const { return node_.opset; }
  /// Throws if it was left out.
  Array operator[](int64_t index) const;
  /// Tests false if it was left out.
  Array optional(int64_t index) const { return index < length(inputs_) ? inputs_[index] : Array{}; }
  /// Throws unless it is a sequence.
  const Arrays& sequence(int64_t index) const;
  const Arrays& inputs() const { return inputs_; }
  int64_t output_count() const { return length(node_.outputs); }
  bool wants(int64_t output) const { return output < output_count() && !node_.outputs[output].empty(); }

  // Attributes. One without a default is required.
  const Attribute* find(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  int64_t positive(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise) != 0; }
  double real(std::string_view name, double otherwise) const;
  Dims integers(std::string_view name, Dims otherwise = {}) const;
  /// A list of floats as an array, which is empty if it is absent.
  Array reals(std::string_view name, DType dtype = DType::F32) const;
  /// A list with `count` entries, of which none is below `least`. That is also their default.
  Dims sizes(std::string_view name, int64_t count, int64_t least) const;
  /// One of `options`, separated by spaces; the first is the default.
  std::string_view choice(std::string_view name, std::string_view options) const;
  DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  const Graph& graph(std::string_view name) const;

  Array constant(const Tensor& tensor) const;
  Array scalar(DType dtype, double number) const;
  Array make_sequence(Arrays items) const;

  /// Whether the value is the same in every run with these input shapes.
  bool is_constant(Array x) const;
  bool is_model_input(Array x) const;
  // The contents of a value. Unless it is constant, the graph is then specialised for them.
  Dims known_integers(Array x) const;
  int64_t known_integer(Array x) const;
  /// For a size that is often the same on every trip of a loop. In a region it is a guess, which the run checks.
  int64_t likely_size(Array x) const;
  /// How many guesses the import has made.
  int64_t guesses() const;
  bool is_in_region() const;
  std::vector<double> known_reals(Array x) const;
  /// A list that is an attribute in old opsets, and an input in new ones.
  std::optional<Dims> list(std::string_view name, int64_t index) const;
  /// Says that the expansion will read these after it asks for a value, which saves computing them again.
  void keep(const Arrays& arrays) const;

  /// Makes a run fail unless every element is true.
  void check(Array holds, std::string_view problem) const;
  /// Uniform u32 that differ from run to run.
  Array random_bits(const Dims& dims) const;

  /// Expands a subgraph in place.
  Arrays call(const Graph& graph, const Arrays& arguments) const;
  /// Has the session run a Loop trip by trip, on its limit, its condition and its carries. Gives the condition, the
  /// carries and the stacked rows, or nothing if this import must give one graph or the values cannot be passed.
  std::optional<Arrays> repeat_in_session(const Graph& body, const Arrays& operands) const;
  /// The outer values that the node's subgraphs read.
  Arrays captures() const;
  /// Expands a subgraph in a region, which has `captures` among its parameters. Appends whether its checks hold.
  Arrays call_in_region(ir::Builder& region, const Graph& graph, const Arrays& arguments, const Arrays& captures) const;

 private:
  Scope& scope_;
  const Node& node_;
  Arrays inputs_;
};

}  // namespace hotforge::onnx
