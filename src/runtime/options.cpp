#include "runtime/options.h"

#include <charconv>
#include <cstdlib>

#include "support/thread_pool.h"

namespace hotforge::runtime {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// The position of the variable's value among `names`.
template <class Enum>
Enum choice(const char* name, const std::vector<std::string_view>& names, Enum unset) {
  const std::string_view value = variable(name);
  require(value.empty() || contains(names, value), "{} is '{}', and should be one of: {}", name, value,
          fmt::join(names, ", "));
  return value.empty() ? unset : static_cast<Enum>(index_of(names, value));
}

/// 0 unless the text is a whole, positive number.
int positive_number(std::string_view text) {
  int number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  return parsed.ptr == text.data() + text.size() ? std::max(number, 0) : 0;
}

int thread_count() {
  if (const std::string_view own = variable("HOTFORGE_NUM_THREADS"); !own.empty()) {
    const int threads = positive_number(own);
    require(threads > 0 && threads <= kMaxThreads, "HOTFORGE_NUM_THREADS is '{}', and should be a number from 1 to {}",
            own, kMaxThreads);
    return threads;
  }
  // OpenMP's variable may list a count for each level of nesting. It is not ours to complain about.
  const std::string_view shared = variable("OMP_NUM_THREADS");
  const int threads = positive_number(shared.substr(0, shared.find(',')));
  return std::min(threads > 0 ? threads : available_cores(), kMaxThreads);
}

std::string cache_directory() {
  if (const char* chosen = std::getenv("HOTFORGE_CACHE_DIR")) return chosen;
  if (const std::string_view base = variable("XDG_CACHE_HOME"); base.starts_with('/'))
    return fmt::format("{}/hotforge", base);
  const std::string_view home = variable("HOME");
  return home.empty() ? "" : fmt::format("{}/.cache/hotforge", home);
}

}  // namespace

Options Options::from_environment() {
  const std::vector isas = {isa_name(Isa::Portable), isa_name(Isa::Avx2), isa_name(Isa::Avx512)};
  return {.tier = choice("HOTFORGE_TIER", {kTierNames.begin(), kTierNames.end()}, Tier::Auto),
          .level = choice("HOTFORGE_OPT", {"0", "1", "2", "3"}, passes::Level::O3),
          .isa = std::min(best_isa(), choice("HOTFORGE_ISA", isas, Isa::Avx512)),
          .threads = thread_count(),
          .cache_dir = cache_directory(),
          .dump_dir = std::string(variable("HOTFORGE_DUMP_DIR")),
          .device = choice("HOTFORGE_DEVICE", {kDeviceNames.begin(), kDeviceNames.end()}, DeviceKind::Cpu),
          .check_nans = choice("HOTFORGE_CHECK_NANS", {"0", "1"}, false),
          .trace_file = std::string(variable("HOTFORGE_TRACE"))};
}

}  // namespace hotforge::runtime
