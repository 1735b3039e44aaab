#pragma once

#include "pjrt/objects.h"

/// Calls into a PJRT plugin, whichever version of the interface it has.
namespace hotforge::api {

/// The interface only ever appends fields, for which zero means absent. A newer plugin may insist on room for them.
template <class Struct>
struct Padded : Struct {
  explicit Padded(const Struct& fields) : Struct(fields) { this->struct_size = sizeof(Padded); }
  std::array<std::byte, 256> later_fields{};
};

class Plugin {
 public:
  explicit Plugin(const std::string& path);

  /// Returns the arguments, as the plugin has filled them in.
  template <class Args>
  Args call(PJRT_Error* (*PJRT_Api::*slot)(Args*), std::string_view name,
            const std::type_identity_t<Args>& fields) const {
    if (!has(slot)) unsupported("{} does not implement PJRT_{}", path_, name);
    Padded args(fields);
    if (PJRT_Error* error = (api->*slot)(&args)) throw take(error, name);
    return args;
  }

  /// Nothing can be done about a failure to destroy.
  template <class Args>
  void release(PJRT_Error* (*PJRT_Api::*slot)(Args*), const std::type_identity_t<Args>& fields) const {
    Padded args(fields);
    if (has(slot)) destroy((api->*slot)(&args));
  }

  const PJRT_Api* api;

 private:
  template <class Slot>
  bool has(Slot slot) const {
    const auto* end = reinterpret_cast<const char*>(&(api->*slot) + 1);
    return end <= reinterpret_cast<const char*>(api) + api->struct_size && api->*slot != nullptr;
  }

  void destroy(PJRT_Error* error) const;
  Error take(PJRT_Error* error, std::string_view name) const;

  std::string path_;
};

#define PJRT_CALL(plugin, name, ...) (plugin).call(&PJRT_Api::PJRT_##name, #name, {__VA_ARGS__})

/// Waits for its event when it goes, even after a failure, since a transfer may be using our memory.
class PluginEvent {
 public:
  PluginEvent(const Plugin& plugin, PJRT_Event* event) : plugin_(plugin), event_(event) {}
  ~PluginEvent();
  PluginEvent(const PluginEvent&) = delete;
  PluginEvent& operator=(const PluginEvent&) = delete;

  /// Throws the event's error.
  void wait();

 private:
  const Plugin& plugin_;
  PJRT_Event* event_;
};

}  // namespace hotforge::api
