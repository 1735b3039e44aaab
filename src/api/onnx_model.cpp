#include "api/onnx_model.h"

namespace hotforge {
namespace api {
namespace {

std::vector<std::string> names_of(const std::vector<onnx::Port>& ports) {
  std::vector<std::string> names;
  for (const onnx::Port& port : ports) names.push_back(port.name);
  return names;
}

Graph specialised(const onnx::Session& session, const std::vector<onnx::Input>& inputs) {
  GraphData data{.output_names = names_of(session.outputs()), .weights = session.options().weights};
  // Each input that is tried without its data either decides no shape, or must be the same in every call.
  std::vector<onnx::Input> tried = inputs;
  const auto works = [&] {
    try {
      data.program = session.program(tried);
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  for (onnx::Input& input : tried) input.data = nullptr;
  if (!works()) {
    data.program = session.program(tried = inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      tried[i].data = nullptr;
      if (works()) continue;
      tried[i].data = inputs[i].data;
      data.fixed_inputs.emplace(i, Tensor::copy(from_ir(inputs[i].type), inputs[i].data));
    }
  }
  for (const onnx::Input& input : inputs) data.input_names.emplace_back(input.name);
  return make_graph(std::move(data));
}

}  // namespace

Graph make_graph(std::unique_ptr<const onnx::Session> session) {
  for (const auto* ports : {&session->inputs(), &session->optional_inputs(), &session->outputs()}) {
    for (const onnx::Port& port : *ports) {
      if (!port.is_plain())
        unsupported("'{}' has the type {}, which only hotforge.onnx in Python can pass", port.name,
                    onnx::describe_type(port));
    }
  }
  GraphData data{.input_names = names_of(session->inputs()), .output_names = names_of(session->outputs())};
  data.model = std::make_shared<const OnnxModel>(std::move(session));
  return make_graph(std::move(data));
}

const GraphData& static_data(const Graph& graph) {
  const GraphData& data = Access::data(graph);
  if (!data.model) return data;
  const std::lock_guard lock(data.model->mutex);
  if (!data.model->as_declared) {
    std::vector<onnx::Input> inputs;
    for (const onnx::Port& port : data.model->session->inputs()) {
      require(
          port.shape && std::ranges::all_of(*port.shape, [](const onnx::Dimension& axis) { return axis.size >= 0; }),
          "the input '{}' has the shape {}; call Graph::specialize to fix it", port.name, onnx::describe_shape(port));
      inputs.push_back({port.name, {*port.dtype, {}}});
      for (const onnx::Dimension& axis : *port.shape) inputs.back().type.dims.push_back(axis.size);
    }
    data.model->as_declared = specialised(*data.model->session, inputs);
  }
  return Access::data(*data.model->as_declared);
}

std::vector<Tensor> run_session(const onnx::Session& session, const NamedTensors& inputs) {
  std::vector<onnx::Input> given;
  for (const auto& [name, tensor] : inputs) given.push_back({name, to_ir(tensor.type()), tensor.data()});
  std::vector<Tensor> outputs;
  for (onnx::Output& output : session.run(given)) {
    require(output.form == onnx::Output::Form::Tensor, "an output of the model is not a tensor");
    outputs.push_back(Access::tensor(from_ir(output.type), std::move(output.memory)));
  }
  return outputs;
}

}  // namespace api

Graph Graph::specialize(const NamedTensors& inputs) const {
  const api::GraphData& data = api::Access::data(*this);
  if (!data.model) {
    const api::Signature signature(*this);
    signature.check(signature.in_order(inputs));
    return *this;
  }
  std::vector<onnx::Input> ordered;
  for (const auto& [name, tensor] : inputs) ordered.push_back({name, api::to_ir(tensor.type()), tensor.data()});
  // Those with defaults come last.
  std::ranges::stable_sort(ordered, {},
                           [&](const onnx::Input& input) { return std::ranges::find(data.input_names, input.name); });
  return api::specialised(*data.model->session, ordered);
}

}  // namespace hotforge
