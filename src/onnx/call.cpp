#include "onnx/call.h"

#include "ir/normalise.h"
#include "passes/extract.h"

namespace hotforge::onnx {
namespace {

using ir::Value;
using ir::Values;

/// A question about smaller arrays is answered on the side, and does not cut the model in two.
constexpr int64_t kLargeArray = 256;

class Call : public Oracle {
 public:
  Call(SessionState& session, const Subject& subject, std::span<const Input> inputs, const Dims& wanted)
      : session_(session),
        subject_(subject),
        inputs_(inputs),
        wanted_(wanted),
        seed_{session.entropy, session.calls++} {
    Hasher hasher;
    hasher.add_digest(subject.key);
    hasher.add_list(wanted);
    for (const Input& input : inputs) {
      hasher.add_text(input.name);
      hasher.add(input.is_sequence, input.items.size());
    }
    for_each_tensor(inputs, [&](const Input& input) {
      require(input.data != nullptr || input.type.elements() == 0, "the input '{}' has no data", input.name);
      hasher.add(input.type.dtype);
      hasher.add_list(input.type.dims);
      data_.emplace(data_.size(), ir::normalised(input.type, input.data, memory_));
    });
    data_.emplace(data_.size(), seed_.data());
    key_ = hasher.finish();
  }

  std::vector<Output> run() {
    while (StagePointer stage = session_.stages.find(key_)) {
      if (stage->is_last()) return finish(*stage);
      advance(*used_.emplace_back(std::move(stage)));
    }
    try {
      add_stages();
    } catch (const Error&) {
      session_.stages.trim(*session_.model, used_);
      throw;
    }
    session_.stages.trim(*session_.model, used_);
    return finish(*used_.back());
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

  /// Imports the graph with the answers so far, and runs each new stage but the last.
  void add_stages() {
    Imported imported =
        import_graph(subject_, inputs_, wanted_, runtime::constant_evaluator(session_.options.isa), *this);
    Stage last = compile(imported.graph, imported.graph.results);
    last.forms = std::move(imported.forms);
    last.checks = std::move(imported.checks);
    remember(std::move(last));
  }

  passes::Extract extract(const ir::Graph& graph, const Values& results) const {
    return passes::extract(graph, results, [&](Value value) { return data_.contains(value); });
  }

  Stage compile(const ir::Graph& graph, const Values& results) const {
    if (results.empty()) return {};
    passes::Extract part = extract(graph, results);
    return {CompiledStage(std::move(part.graph), session_.options, session_.parts), part.sources, results,
            graph.types(results)};
  }

  /// A stage after which these values are at hand.
  Stage computing(const ir::Graph& graph, const Values& values, Live live) const {
    Values results;
    const auto add = [&](Value value) {
      if (!data_.contains(value) && !contains(results, value)) results.push_back(value);
    };
    std::ranges::for_each(values, add);
    const auto is_large = [](const ir::Node& node) {
      return node.type.elements() >= kLargeArray || node.op == ir::Op::While;
    };
    if (!results.empty() && ir::any_node(extract(graph, results).graph, is_large)) std::ranges::for_each(live(), add);
    return compile(graph, results);
  }

  const Stage& remember(Stage stage) { return *used_.emplace_back(session_.stages.insert(key_, std::move(stage))); }

  std::vector<Allocation> execute(const Stage& stage) const {
    SmallVector<runtime::Argument, 8> arguments;
    for (const Value value : stage.arguments) arguments.push_back({data_.at(value)});
    std::vector<Allocation> results(stage.results.size());
    stage.code.run({arguments.data(), arguments.size()}, results);
    return results;
  }

  void hold(Value value, Allocation memory) { data_[value] = memory_.emplace_back(std::move(memory)).data(); }

  void advance(const Stage& stage) {
    std::vector<Allocation> results = execute(stage);
    for (size_t i = 0; i < results.size(); ++i) hold(stage.results[i], std::move(results[i]));
    Hasher hasher;
    hasher.add_digest(key_);
    Answer answer;
    if (stage.loop) {
      std::vector<const void*> operands;
      for (const Value value : stage.loop->operands) operands.push_back(data_.at(value));
      Value next = stage.first_loop_result;
      for (Output& output : run_loop(session_, *stage.loop, operands)) {
        hasher.add(output.type.dtype);
        hasher.add_list(answer.types.emplace_back(output.type).dims);
        hold(next++, std::move(output.memory));
      }
    } else {
      answer.contents = std::make_shared<const ir::Literal>(data_.at(stage.question), stage.answer_bytes);
      hasher.add_digest(answer.contents->digest());
    }
    answers_.push_back(std::move(answer));
    key_ = hasher.finish();
  }

  std::vector<Output> finish(const Stage& stage) const {
    std::vector<Allocation> results = execute(stage);
    const size_t count = results.size() - stage.checks.size();
    for (size_t i = count; i < results.size(); ++i) require(*results[i].as<bool>(), "{}", stage.checks[i - count]);
    size_t taken = 0;
    const auto next = [&] {
      const size_t i = taken++;
      return Output{stage.result_types[i], std::move(results[i])};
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
  Seed seed_;
  Digest key_;  ///< Of the subject, the input types and the answers so far.
  std::unordered_map<Value, const void*> data_;
  std::vector<Allocation> memory_;
  std::vector<Answer> answers_;
  size_t asked_ = 0;
  std::vector<StagePointer> used_;
};

}  // namespace

std::vector<Output> run_graph(SessionState& session, const Subject& subject, std::span<const Input> inputs,
                              const Dims& wanted) {
  return Call(session, subject, inputs, wanted).run();
}

}  // namespace hotforge::onnx
