#include <cstring>
#include <fstream>

#include "api/onnx_model.h"
#include "import/files.h"
#include "import/import.h"
#include "ir/print.h"
#include "passes/portable.h"

namespace hotforge {

using api::Access;
using api::body_of;

namespace {

const ir::Node& node_of(const Node& node) { return Access::scope(node)->graph()[node.id()]; }

void complete_names(std::vector<std::string>& names, int64_t count, std::string_view prefix) {
  while (length(names) < count) names.push_back(fmt::format("{}{}", prefix, names.size()));
}

}  // namespace

Node Access::node(std::shared_ptr<Scope> scope, ir::Value value) {
  Node node;
  node.scope_ = std::move(scope);
  node.id_ = value;
  return node;
}

const std::shared_ptr<api::Scope>& Access::scope(const Node& node) {
  require(node.scope_ != nullptr, "the Node is empty");
  return node.scope_;
}

Graph api::make_graph(GraphData data) {
  complete_names(data.input_names, data.program.graph.parameter_count, "arg");
  complete_names(data.output_names, length(data.program.graph.results), "result");
  return Access::make<Graph>(std::make_shared<const GraphData>(std::move(data)));
}

Graph api::with_body(const Graph& model, ir::Graph body) {
  GraphData data = static_data(model);
  data.program.graph = std::move(body);
  return make_graph(std::move(data));
}

std::string Node::op() const {
  const ir::Op op = node_of(*this).op;
  return std::string(ir::is_comparison(op) ? "compare" : ir::info(op).name);
}

TensorType Node::type() const { return api::from_ir(node_of(*this).type); }

std::vector<Node> Node::operands() const {
  std::vector<Node> nodes;
  for (const ir::Value value : node_of(*this).operands) nodes.push_back(Access::node(scope_, value));
  return nodes;
}

Node Node::operand(int index) const {
  const ir::Values& values = node_of(*this).operands;
  require(index >= 0 && index < length(values), "{} has no operand {}", op(), index);
  return Access::node(scope_, values[index]);
}

std::vector<int64_t> Node::attribute(std::string_view name) const {
  const ir::Node& node = node_of(*this);
  if (ir::is_comparison(node.op) && name == "comparison_direction") {
    // StableHLO numbers them EQ, NE, GE, GT, LE, LT.
    return {std::array{0, 1, 5, 4}[static_cast<int>(node.op) - static_cast<int>(ir::Op::Eq)]};
  }
  const auto attributes = ir::attributes_of(node.op);
  const auto found = std::ranges::find(attributes, name, &ir::AttributeInfo::name);
  require(found != attributes.end() && node.attributes, "{} has no attribute {}", op(), name);
  return api::to_shape(node.list(static_cast<int>(found - attributes.begin())));
}

std::optional<double> Node::constant_value() const { return ir::splat_value(Access::scope(*this)->graph(), id_); }

std::string Node::location() const {
  const Location location = node_of(*this).location;
  return location.known() ? location.to_string() : "";
}

Graph Graph::parse(std::string_view bytes, std::string_view file_name) {
  if (api::looks_like_onnx(bytes))
    return api::make_graph(onnx::Session::from_bytes(bytes, runtime::Options::from_environment()));
  try {
    return api::make_graph({import::read_program(bytes, file_name)});
  } catch (const Error& error) {
    throw error.at({}, file_name);
  }
}

Graph Graph::load(const std::string& path) {
  // A model in a file may have its weights beside it.
  std::error_code ignored;
  const bool is_model =
      path.ends_with(".onnx") || (std::filesystem::is_regular_file(path, ignored) &&
                                  api::looks_like_onnx(std::string(1, static_cast<char>(std::ifstream(path).get()))));
  if (is_model) return api::make_graph(onnx::Session::from_file(path, runtime::Options::from_environment()));
  return parse(import::read_file(path), path);
}

std::string Graph::to_stablehlo(const PrintOptions& options) const {
  ir::Program program = api::static_data(*this).program;
  if (options.portable) passes::make_portable(program.graph);
  return ir::print(program, {.locations = options.locations, .portable = options.portable});
}

void Graph::save(const std::string& path, const PrintOptions& options) const {
  import::write_file(path, {to_stablehlo(options)});
}

std::vector<TensorType> Graph::input_types() const { return api::from_ir(body_of(*this).parameter_types()); }
std::vector<TensorType> Graph::output_types() const {
  return api::from_ir(body_of(*this).types(body_of(*this).results));
}
const std::vector<std::string>& Graph::input_names() const { return Access::data(*this).input_names; }
const std::vector<std::string>& Graph::output_names() const { return Access::data(*this).output_names; }

std::vector<Node> Graph::nodes() const {
  const ir::Graph& body = body_of(*this);
  const auto scope = api::scope_of({data_, &body});
  std::vector<Node> nodes;
  for (ir::Value value = 0; value < body.size(); ++value) nodes.push_back(Access::node(scope, value));
  return nodes;
}

std::vector<Node> Graph::outputs() const {
  const ir::Graph& body = body_of(*this);
  const auto scope = api::scope_of({data_, &body});
  std::vector<Node> nodes;
  for (const ir::Value value : body.results) nodes.push_back(Access::node(scope, value));
  return nodes;
}

bool Graph::operator==(const Graph& other) const { return ir::digest(body_of(*this)) == ir::digest(body_of(other)); }

bool Node::operator==(const Node& other) const {
  return id_ == other.id_ && (scope_ == other.scope_ || (scope_ && other.scope_ && &node_of(*this) == &node_of(other)));
}

api::Signature::Signature(const Graph& graph)
    : inputs(graph.input_types()),
      outputs(graph.output_types()),
      input_names(graph.input_names()),
      output_names(graph.output_names()),
      fixed_inputs(static_data(graph).fixed_inputs) {}

void api::Signature::check(const std::vector<Tensor>& given) const {
  check_count(given.size());
  for (size_t i = 0; i < given.size(); ++i) check_type(i, given[i].type());
  for (const auto& [i, value] : fixed_inputs) check_value(i, given[i]);
}

void api::Signature::check_count(size_t count) const {
  require(count == inputs.size(), "the program takes {} inputs, and got {}", inputs.size(), count);
}

void api::Signature::check_type(size_t index, const TensorType& type) const {
  if (type != inputs[index])
    fail("input {} ({}) should be {}, and is {}", index, input_names[index], inputs[index].to_string(),
         type.to_string());
}

void api::Signature::check_value(size_t index, const Tensor& input) const {
  require(std::memcmp(input.data(), fixed_inputs.at(index).data(), input.type().bytes()) == 0,
          "input {} ({}) decides a shape, and the graph was specialised for another value", index, input_names[index]);
}

std::vector<Tensor> api::Signature::in_order(const NamedTensors& given) const {
  for (const auto& [name, tensor] : given) {
    require(contains(input_names, name), "there is no input named '{}'; the inputs are: {}", name,
            fmt::join(input_names, ", "));
  }
  std::vector<Tensor> ordered;
  for (const std::string& name : input_names) {
    require(given.contains(name), "the input '{}' is missing", name);
    ordered.push_back(given.at(name));
  }
  return ordered;
}

}  // namespace hotforge
