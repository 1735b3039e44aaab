#include "drivers/shared_library.h"

#include <dlfcn.h>

namespace hotforge::drivers {

SharedLibrary::SharedLibrary(const std::vector<std::string>& files, std::string_view hint) {
  std::string first_reason;
  for (const std::string& file : files) {
    handle_ = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
    file_ = file;
    if (handle_ != nullptr) return;
    if (first_reason.empty()) first_reason = dlerror();
  }
  throw Error(ErrorKind::FailedPrecondition, fmt::format("{}. {}", first_reason, hint));
}

void* SharedLibrary::find(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr)
    throw Error(ErrorKind::FailedPrecondition, fmt::format("{} is too old: it lacks {}", file_, name));
  return address;
}

}  // namespace hotforge::drivers
