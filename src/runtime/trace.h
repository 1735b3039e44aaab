#pragma once

#include <map>

#include "runtime/observer.h"

namespace hotforge::runtime {

/// A timeline of calls, kernels and compiles.
class Trace : public Observer {
 public:
  /// Later events are counted and dropped.
  static constexpr int64_t kCapacity = 1 << 20;

  struct Label {
    std::string name;
    std::string_view category;
    std::string source;
    auto operator<=>(const Label&) const = default;
  };
  struct Event {
    int32_t label;
    Interval time;  ///< From the start of the trace.
  };
  struct Thread {
    std::string name;
    std::vector<Event> events;
  };
  struct Contents {
    int64_t start = 0;  ///< In nanoseconds since 1970.
    std::vector<Label> labels;
    std::map<int64_t, Thread> threads;
    int64_t dropped = 0;
  };

  Trace();
  void step_ran(const StepRun& run) override;
  void program_ran(const Executable& executable, Interval time) override;
  void compiled(std::string_view what, const std::string& name, Interval time) override;
  Contents contents() const;

 private:
  void record(Label label, Interval time);

  int64_t start_ = now();
  int64_t count_ = 0;
  Contents contents_;
  std::map<Label, int32_t> label_numbers_;
};

/// Traces from now on, and writes Chrome's trace format when the process exits. Only the first call counts.
void trace_to_file(const std::string& path);

}  // namespace hotforge::runtime
