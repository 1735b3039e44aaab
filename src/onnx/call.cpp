#include "onnx/call.h"

#include "ir/normalise.h"
#include "passes/extract.h"

namespace hotforge::onnx {
namespace {

using ir::Value;
using ir::Values;
using Results = SmallVector<Allocation, 8>;

/// A question about smaller arrays is answered on the side, and does not cut the model in two.
constexpr int64_t kLargeArray = 256;

Stage compile(const SessionState& session, const Subject& subject, const ir::Graph& graph, const Values& results,
              FunctionRef<bool(Value)> has_data) {
  if (results.empty()) return {};
  passes::Extract part = passes::extract(graph, results, has_data);
  Stage stage{.arguments = part.sources, .results = results};
  if (subject.segment != nullptr) stage.recipe = prepare_segment(part.graph, session.options);
  stage.code =
      std::make_shared<const runtime::Executable>(ir::Program{.graph = std::move(part.graph)}, session.options);
  return stage;
}

class Call : public Oracle {
 public:
  Call(SessionState& session, const Subject& subject, std::span<const Input> inputs, const Dims& wanted,
       RunRecord& record)
      : session_(session),
        subject_(subject),
        inputs_(inputs),
        wanted_(wanted),
        record_(record),
        seed_{session.entropy, session.calls++},
        key_(first_key(subject, inputs, wanted)) {
    for_each_tensor(inputs, [&](const Input& input) {
      require(
          input.data != nullptr || input.type.elements() == 0 || (input.handover != nullptr && input.handover->known),
          "the input '{}' has no data", input.name);
      parameters_.push_back(input.handover != nullptr ? input.data : ir::normalised(input.type, input.data, memory_));
    });
    parameters_.push_back(seed_.data());
  }

  std::optional<std::vector<Output>> run() {
    while (StagePointer found = next_stage()) {
      const Stage& stage = *record_.stages.emplace_back(std::move(found));
      if (stage.needs_weights) return std::nullopt;
      if (stage.is_last()) return finish(stage);
      advance(stage);
    }
    record_.has_compiled = true;
    try {
      return finish(add_stages());
    } catch (const NeedsWeights&) {
      remember({.needs_weights = true});
      return std::nullopt;
    }
  }

  LiteralPointer answer(const ir::Graph& graph, Value question, Live live) override {
    if (asked_ == answers_.size()) {
      Stage stage = computing(graph, {question}, live);
      stage.question = question;
      stage.answer_bytes = graph.type(question).bytes();
      advance(remember(std::move(stage)));
    }
    return answers_[asked_++].contents;
  }

  bool runs_loops() const override { return true; }

  std::vector<ir::Type> repeat(const ir::Graph& graph, const std::shared_ptr<const SessionLoop>& loop,
                               Value first_result, Live live) override {
    if (asked_ == answers_.size()) {
      Stage stage = computing(graph, loop->operands, live);
      stage.loop = loop;
      stage.first_loop_result = first_result;
      advance(remember(std::move(stage)));
    }
    return answers_[asked_++].types;
  }

 private:
  /// To a question, or from a loop.
  struct Answer {
    LiteralPointer contents;
    std::vector<ir::Type> types;
  };

  /// Null if it has to be compiled.
  StagePointer next_stage() {
    StagePointer found = session_.stages.find(key_);
    if (found || !record_.on_new_size || !answers_.empty()) return found;
    record_.has_compiled = true;
    record_.on_new_size();
    return session_.stages.find(key_);
  }

  /// Imports the graph with the answers so far, and runs each new stage but the last.
  const Stage& add_stages() {
    Imported imported =
        import_graph(subject_, inputs_, wanted_, runtime::constant_evaluator(session_.options.isa), *this);
    return remember(last_stage(session_, subject_, std::move(imported), [&](Value value) { return has_data(value); }));
  }

  bool has_data(Value value) const { return value < length(parameters_) || computed_.contains(value); }
  const void* data_of(Value value) const {
    return value < length(parameters_) ? parameters_[value] : computed_.at(value);
  }

  /// A stage after which these values are at hand.
  Stage computing(const ir::Graph& graph, const Values& values, Live live) const {
    Values results;
    const auto add = [&](Value value) {
      if (!has_data(value) && !contains(results, value)) results.push_back(value);
    };
    std::ranges::for_each(values, add);
    const auto is_large = [](const ir::Node& node) {
      return node.type.elements() >= kLargeArray || node.op == ir::Op::While;
    };
    const auto is_given = [&](Value value) { return has_data(value); };
    if (!results.empty() && ir::any_node(passes::extract(graph, results, is_given).graph, is_large))
      std::ranges::for_each(live(), add);
    return compile(session_, subject_, graph, results, is_given);
  }

  const Stage& remember(Stage stage) {
    return *record_.stages.emplace_back(session_.stages.insert(key_, std::move(stage)));
  }

  Results execute(const Stage& stage) const {
    Results results(stage.results.size());
    if (!stage.code) return results;
    SmallVector<runtime::Argument, 16> arguments;
    for (const Value value : stage.arguments) arguments.push_back({data_of(value)});
    std::shared_ptr<const Literals> weights;
    if (stage.recipe) {
      weights = subject_.segment->prepared.get(*stage.recipe, *subject_.segment, session_.options);
      for (const LiteralPointer& weight : *weights) arguments.push_back({weight->data()});
    }
    stage.code->run({arguments.data(), arguments.size()}, {results.data(), results.size()});
    return results;
  }

  void hold(Value value, Allocation memory) { computed_[value] = memory_.emplace_back(std::move(memory)).data(); }

  void advance(const Stage& stage) {
    Results results = execute(stage);
    for (size_t i = 0; i < results.size(); ++i) hold(stage.results[i], std::move(results[i]));
    Hasher hasher;
    hasher.add_digest(key_);
    Answer answer;
    if (stage.loop) {
      std::vector<const void*> operands;
      for (const Value value : stage.loop->operands) operands.push_back(data_of(value));
      Value next = stage.first_loop_result;
      for (Output& output : run_loop(session_, *stage.loop, operands)) {
        hasher.add(output.type.dtype);
        hasher.add_list(answer.types.emplace_back(output.type).dims);
        hold(next++, std::move(output.memory));
      }
    } else {
      answer.contents = std::make_shared<const ir::Literal>(data_of(stage.question), stage.answer_bytes);
      hasher.add_digest(answer.contents->digest());
    }
    answers_.push_back(std::move(answer));
    key_ = hasher.finish();
  }

  std::vector<Output> finish(const Stage& stage) const {
    Results results = execute(stage);
    const size_t count = results.size() - stage.checks.size();
    for (size_t i = count; i < results.size(); ++i) require(*results[i].as<bool>(), "{}", stage.checks[i - count]);
    size_t taken = 0;
    Allocation* result = results.data();
    const auto next = [&] {
      const Handover& handover = stage.handovers[taken];
      return Output{.type = stage.types[taken++],
                    .memory = handover.known ? Allocation() : std::move(*result++),
                    .handover = &handover};
    };
    std::vector<Output> outputs;
    outputs.reserve(stage.forms.size());
    for (const int64_t form : stage.forms) {
      outputs.push_back(
          form == kTensor ? next() : Output{.form = form == kNothing ? Output::Form::Nothing : Output::Form::Sequence});
      for (int64_t i = 0; i < form; ++i) outputs.back().items.push_back(next());
    }
    return outputs;
  }

  SessionState& session_;
  const Subject& subject_;
  std::span<const Input> inputs_;
  const Dims& wanted_;
  RunRecord& record_;
  Seed seed_;
  Digest key_;  ///< Of the subject, the input types and the answers so far.
  SmallVector<const void*, 16> parameters_;
  std::unordered_map<Value, const void*> computed_;
  std::vector<Allocation> memory_;
  std::vector<Answer> answers_;
  size_t asked_ = 0;
};

}  // namespace

Digest first_key(const Subject& subject, std::span<const Input> inputs, const Dims& wanted) {
  // A Hasher would allocate, which the many calls of a model in segments would notice.
  SmallVector<uint64_t, 96> words = {subject.key.low, subject.key.high, wanted.size()};
  const auto add_digest = [&](Digest digest) { words.insert(words.end(), {digest.low, digest.high}); };
  append(words, wanted);
  for (const Input& input : inputs) {
    if (subject.segment == nullptr) add_digest(Digest::of(input.name.data(), input.name.size()));
    words.push_back(input.is_sequence ? input.items.size() : input.is_nothing ? kNothing : kTensor);
  }
  for_each_tensor(inputs, [&](const Input& input) {
    static const Handover kPlain;
    const Handover& handover = input.handover != nullptr ? *input.handover : kPlain;
    words.insert(words.end(), {static_cast<uint64_t>(input.type.dtype), input.type.dims.size()});
    append(words, input.type.dims);
    words.push_back(static_cast<uint64_t>(handover.narrow.value_or(ir::DType::F32)) << 2 |
                    static_cast<uint64_t>(handover.is_cast) << 1 | static_cast<uint64_t>(handover.known != nullptr));
    if (handover.known) add_digest(handover.known->digest());
  });
  return Digest::of(words.data(), words.size() * sizeof(uint64_t));
}

Stage last_stage(const SessionState& session, const Subject& subject, Imported imported,
                 FunctionRef<bool(Value)> has_data) {
  Stage last = compile(session, subject, imported.graph, imported.graph.results, has_data);
  last.forms = std::move(imported.forms);
  last.types = std::move(imported.types);
  last.handovers = std::move(imported.handovers);
  last.checks = std::move(imported.checks);
  return last;
}

RunRecord::~RunRecord() {
  try {
    if (has_compiled) session_.stages.trim(*session_.model, {stages.data(), stages.size()});
  } catch (const std::bad_alloc&) {
    // The next run that compiles trims again.
    return;
  }
}

std::optional<std::vector<Output>> run_stages(SessionState& session, const Subject& subject,
                                              std::span<const Input> inputs, const Dims& wanted, RunRecord& record) {
  return Call(session, subject, inputs, wanted, record).run();
}

std::vector<Output> run_graph(SessionState& session, const Subject& subject, std::span<const Input> inputs,
                              const Dims& wanted) {
  RunRecord record(session);
  return run_stages(session, subject, inputs, wanted, record).value();
}

}  // namespace hotforge::onnx
