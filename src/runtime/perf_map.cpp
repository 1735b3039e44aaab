#include "runtime/perf_map.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "support/settings.h"

namespace hotforge::runtime {

bool perf_map_wanted() { return flag_setting("HOTFORGE_PERF_MAP", !setting("PERF_BUILDID_DIR").empty()); }

void add_to_perf_map(const void* code, int64_t bytes, std::string_view name) {
  // Python and other compilers in the process may append to the same file. A failure only loses the name.
  const int file = open(fmt::format("/tmp/perf-{}.map", getpid()).c_str(),
                        O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR);
  if (file < 0) return;
  const std::string line = fmt::format("{:x} {:x} hotforge {}\n", reinterpret_cast<uintptr_t>(code), bytes, name);
  [[maybe_unused]] const ssize_t written = write(file, line.data(), line.size());
  close(file);
}

}  // namespace hotforge::runtime
