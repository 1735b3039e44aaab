#include "support/features.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace hotforge {
namespace {

#if defined(__x86_64__)
/// CPUID's leaf 7, which a hypervisor makes slow to ask.
struct Flags {
  explicit Flags(unsigned subleaf) { __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx); }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

bool bit(unsigned flags, int number) { return (flags >> number & 1) != 0; }

/// Linux refuses if it is older than 5.16, or if some thread's signal stack is too small for the tiles.
bool may_use_tiles() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  static const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
}
#endif

}  // namespace

bool has_feature(Feature feature, [[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  static const Flags first(0);
  static const Flags second(1);
  const bool wide = isa == Isa::Avx512;
  switch (feature) {
    case Feature::AvxVnni: return isa != Isa::Portable && bit(second.eax, 4);
    case Feature::Avx512Vnni: return wide && bit(first.ecx, 11);
    case Feature::Avx512Bf16: return wide && bit(second.eax, 5);
    case Feature::AmxInt8: return wide && bit(first.edx, 24) && bit(first.edx, 25) && may_use_tiles();
    case Feature::AmxBf16: return wide && bit(first.edx, 24) && bit(first.edx, 22) && may_use_tiles();
    case Feature::ArmDot: return false;
  }
  return false;
#else
  return feature == Feature::ArmDot && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
}

}  // namespace hotforge
