#pragma once

#include "hotforge/hotforge.h"
#include "ir/builder.h"

namespace hotforge::passes { class WeightCache; }

/// What stands behind the public handles.
namespace hotforge::api {

/// A graph or region that Nodes point into: either finished, or being built.
struct Scope {
  std::shared_ptr<const ir::Graph> finished;
  std::unique_ptr<ir::Builder> builder;
  std::weak_ptr<BuilderState> owner;

  const ir::Graph& graph() const { return builder ? builder->graph() : *finished; }
};

struct OnnxModel;

struct GraphData {
  ir::Program program;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::shared_ptr<const OnnxModel> model;  ///< If set, `program` is empty.
  // For a graph that was specialised from a model: its prepared weights, and the values that decided shapes.
  std::shared_ptr<passes::WeightCache> weights;
  std::map<size_t, Tensor> fixed_inputs;
  /// What a GpuOptimizationPass has decided.
  std::optional<GpuOptions> gpu;
};

/// What a caller of a compiled graph must pass, and gets back.
struct Signature {
  Signature() = default;
  explicit Signature(const Graph& graph);
  void check(const std::vector<Tensor>& inputs) const;
  void check_count(size_t count) const;
  void check_type(size_t index, const TensorType& type) const;
  void check_value(size_t index, const Tensor& input) const;
  std::vector<Tensor> in_order(const NamedTensors& inputs) const;

  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::map<size_t, Tensor> fixed_inputs;
};

struct Access {
  template <class Handle, class Data>
  static Handle make(std::shared_ptr<Data> data) {
    return Handle(std::move(data));
  }
  template <class Handle>
  static const auto& data(const Handle& handle) {
    require(handle.data_ != nullptr, "this object has been moved from");
    return *handle.data_;
  }
  template <class Kernel>
  static auto& program(Kernel& kernel) {
    return kernel.program_;
  }

  static Node node(std::shared_ptr<Scope> scope, ir::Value value);
  static const std::shared_ptr<Scope>& scope(const Node& node);
  static Tensor tensor(TensorType type, Allocation memory);
};

ir::Type to_ir(const TensorType& type);
inline ir::DType to_ir(DType dtype) { return static_cast<ir::DType>(dtype); }
inline Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }
inline Shape to_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }
inline TensorType from_ir(const ir::Type& type) { return {static_cast<DType>(type.dtype), to_shape(type.dims)}; }
std::vector<TensorType> from_ir(const std::vector<ir::Type>& types);

/// Names that are missing become arg0, arg1, ... and result0, result1, ...
Graph make_graph(GraphData data);
/// With the names of `model`.
Graph with_body(const Graph& model, ir::Graph body);
/// That of a model is specialised for the shapes that it declares.
const GraphData& static_data(const Graph& graph);
inline const ir::Graph& body_of(const Graph& graph) { return static_data(graph).program.graph; }
inline std::shared_ptr<Scope> scope_of(std::shared_ptr<const ir::Graph> graph) {
  return std::make_shared<Scope>(Scope{.finished = std::move(graph)});
}

}  // namespace hotforge::api
