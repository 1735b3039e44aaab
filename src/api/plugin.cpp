#include "api/plugin.h"

#include <dlfcn.h>

#include <filesystem>
#include <set>

namespace hotforge::api {

Plugin::Plugin(const std::string& path) : path_(path) {
  // dlopen would look for a bare file name only on the library path.
  std::error_code ignored;
  const std::string file = std::filesystem::exists(path, ignored) ? std::filesystem::absolute(path).string() : path;
  require(!path.empty(), "the path of the PJRT plugin is empty");
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) fail("cannot load the PJRT plugin {}: {}", path, dlerror());
  const auto entry = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  api = entry != nullptr ? entry() : nullptr;
  require(api != nullptr, "{} is not a PJRT plugin: it has no GetPjrtApi", path);
  require(api->struct_size >= offsetof(PJRT_Api, PJRT_Plugin_Initialize), "{} has no PJRT function table", path);
  const PJRT_Api_Version& version = api->pjrt_api_version;
  // The members of the table and of the arguments have kept their places since then.
  constexpr int kOldestMinor = 40;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinor) {
    unsupported("{} has PJRT API {}.{}, and hotforge needs {}.{} or a later minor version", path, version.major_version,
                version.minor_version, PJRT_API_MAJOR, kOldestMinor);
  }
  static std::mutex mutex;
  static std::set<const PJRT_Api*> initialised;
  const std::lock_guard lock(mutex);
  if (!initialised.contains(api)) call(&PJRT_Api::PJRT_Plugin_Initialize, "Plugin_Initialize", {});
  initialised.insert(api);
}

void Plugin::destroy(PJRT_Error* error) const {
  Padded args(PJRT_Error_Destroy_Args{.error = error});
  if (error != nullptr && has(&PJRT_Api::PJRT_Error_Destroy)) api->PJRT_Error_Destroy(&args);
}

Error Plugin::take(PJRT_Error* error, std::string_view name) const {
  Padded args(PJRT_Error_Message_Args{.error = error, .message = ""});
  if (has(&PJRT_Api::PJRT_Error_Message)) api->PJRT_Error_Message(&args);
  const std::string message =
      fmt::format("{}: PJRT_{} failed: {}", path_, name, std::string_view(args.message, args.message_size));
  destroy(error);
  return {ErrorKind::FailedPrecondition, message};
}

PluginEvent::~PluginEvent() {
  if (event_ == nullptr) return;
  plugin_.release(&PJRT_Api::PJRT_Event_Await, {.event = event_});
  plugin_.release(&PJRT_Api::PJRT_Event_Destroy, {.event = event_});
}

void PluginEvent::wait() {
  if (event_ == nullptr) return;
  PJRT_CALL(plugin_, Event_Await, .event = event_);
  plugin_.release(&PJRT_Api::PJRT_Event_Destroy, {.event = std::exchange(event_, nullptr)});
}

}  // namespace hotforge::api
