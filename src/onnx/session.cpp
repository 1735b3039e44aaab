#include "onnx/session.h"

#include <random>

#include "ir/builder.h"
#include "ir/normalise.h"
#include "onnx/importer.h"
#include "passes/extract.h"
#include "passes/weight_cache.h"

namespace hotforge::onnx {
namespace {

using ir::Value;
using ir::Values;

/// A question about smaller arrays is answered on the side, and does not cut the model in two.
constexpr int64_t kLargeArray = 256;

std::unique_ptr<Session> load(Model model, const runtime::Options& options) {
  auto shared = std::make_shared<Model>(std::move(model));
  link(*shared);
  return std::make_unique<Session>(std::move(shared), options);
}

std::string list_names(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(fmt::format("'{}'", port.name));
  return names.empty() ? "nothing" : fmt::format("{}", fmt::join(names, ", "));
}

void check_input(const Port& port, const ir::Type& type) {
  if (type.dtype != port.dtype) {
    fail("the input '{}' should be {}, but is {}", port.name, describe_type(number_of(*port.dtype)),
         number_of(type.dtype) != 0 ? describe_type(number_of(type.dtype)) : ir::to_string(type));
  }
  const auto fits = [](const Dimension& declared, int64_t size) { return declared.size < 0 || declared.size == size; };
  if (!port.takes_any_shape() && !std::ranges::equal(*port.shape, type.dims, fits))
    fail("the input '{}' should have the shape {}, but has {}", port.name, describe_shape(port), type.dims);
}

/// Returns the inputs in the model's order.
std::vector<Input> check_inputs(const Model& model, std::span<const Input> inputs) {
  std::vector<Input> ordered;
  std::vector<Port> missing;
  for (const auto* ports : {&model.required_inputs, &model.optional_inputs}) {
    for (const Port& port : *ports) {
      if (missing.empty() && ports == &model.optional_inputs && ordered.size() == inputs.size()) break;
      const auto given = std::ranges::find(inputs, port.name, &Input::name);
      if (given == inputs.end() && ports == &model.required_inputs) missing.push_back(port);
      if (given == inputs.end()) continue;
      check_input(port, given->type);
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

Imported import_for(const Model& model, std::span<const Input> inputs, Isa isa, Oracle oracle) {
  std::vector<std::string_view> names;
  std::vector<ir::Type> types;
  for (const Input& input : inputs) {
    names.push_back(input.name);
    types.push_back(input.type);
  }
  return import_model(model, names, types, runtime::constant_evaluator(isa), oracle);
}

}  // namespace

class Session::Call {
 public:
  Call(const Session& session, std::vector<Input> inputs)
      : session_(session), inputs_(std::move(inputs)), seed_{session.entropy_, session.calls_++} {
    Hasher hasher;
    for (const Input& input : inputs_) {
      require(input.data != nullptr || input.type.elements() == 0, "the input '{}' has no data", input.name);
      hasher.add_text(input.name);
      hasher.add_list(input.type.dims);
      data_.emplace(data_.size(), ir::normalised(input.type, input.data, memory_));
    }
    data_.emplace(data_.size(), seed_.data());
    key_ = hasher.finish();
  }

  std::vector<Output> run() {
    while (StagePointer stage = session_.stages_.find(key_)) {
      if (stage->question == ir::kNoValue) return finish(*stage);
      answer(*used_.emplace_back(std::move(stage)));
    }
    try {
      add_stages();
    } catch (const Error&) {
      session_.stages_.trim(*session_.model_, used_);
      throw;
    }
    session_.stages_.trim(*session_.model_, used_);
    return finish(*used_.back());
  }

 private:
  /// Imports the model with the answers so far, and runs each new stage but the last.
  void add_stages() {
    size_t asked = 0;
    const auto oracle = [&](const ir::Graph& graph, Value question, FunctionRef<Values()> live) {
      if (asked == answers_.size()) answer(remember(question_stage(graph, question, live)));
      return answers_[asked++];
    };
    Imported imported = import_for(*session_.model_, inputs_, session_.options_.isa, oracle);
    Stage last = compile(imported.graph, imported.graph.results);
    last.checks = std::move(imported.checks);
    remember(std::move(last));
  }

  passes::Extract extract(const ir::Graph& graph, const Values& results) const {
    return passes::extract(graph, results, [&](Value value) { return data_.contains(value); });
  }

  Stage compile(const ir::Graph& graph, const Values& results) const {
    if (results.empty()) return {};
    passes::Extract part = extract(graph, results);
    return {std::make_unique<const runtime::Executable>(ir::Program{.graph = std::move(part.graph)}, session_.options_),
            part.sources, results, graph.types(results)};
  }

  Stage question_stage(const ir::Graph& graph, Value question, FunctionRef<Values()> live) const {
    Values results;
    if (!data_.contains(question)) {
      results.push_back(question);
      const auto is_large = [](const ir::Node& node) { return node.type.elements() >= kLargeArray; };
      const bool costly = ir::any_node(extract(graph, results).graph, is_large);
      for (const Value value : costly ? live() : Values{}) {
        if (value != question && !data_.contains(value)) results.push_back(value);
      }
    }
    Stage stage = compile(graph, results);
    stage.question = question;
    stage.answer_bytes = graph.type(question).bytes();
    return stage;
  }

  const Stage& remember(Stage stage) { return *used_.emplace_back(session_.stages_.insert(key_, std::move(stage))); }

  std::vector<Allocation> execute(const Stage& stage) const {
    SmallVector<runtime::Argument, 8> arguments;
    for (const Value value : stage.arguments) arguments.push_back({data_.at(value)});
    std::vector<Allocation> results(stage.results.size());
    if (stage.executable) stage.executable->run({arguments.data(), arguments.size()}, results);
    return results;
  }

  void answer(const Stage& stage) {
    std::vector<Allocation> results = execute(stage);
    for (size_t i = 0; i < results.size(); ++i)
      data_[stage.results[i]] = memory_.emplace_back(std::move(results[i])).data();
    answers_.push_back(std::make_shared<const ir::Literal>(data_.at(stage.question), stage.answer_bytes));
    Hasher hasher;
    hasher.add_digest(key_);
    hasher.add_digest(answers_.back()->digest());
    key_ = hasher.finish();
  }

  std::vector<Output> finish(const Stage& stage) const {
    std::vector<Allocation> results = execute(stage);
    const size_t count = results.size() - stage.checks.size();
    for (size_t i = count; i < results.size(); ++i) require(*results[i].as<bool>(), "{}", stage.checks[i - count]);
    std::vector<Output> outputs;
    for (size_t i = 0; i < count; ++i) outputs.push_back({stage.result_types[i], std::move(results[i])});
    return outputs;
  }

  const Session& session_;
  std::vector<Input> inputs_;
  std::array<uint32_t, 2> seed_;
  Digest key_;  ///< Of the input types and the answers so far.
  std::unordered_map<Value, const void*> data_;
  std::vector<Allocation> memory_;
  std::vector<LiteralPointer> answers_;
  std::vector<StagePointer> used_;
};

std::unique_ptr<Session> Session::from_file(const std::filesystem::path& path, const runtime::Options& options) {
  return load(read_model_file(path, options.threads), options);
}

std::unique_ptr<Session> Session::from_bytes(std::string_view bytes, const runtime::Options& options) {
  return load(read_model(bytes, options.threads), options);
}

Session::Session(std::shared_ptr<const Model> model, runtime::Options options)
    : model_(std::move(model)), options_(std::move(options)), entropy_(std::random_device()()) {
  options_.weights = std::make_shared<passes::WeightCache>(options_.threads);
}

Session::~Session() = default;

std::unique_ptr<Session> Session::with_options(runtime::Options options) const {
  return std::make_unique<Session>(model_, std::move(options));
}

const std::vector<Port>& Session::inputs() const { return model_->required_inputs; }
const std::vector<Port>& Session::optional_inputs() const { return model_->optional_inputs; }
const std::vector<Port>& Session::outputs() const { return model_->graph.outputs; }
const std::vector<std::filesystem::path>& Session::weight_files() const { return model_->weight_files; }

std::vector<Output> Session::run(std::span<const Input> inputs) const {
  return Call(*this, check_inputs(*model_, inputs)).run();
}

ir::Program Session::program(std::span<const Input> inputs) const {
  check_inputs(*model_, inputs);
  const std::array<uint32_t, 2> seed = {entropy_, 0};
  const auto literal_of = [&](Value parameter) {
    if (parameter == length(inputs)) return std::make_shared<const ir::Literal>(seed.data(), sizeof(seed));
    const Input& input = inputs[parameter];
    require(input.data != nullptr || input.type.elements() == 0,
            "the value of the input '{}' decides a shape, so it must be given", input.name);
    std::vector<Allocation> copies;
    return std::make_shared<const ir::Literal>(ir::normalised(input.type, input.data, copies), input.type.bytes());
  };
  const auto oracle = [&](const ir::Graph& graph, Value question, FunctionRef<Values()>) {
    return runtime::constant_evaluator(options_.isa)(passes::close_over(graph, {question}, literal_of))[0];
  };
  const Imported imported = import_for(*model_, inputs, options_.isa, oracle);
  const passes::Extract part = passes::extract(imported.graph, sublist(imported.graph.results, 0, length(outputs())),
                                               [](Value) { return false; });
  ir::Builder b(sublist(imported.graph.parameter_types(), 0, length(inputs)));
  Values arguments = part.sources;
  if (!arguments.empty() && arguments.back() == length(inputs))
    arguments.back() = b.constant({ir::DType::U32, {length(seed)}}, seed.data());
  return {.graph = b.finish(b.inline_call(part.graph, arguments))};
}

}  // namespace hotforge::onnx
