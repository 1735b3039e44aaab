#include <sys/random.h>

#include <cerrno>
#include <cstdint>

// LLVM names its temporary files with this, and nothing else here needs glibc 2.36.
extern "C" uint32_t __wrap_arc4random() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  uint32_t number = 0;
  while (getrandom(&number, sizeof(number), 0) < 0 && errno == EINTR) {
  }
  return number;
}
