#pragma once

#include <optional>
#include <string>

#include "passes/pass.h"
#include "schedule/fusion_policy.h"

namespace hotforge::runtime {

enum class Tier : uint8_t { Auto, Interpreter, Native };
constexpr std::array<std::string_view, 3> kTierNames = {"auto", "interpreter", "native"};

/// What is done for a GPU beside the passes of a level. The public GpuOptions explains each.
struct GpuChoices {
  bool choose_layouts = true;
  bool fuse_ops = true;
  bool merge_launches = true;
  bool use_matrix_units = true;
};

struct Options {
  Tier tier = Tier::Auto;
  passes::Level level = passes::Level::O3;
  Isa isa = best_isa();
  int threads = 1;
  std::string cache_dir;  ///< Empty for no disk cache.
  std::string dump_dir;
  DeviceKind device = DeviceKind::Cpu;
  schedule::FusionPolicy fusion;
  /// If not given, they follow from the level and the fusion strategy.
  std::optional<GpuChoices> gpu;
  bool check_nans = false;
  std::string trace_file;
  /// Set for a trained model. The programs that share it share their prepared weights.
  std::shared_ptr<passes::WeightCache> weights;

  /// Reads the HOTFORGE_ variables. Throws on a value that it does not understand.
  static Options from_environment();
};

}  // namespace hotforge::runtime
