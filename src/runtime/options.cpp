#include "runtime/options.h"

#include <cstdlib>

#include "runtime/perf_map.h"
#include "support/settings.h"

namespace hotforge::runtime {
namespace {

template <class Enum>
Enum choice(const char* name, const std::vector<std::string_view>& names, Enum unset) {
  return static_cast<Enum>(choice_setting(name, names, static_cast<int64_t>(unset)));
}

std::string cache_directory() {
  if (const char* chosen = std::getenv("HOTFORGE_CACHE_DIR")) return chosen;
  if (const std::string_view base = setting("XDG_CACHE_HOME"); base.starts_with('/'))
    return fmt::format("{}/hotforge", base);
  const std::string_view home = setting("HOME");
  return home.empty() ? "" : fmt::format("{}/.cache/hotforge", home);
}

}  // namespace

Options Options::from_environment() {
  warn_of_unknown_settings();
  // A bad value should be met here, and not by the thread that compiles.
  perf_map_wanted();
  return {.tier = choice("HOTFORGE_TIER", {kTierNames.begin(), kTierNames.end()}, Tier::Auto),
          .level = choice("HOTFORGE_OPT", {"0", "1", "2", "3"}, passes::Level::O3),
          .isa = isa_setting(),
          .threads = threads_setting(),
          .cache_dir = cache_directory(),
          .dump_dir = std::string(setting("HOTFORGE_DUMP_DIR")),
          .device = choice("HOTFORGE_DEVICE", {kDeviceNames.begin(), kDeviceNames.end()}, DeviceKind::Cpu),
          .check_nans = flag_setting("HOTFORGE_CHECK_NANS", false),
          .trace_file = std::string(setting("HOTFORGE_TRACE"))};
}

}  // namespace hotforge::runtime
