// An import gives the shapes that the next segment gets, and takes a quarter of the time that its plan does. So when a
// run meets a new size, the next few segments are imported one after another, and then planned side by side.

#include <deque>

#include "onnx/call.h"
#include "support/interruption.h"
#include "support/thread_pool.h"

namespace hotforge::onnx {
namespace {

/// More than one layer of a transformer has. Later layers share their plans.
constexpr size_t kSegmentsAhead = 10;

/// Only a run can go on from here.
struct NeedsData {};

class NoAnswers : public Oracle {
 public:
  LiteralPointer answer(const ir::Graph&, ir::Value, Live) override { throw NeedsData(); }
  bool runs_loops() const override { return true; }
  std::vector<ir::Type> repeat(const ir::Graph&, const std::shared_ptr<const SessionLoop>&, ir::Value, Live) override {
    throw NeedsData();
  }
};

class Planner {
 public:
  Planner(SessionState& session, RunRecord& record, FunctionRef<Input(int64_t)> input_in)
      : session_(session), record_(record), input_in_(input_in) {}

  /// Returns whether the shapes of its outputs are known now.
  bool import(const Segment& segment) {
    std::vector<Input> inputs;
    for (const int64_t slot : segment.input_slots)
      inputs.push_back(foreseen_.contains(slot) ? foreseen_[slot] : input_in_(slot));
    Subject subject{
        .key = segment.shared_key, .segment = &segment, .has_stand_ins = segment.shared_key != segment.own_key};
    const Digest key = first_key(subject, inputs, {});
    if (const StagePointer stage = session_.stages.find(key)) {
      record_.stages.push_back(stage);
      return !stage->needs_weights && stage->is_last() && foresee(segment, *stage);
    }
    if (const auto twin = std::ranges::find(drafts_, key, &Draft::key); twin != drafts_.end())
      return foresee(segment, twin->imported);
    NoAnswers oracle;
    Imported imported = import_graph(subject, inputs, {}, runtime::constant_evaluator(session_.options.isa), oracle);
    return foresee(segment, drafts_.emplace_back(key, std::move(subject), std::move(imported)).imported);
  }

  void plan() {
    parallel_for(session_.options.threads, length(drafts_), [&](int64_t index) {
      Draft& draft = drafts_[index];
      leaving_faults([&] {
        Stage stage = last_stage(session_, draft.subject, std::move(draft.imported), [](ir::Value) { return false; });
        draft.stage = session_.stages.insert(draft.key, std::move(stage));
      });
    });
    for (Draft& draft : drafts_) {
      if (draft.stage) record_.stages.push_back(std::move(draft.stage));
    }
  }

  /// The run meets each of these again in its turn, and knows what to do.
  static void leaving_faults(FunctionRef<void()> body) {
    try {
      body();
    } catch (const Interrupted&) {
      throw;
    } catch (const Error&) {
      return;
    } catch (const NeedsWeights&) {
      return;
    } catch (const NeedsData&) {
      return;
    }
  }

 private:
  struct Draft {
    Digest key;
    Subject subject;
    Imported imported;
    StagePointer stage;
  };

  template <class Outputs>
  bool foresee(const Segment& segment, const Outputs& outputs) {
    if (!all_equal(outputs.forms, kTensor)) return false;
    for (int64_t i = 0; i < length(outputs.types); ++i)
      foreseen_[segment.first_output_slot + i] = {.type = outputs.types[i], .handover = &outputs.handovers[i]};
    return true;
  }

  SessionState& session_;
  RunRecord& record_;
  FunctionRef<Input(int64_t)> input_in_;
  std::deque<Draft> drafts_;
  std::unordered_map<int64_t, Input> foreseen_;
};

}  // namespace

void plan_ahead(SessionState& session, const Segments& segments, size_t first, FunctionRef<Input(int64_t)> input_in,
                RunRecord& record) {
  if (session.options.threads == 1) return;
  Planner planner(session, record, input_in);
  Planner::leaving_faults([&] {
    const size_t end = std::min(segments.list.size(), first + kSegmentsAhead);
    for (size_t next = first; next < end && planner.import(segments.list[next]);) ++next;
  });
  planner.plan();
}

}  // namespace hotforge::onnx
