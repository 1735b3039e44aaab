#include "support/settings.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "support/error.h"
#include "support/thread_pool.h"

namespace hotforge {
namespace {

constexpr std::string_view kPrefix = "HOTFORGE_";
constexpr auto kNames = std::to_array<std::string_view>({"CACHE_DIR", "CHECK_NANS", "COLLECTIVE_TIMEOUT", "DEVICE",
                                                         "DUMP_DIR", "ISA", "NUM_DEVICES", "NUM_THREADS", "OPT",
                                                         "PERF_MAP", "SKIP_REWRITES", "TIER", "TRACE"});

}  // namespace

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int64_t parse_count(std::string_view what, std::string_view text, int64_t most) {
  int64_t value = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value).ptr;
  require(end == text.data() + text.size() && value > 0 && value <= most,
          "{} is '{}', and should be a number from 1 to {}", what, text, most);
  return value;
}

int64_t count_setting(const char* name, int64_t unset, int64_t most) {
  return setting(name).empty() ? unset : parse_count(name, setting(name), most);
}

int64_t choice_setting(const char* name, std::span<const std::string_view> values, int64_t unset) {
  const std::string_view value = setting(name);
  require(value.empty() || contains(values, value), "{} is '{}', and should be one of: {}", name, value,
          fmt::join(values, ", "));
  return value.empty() ? unset : index_of(values, value);
}

bool flag_setting(const char* name, bool unset) {
  return choice_setting(name, std::array<std::string_view, 2>{"0", "1"}, unset ? 1 : 0) == 1;
}

int threads_setting() {
  if (const int64_t own = count_setting("HOTFORGE_NUM_THREADS", 0, kMaxThreads); own > 0) return static_cast<int>(own);
  // OpenMP's variable may list a count for each level of nesting. It is not ours to complain about.
  const std::string_view shared = setting("OMP_NUM_THREADS");
  int threads = 0;
  std::from_chars(shared.data(), shared.data() + shared.size(), threads);
  return std::min(threads > 0 ? threads : available_cores(), kMaxThreads);
}

Isa isa_setting() {
  const std::array names = {isa_name(Isa::Portable), isa_name(Isa::Avx2), isa_name(Isa::Avx512)};
  return std::min(best_isa(), static_cast<Isa>(choice_setting("HOTFORGE_ISA", names, length(names) - 1)));
}

void warn_of_unknown_settings() {
  static std::atomic<bool> warned{false};
  if (warned.exchange(true)) return;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    if (!name.starts_with(kPrefix) || contains(kNames, name.substr(kPrefix.size()))) continue;
    const std::string line = fmt::format("hotforge: {} is not a setting, and has no effect. After {} can come: {}\n",
                                         name, kPrefix, fmt::join(kNames, ", "));
    std::fputs(line.c_str(), stderr);
  }
}

}  // namespace hotforge
