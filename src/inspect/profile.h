#pragma once

#include "inspect/steps.h"
#include "runtime/observer.h"
#include "support/function_ref.h"

namespace hotforge::inspect {

/// A step of a plan or a command for a GPU, described without reference to it.
struct Row {
  std::string name;
  kernel::Step::Kind kind;
  int depth = 0;
  int parent = -1;
  std::vector<std::string> ops;
  std::vector<Location> sources;
  std::vector<std::string> boundaries;
  std::vector<std::string> slow_paths;
  std::string rare_path;  ///< Joins those once a run has taken it.
  std::string gather;
  std::string launch;
  Work work;
  std::vector<std::pair<int, int64_t>> producers;  ///< Rows, or -1 - n for input n; and the bytes read.

  std::string_view tier;
  int64_t runs = 0;
  double seconds = 0;  ///< In all runs, with the steps inside it.
};

struct ProgramProfile {
  std::string name;
  std::string device;
  std::vector<Row> rows;
  int64_t calls = 0;
  double seconds = 0;
};

/// Calls `call` until its code has stopped changing tier, and then times every program that it runs. Whatever other
/// threads run meanwhile is timed too. Programs that it compiles get their own source lines, not those of a cached
/// twin.
std::vector<ProgramProfile> profile(FunctionRef<void()> call);

std::string to_text(const std::vector<ProgramProfile>& programs);
std::string to_graphviz(const std::vector<ProgramProfile>& programs);

/// Three digits and a unit.
std::string format_seconds(double seconds);

/// Calls `call` until no background compile is pending. Returns how often.
int64_t warm_up(FunctionRef<void()> call);

}  // namespace hotforge::inspect
