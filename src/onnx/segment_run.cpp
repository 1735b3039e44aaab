// Runs a model segment by segment. Each is a call of its own, and finds its stages by the shapes that it is handed.

#include "onnx/call.h"
#include "runtime/interrupt.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::onnx {
namespace {

/// A session seldom meets more choices of inputs, outputs and branches than this.
constexpr size_t kKeptCuts = 8;

ForkSafeMutex& mutex() {
  static auto* instance = new ForkSafeMutex;
  return *instance;
}

/// Null unless the model has a switch, and this is a proper value for it.
const Graph* branch_taken(const SessionState& session, std::span<const Input> inputs) {
  if (session.chooser == nullptr) return nullptr;
  const auto test = std::ranges::find(inputs, session.chooser->inputs[0], &Input::name);
  if (test == inputs.end() || test->is_sequence || test->data == nullptr || test->type.dtype != ir::DType::Bool ||
      test->type.elements() != 1)
    return nullptr;
  return session.chooser->find(*static_cast<const uint8_t*>(test->data) != 0 ? "then_branch" : "else_branch")
      ->graph.get();
}

Input handed_over(const Output& output) {
  Input input{.type = output.type,
              .data = output.memory.data(),
              .is_sequence = output.form == Output::Form::Sequence,
              .is_nothing = output.form == Output::Form::Nothing,
              .handover = output.handover};
  for (const Output& item : output.items) input.items.push_back(handed_over(item));
  return input;
}

std::vector<Output> run_segment(SessionState& session, const Segment& segment, std::span<const Input> inputs,
                                RunRecord& record) {
  if (segment.shared_key != segment.own_key) {
    try {
      const Subject shared{.key = segment.shared_key, .segment = &segment, .has_stand_ins = true};
      if (std::optional<std::vector<Output>> outputs = run_stages(session, shared, inputs, {}, record))
        return *std::move(outputs);
    } catch (const Error& error) {
      // It may name the nodes of another layer, and comes up again below.
      if (error.kind() != ErrorKind::Invalid) throw;
    }
  }
  return run_stages(session, {.key = segment.own_key, .segment = &segment}, inputs, {}, record).value();
}

}  // namespace

std::shared_ptr<const Segments> segments_for(SessionState& session, std::span<const Input> inputs, const Dims& wanted) {
  if (!session.may_be_cut) return nullptr;
  const Model& model = *session.model;
  const Graph* branch = branch_taken(session, inputs);
  Hasher hasher;
  hasher.add_list(wanted);
  hasher.add(reinterpret_cast<uintptr_t>(branch));
  const bool is_usual =
      inputs.size() == model.required_inputs.size() && std::ranges::none_of(model.required_inputs, &Port::is_optional);
  for (size_t i = 0; !is_usual && i < inputs.size(); ++i) hasher.add_text(inputs[i].name);
  const Digest key = hasher.finish();
  {
    const std::lock_guard lock(mutex());
    for (const auto& [known, segments] : session.cuts) {
      if (known == key) return segments;
    }
  }
  std::shared_ptr<const Segments> segments = cut_into_segments(model, inputs, wanted, branch);
  // Released outside the lock.
  std::shared_ptr<const Segments> oldest;
  const std::lock_guard lock(mutex());
  if (session.cuts.size() == kKeptCuts) {
    oldest = std::move(session.cuts.back().second);
    session.cuts.pop_back();
  }
  session.cuts.emplace(session.cuts.begin(), key, segments);
  return segments;
}

std::vector<Output> run_segments(SessionState& session, const Segments& segments, std::span<const Input> inputs) {
  RunRecord record(session);
  const runtime::InterruptWatch watch(true);
  std::vector<Output> slots(segments.slot_count);
  std::vector<Input> given;
  const auto input_in = [&](int64_t slot) { return slot < length(inputs) ? inputs[slot] : handed_over(slots[slot]); };
  size_t next = 0;
  record.on_new_size = [&] { plan_ahead(session, segments, next, input_in, record); };
  for (; next < segments.list.size(); ++next) {
    const Segment& segment = segments.list[next];
    if (watch.flag() != 0) runtime::InterruptWatch::handle();
    given.clear();
    for (const int64_t slot : segment.input_slots) given.push_back(input_in(slot));
    std::ranges::move(run_segment(session, segment, given, record), slots.begin() + segment.first_output_slot);
    for (const int64_t slot : segment.last_uses) slots[slot] = {};
  }
  std::vector<Output> outputs;
  outputs.reserve(segments.output_slots.size());
  for (const int64_t slot : segments.output_slots) outputs.push_back(std::move(slots[slot]));
  return outputs;
}

}  // namespace hotforge::onnx
