#include "support/cpu.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace hotforge {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kDefaultMode = 0x1f80;
constexpr uint64_t kFlushBits = 0x8040;
uint64_t get_mode() { return __builtin_ia32_stmxcsr(); }
void set_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
constexpr uint64_t kDefaultMode = 0;
constexpr uint64_t kFlushBits = 1 << 24;
uint64_t get_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

/// The tightest quota of this process's cgroup and its ancestors, in cores.
double cgroup_quota(double limit) {
  std::ifstream groups("/proc/self/cgroup");
  std::string path;
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) path = line.substr(3);
  }
  double quota = 0;
  double period = 0;
  for (;; path.resize(path.rfind('/'))) {
    if (std::ifstream("/sys/fs/cgroup" + path + "/cpu.max") >> quota >> period) limit = std::min(limit, quota / period);
    if (path.empty()) break;
  }
  if (std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota && quota > 0 &&
      std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period) {
    limit = std::min(limit, quota / period);
  }
  return limit;
}

}  // namespace

Isa best_isa() {
#if defined(__x86_64__)
  // A compiled library asks while it is loaded, which may be before this has happened by itself.
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2") ||
      !__builtin_cpu_supports("f16c")) {
    return Isa::Portable;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::Avx512 : Isa::Avx2;
#else
  return Isa::Portable;
#endif
}

std::string_view isa_name(Isa isa) { return isa == Isa::Avx512 ? "avx512" : isa == Isa::Avx2 ? "avx2" : "portable"; }

int available_cores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return std::max(1, static_cast<int>(cgroup_quota(cores)));
}

FloatMode::FloatMode(Subnormals subnormals) : saved_(get_mode()) {
  set_mode(kDefaultMode | (subnormals == Subnormals::Flush ? kFlushBits : 0));
}

FloatMode::~FloatMode() { set_mode(saved_); }

}  // namespace hotforge
