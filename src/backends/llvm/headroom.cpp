#include "backends/llvm/headroom.h"

#include <llvm/Support/ErrorHandling.h>
#include <sys/mman.h>

#include <atomic>

#include "support/error.h"

namespace hotforge::native {
namespace {

std::atomic<bool> given_up{false};

[[noreturn]] void out_of_memory() { throw Error(ErrorKind::OutOfMemory, "LLVM is out of memory"); }

}  // namespace

bool has_headroom(int64_t bytes) {
  void* trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

void require_headroom(int64_t bytes) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
  });
  if (given_up || !has_headroom(bytes)) out_of_memory();
}

void give_up_llvm() {
  given_up = true;
  out_of_memory();
}

bool is_llvm_given_up() { return given_up; }

}  // namespace hotforge::native
