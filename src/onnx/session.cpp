#include "onnx/session.h"

#include <random>

#include "ir/builder.h"
#include "ir/normalise.h"
#include "onnx/call.h"
#include "passes/extract.h"
#include "passes/weight_cache.h"

namespace hotforge::onnx {
namespace {

using ir::Value;
using ir::Values;

std::unique_ptr<Session> load(Model model, const runtime::Options& options, Session::Use use) {
  auto shared = std::make_shared<Model>(std::move(model));
  link(*shared);
  if (use == Session::Use::OnlyRuns && options.device == DeviceKind::Cpu)
    pack_weights(*shared, options.isa, options.threads);
  if (use == Session::Use::OnlyRuns) let_weights_be_replaced(*shared);
  return std::make_unique<Session>(std::move(shared), options);
}

std::string list_names(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(fmt::format("'{}'", port.name));
  return names.empty() ? "nothing" : fmt::format("{}", fmt::join(names, ", "));
}

void check_tensor(const Port& port, const ir::Type& type) {
  if (type.dtype != port.dtype) {
    fail("the input '{}' should be {}, but is {}", port.name, describe_type(number_of(*port.dtype)),
         number_of(type.dtype) != 0 ? describe_type(number_of(type.dtype)) : ir::to_string(type));
  }
  const auto fits = [](const Dimension& declared, int64_t size) { return declared.size < 0 || declared.size == size; };
  if (!port.takes_any_shape() && !std::ranges::equal(*port.shape, type.dims, fits))
    fail("the input '{}' should have the shape {}, but has {}", port.name, describe_shape(port), type.dims);
}

void check_input(const Port& port, const Input& input) {
  require(input.is_sequence == (port.form == Port::Form::Sequence), "the input '{}' should be {}, but is a {}",
          port.name, describe_type(port), input.is_sequence ? "sequence" : "tensor");
  if (!input.is_sequence) return check_tensor(port, input.type);
  // Exporters declare the shape of one item, and onnxruntime does not hold the others to it.
  for (const Input& item : input.items) check_tensor({port.name, port.dtype}, item.type);
}

/// Returns the inputs in the model's order.
std::vector<Input> check_inputs(const Model& model, std::span<const Input> inputs) {
  std::vector<Input> ordered;
  ordered.reserve(inputs.size());
  std::vector<Port> missing;
  for (const auto* ports : {&model.required_inputs, &model.optional_inputs}) {
    for (const Port& port : *ports) {
      if (missing.empty() && ports == &model.optional_inputs && ordered.size() == inputs.size()) break;
      const auto given = std::ranges::find(inputs, port.name, &Input::name);
      if (given == inputs.end() && ports == &model.required_inputs && !port.is_optional) missing.push_back(port);
      if (given == inputs.end()) continue;
      check_input(port, *given);
      ordered.push_back(*given);
    }
  }
  for (size_t i = 0; i < inputs.size() && ordered.size() != inputs.size(); ++i) {
    const std::string_view name = inputs[i].name;
    require(std::ranges::count(inputs, name, &Input::name) == 1, "the input '{}' is given twice", name);
    if (std::ranges::find(ordered, name, &Input::name) == ordered.end())
      fail("the model has no input '{}': it takes {}", name, list_names(model.required_inputs));
  }
  if (!missing.empty()) fail("the model also needs the input{} {}", missing.size() > 1 ? "s" : "", list_names(missing));
  return ordered;
}

/// Answers by evaluating all that a value depends on, with the inputs as constants.
class ConstantOracle : public Oracle {
 public:
  ConstantOracle(std::span<const Input> inputs, const Seed& seed, const passes::Evaluator& evaluator)
      : inputs_(inputs), seed_(seed), evaluator_(evaluator) {}

  LiteralPointer answer(const ir::Graph& graph, Value question, Live) override {
    return evaluator_(passes::close_over(graph, {question}, [&](Value source) { return literal_of(source); }))[0];
  }

 private:
  LiteralPointer literal_of(Value parameter) const {
    if (parameter == length(inputs_)) return std::make_shared<const ir::Literal>(seed_.data(), sizeof(seed_));
    const Input& input = inputs_[parameter];
    require(input.data != nullptr || input.type.elements() == 0,
            "the value of the input '{}' decides a shape, so it must be given", input.name);
    std::vector<Allocation> copies;
    return std::make_shared<const ir::Literal>(ir::normalised(input.type, input.data, copies), input.type.bytes());
  }

  std::span<const Input> inputs_;
  Seed seed_;
  const passes::Evaluator& evaluator_;
};

}  // namespace

std::unique_ptr<Session> Session::from_file(const std::filesystem::path& path, const runtime::Options& options,
                                            Use use) {
  return load(read_model_file(path, options.threads), options, use);
}

std::unique_ptr<Session> Session::from_bytes(std::string_view bytes, const runtime::Options& options, Use use) {
  return load(read_model(bytes, options.threads), options, use);
}

Session::Session(std::shared_ptr<const Model> model, runtime::Options options)
    : state_(new SessionState{std::move(model), std::move(options), std::random_device()()}) {
  state_->options.weights = std::make_shared<passes::WeightCache>(state_->options.threads);
  // A NaN must be blamed on its own layer.
  state_->may_be_cut =
      state_->options.device == DeviceKind::Cpu && !state_->options.check_nans && may_have_layers(*state_->model);
  if (state_->options.device == DeviceKind::Cpu) state_->buckets = RowBuckets::for_model(*state_->model);
  state_->chooser = find_switch(*state_->model);
}

Session::~Session() = default;

std::unique_ptr<Session> Session::with_options(runtime::Options options) const {
  return std::make_unique<Session>(state_->model, std::move(options));
}

const Model& Session::model() const { return *state_->model; }
const runtime::Options& Session::options() const { return state_->options; }
const std::vector<Port>& Session::inputs() const { return model().required_inputs; }
const std::vector<Port>& Session::optional_inputs() const { return model().optional_inputs; }
const std::vector<Port>& Session::outputs() const { return model().graph.outputs; }
const std::vector<std::filesystem::path>& Session::weight_files() const { return model().weight_files; }

std::vector<Output> Session::run(std::span<const Input> inputs) const {
  return run(inputs, sequence(0, length(outputs())));
}

std::vector<Output> Session::run(std::span<const Input> inputs, const Dims& wanted) const {
  for (const int64_t index : wanted) require(index >= 0 && index < length(outputs()), "there is no output {}", index);
  const std::vector<Input> ordered = check_inputs(model(), inputs);
  const auto run_on = [&](std::span<const Input> given) {
    const std::shared_ptr<const Segments> segments = segments_for(*state_, given, wanted);
    return segments ? run_segments(*state_, *segments, given)
                    : run_graph(*state_, {.graph = &model().graph}, given, wanted);
  };
  const bool may_fill = state_->buckets && ordered.size() == model().required_inputs.size();
  return may_fill ? state_->buckets->run(ordered, run_on) : run_on(ordered);
}

ir::Program Session::program(std::span<const Input> inputs) const {
  check_inputs(model(), inputs);
  const Seed seed = {state_->entropy, 0};
  const passes::Evaluator evaluator = runtime::constant_evaluator(options().isa);
  ConstantOracle oracle(inputs, seed, evaluator);
  const Imported imported =
      import_graph({.graph = &model().graph}, inputs, sequence(0, length(outputs())), evaluator, oracle);
  require(all_equal(imported.forms, kTensor), "an output of the model is not a tensor");
  const passes::Extract part = passes::extract(imported.graph, sublist(imported.graph.results, 0, length(outputs())),
                                               [](Value) { return false; });
  ir::Builder b(sublist(imported.graph.parameter_types(), 0, length(inputs)));
  Values arguments = part.sources;
  if (!arguments.empty() && arguments.back() == length(inputs))
    arguments.back() = b.constant({ir::DType::U32, {length(seed)}}, seed.data());
  return {.graph = b.finish(b.inline_call(part.graph, arguments))};
}

}  // namespace hotforge::onnx
