#pragma once

#include <functional>

#include "ir/graph.h"
#include "support/function_ref.h"

namespace hotforge::ir {

class Builder;

/// Offered each node before it is added. Returns a value to use in its place, or kNoValue. The nodes that a rule adds
/// are offered to it in turn, so each rewrite must move towards a form that the rule leaves alone.
using Rule = std::function<Value(Builder&, const Node&)>;

/// Appends checked nodes to a graph.
class Builder {
 public:
  enum class Duplicates : uint8_t { Keep, Merge };

  explicit Builder(const std::vector<Type>& parameters, const Rule* rule = nullptr,
                   Duplicates duplicates = Duplicates::Merge);

  const Graph& graph() const { return graph_; }
  const Node& operator[](Value value) const { return graph_[value]; }
  const Type& type(Value value) const { return graph_.type(value); }
  const Dims& dims(Value value) const { return graph_.type(value).dims; }
  DType dtype(Value value) const { return graph_.type(value).dtype; }
  int64_t rank(Value value) const { return graph_.type(value).rank(); }
  Values parameters() const;
  Graph finish(Values results);

  /// Given to the nodes that are added from now on.
  Location location;
  /// In a loop's region, the parameters from this one on never change.
  Value first_invariant = INT32_MAX;
  /// How many nodes the rule replaced.
  int64_t rewrites = 0;

  /// Adds a node whose type is already right.
  Value insert(Node node);
  /// Adds a node, inferring its type. `hint` supplies what the operands leave open.
  Value add(Op op, Values operands, std::vector<Dims> lists = {}, Type hint = {});
  Value add(Op op, Values operands, Attributes attributes, Type hint);
  /// Adds a node like `model`, on other operands.
  Value add_like(const Node& model, Values operands, Type hint);
  Value result(Value node, int64_t index);
  Values results(Value node);
  Value tuple(Values values) { return add(Op::Tuple, std::move(values), Attributes{}, {}); }

  /// Builds a region, under the same rule.
  Region region(const std::vector<Type>& parameters, FunctionRef<Values(Builder&, const Values&)> body) const;
  /// Copies the nodes of `callee` here.
  Values inline_call(const Graph& callee, const Values& arguments);
  /// Applies a region on scalars to each element of arrays of one shape.
  Values map(const Graph& scalar_region, const Values& arguments);

  Value constant(Type type, const void* data);
  Value indices(const Dims& values, DType dtype = DType::I32);
  /// Not for complex types.
  Value splat_bits(const Type& type, uint64_t bits);
  Value splat(const Type& type, double value);
  /// What the combiner leaves its other operand unchanged with. For complex types, only sums and products have one.
  Value identity(Op combiner, const Type& type);
  Value iota(Type type, int64_t axis) { return add(Op::Iota, {}, std::vector<Dims>{{axis}}, std::move(type)); }

  // These return their operand when there is nothing to do.
  Value convert(Value x, DType dtype);
  Value bitcast(Value x, DType dtype);
  Value reinterpret(Value x, const Type& type);
  Value reshape(Value x, const Dims& dims);
  Value broadcast(Value x, const Dims& dims, const Dims& axes = {});
  Value transpose(Value x, const Dims& permutation);
  Value reverse(Value x, const Dims& axes);
  Value slice(Value x, const Dims& start, const Dims& limit, Dims strides = {});
  Value slice_axis(Value x, int64_t axis, int64_t start, int64_t limit);
  Value pad(Value x, Value fill, const Dims& low, const Dims& high, Dims interior = {});
  Value concatenate(const Values& pieces, int64_t axis);
  /// Moves axis `from` to position `to`.
  Value move_axis(Value x, int64_t from, int64_t to);

  Value fold(Op combiner, Value x, Dims axes, int64_t chunk = 0);
  /// `x[..., positions[..., j], ...]` along `axis`; the other axes match.
  Value take_along_axis(Value x, Value positions, int64_t axis);

 private:
  Value infer_and_insert(Node node);

  Graph graph_;
  const Rule* rule_;
  Duplicates duplicates_;
  IdTable table_;
  int rule_depth_ = 0;
};

}  // namespace hotforge::ir
