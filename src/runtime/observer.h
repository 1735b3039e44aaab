#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "kernel/plan.h"
#include "support/clock.h"

namespace hotforge::runtime {

class Executable;

/// Nanoseconds on a steady clock.
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;
};

struct StepRun {
  const Executable& executable;
  const kernel::Step& step;
  std::string_view tier;  ///< What ran it. A literal.
  Interval time;
  bool one_tile = false;  ///< A member of a group is reported for each tile.
};

/// Told what the whole process runs and compiles, from any thread.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void step_ran(const StepRun& run) = 0;
  virtual void program_ran(const Executable& executable, Interval time) = 0;
  /// `what` is "plan" for a program, and "compile" or "load" for native code.
  virtual void compiled(std::string_view /*what*/, const std::string& /*name*/, Interval /*time*/) {}
};

void add_observer(std::shared_ptr<Observer> observer);
void remove_observer(const Observer* observer);

/// The observers at the moment when this was made. With none, that costs one load.
class Observers {
 public:
  Observers() {
    if (any_.load(std::memory_order_relaxed)) [[unlikely]]
      list_ = current();
  }
  explicit operator bool() const { return list_ != nullptr; }

  void step_ran(const StepRun& run) const;
  void program_ran(const Executable& executable, Interval time) const;
  void compiled(std::string_view what, const std::string& name, Interval time) const;

 private:
  friend void add_observer(std::shared_ptr<Observer>);
  friend void remove_observer(const Observer*);
  using List = std::shared_ptr<const std::vector<std::shared_ptr<Observer>>>;
  static List current();

  static inline std::atomic<bool> any_{false};
  List list_;
};

/// `file:line` without the folders, or empty.
std::string short_location(Location location);

}  // namespace hotforge::runtime
