#pragma once

#include <string>

#include "passes/pass.h"

namespace hotforge::runtime {

enum class Tier : uint8_t { Auto, Interpreter, Native };

struct Options {
  Tier tier = Tier::Auto;
  passes::Level level = passes::Level::O3;
  Isa isa = best_isa();
  int threads = 1;
  std::string cache_dir;  ///< Empty for no disk cache.
  std::string dump_dir;
  DeviceKind device = DeviceKind::Cpu;

  /// Reads the HOTFORGE_ variables. Throws on a value that it does not understand.
  static Options from_environment();
};

}  // namespace hotforge::runtime
