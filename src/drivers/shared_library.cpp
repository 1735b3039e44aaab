#include "drivers/shared_library.h"

#include <dlfcn.h>

namespace hotforge::drivers {

SharedLibrary::SharedLibrary(const std::string& file, std::string_view hint)
    : handle_(dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL)), file_(file) {
  if (handle_ == nullptr) throw Error(ErrorKind::FailedPrecondition, fmt::format("{}. {}", dlerror(), hint));
}

void* SharedLibrary::find(const char* name, bool needed) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr && needed)
    throw Error(ErrorKind::FailedPrecondition, fmt::format("{} is too old: it lacks {}", file_, name));
  return address;
}

}  // namespace hotforge::drivers
