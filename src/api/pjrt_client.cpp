#include <dlfcn.h>

#include <filesystem>
#include <protozero/pbf_writer.hpp>
#include <set>

#include "api/access.h"
#include "ir/print.h"
#include "passes/portable.h"
#include "pjrt/objects.h"

namespace hotforge {
namespace api {
namespace {

/// The interface only ever appends fields, for which zero means absent. A newer plugin may insist on room for them.
template <class Struct>
struct Padded : Struct {
  explicit Padded(const Struct& fields) : Struct(fields) { this->struct_size = sizeof(Padded); }
  std::array<std::byte, 256> later_fields{};
};

class Plugin {
 public:
  explicit Plugin(const std::string& path) : path_(path) {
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
      unsupported("{} has PJRT API {}.{}, and hotforge needs {}.{} or a later minor version", path,
                  version.major_version, version.minor_version, PJRT_API_MAJOR, kOldestMinor);
    }
    static std::mutex mutex;
    static std::set<const PJRT_Api*> initialised;
    const std::lock_guard lock(mutex);
    if (!initialised.contains(api)) call(&PJRT_Api::PJRT_Plugin_Initialize, "Plugin_Initialize", {});
    initialised.insert(api);
  }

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

  void destroy(PJRT_Error* error) const {
    Padded args(PJRT_Error_Destroy_Args{.error = error});
    if (error != nullptr && has(&PJRT_Api::PJRT_Error_Destroy)) api->PJRT_Error_Destroy(&args);
  }

  Error take(PJRT_Error* error, std::string_view name) const {
    Padded args(PJRT_Error_Message_Args{.error = error, .message = ""});
    if (has(&PJRT_Api::PJRT_Error_Message)) api->PJRT_Error_Message(&args);
    const std::string message =
        fmt::format("{}: PJRT_{} failed: {}", path_, name, std::string_view(args.message, args.message_size));
    destroy(error);
    return {ErrorKind::FailedPrecondition, message};
  }

  std::string path_;
};

#define PJRT_CALL(plugin, name, ...) (plugin).call(&PJRT_Api::PJRT_##name, #name, {__VA_ARGS__})

/// What one call has made on the device. Events are waited for even after a failure, since transfers use our memory.
struct InFlight {
  explicit InFlight(const Plugin& plugin) : plugin(plugin) {}
  ~InFlight() {
    for (PJRT_Event* event : events) {
      if (event == nullptr) continue;
      plugin.release(&PJRT_Api::PJRT_Event_Await, {.event = event});
      plugin.release(&PJRT_Api::PJRT_Event_Destroy, {.event = event});
    }
    for (PJRT_Buffer* buffer : buffers) {
      if (buffer != nullptr) plugin.release(&PJRT_Api::PJRT_Buffer_Destroy, {.buffer = buffer});
    }
  }
  InFlight(const InFlight&) = delete;
  InFlight& operator=(const InFlight&) = delete;

  void wait() {
    for (PJRT_Event*& event : events) {
      if (event == nullptr) continue;
      PJRT_CALL(plugin, Event_Await, .event = event);
      plugin.release(&PJRT_Api::PJRT_Event_Destroy, {.event = std::exchange(event, nullptr)});
    }
  }

  const Plugin& plugin;
  std::vector<PJRT_Event*> events;
  std::vector<PJRT_Buffer*> buffers;
};

PJRT_NamedValue named_value(const PjrtClient::Options::value_type& option) {
  const auto& [name, value] = option;
  // The alternatives are in the order of PJRT's types.
  PJRT_NamedValue named{.struct_size = sizeof(PJRT_NamedValue),
                        .name = name.data(),
                        .name_size = name.size(),
                        .type = static_cast<PJRT_NamedValue_Type>(value.index()),
                        .value_size = 1};
  if (const auto* text = std::get_if<std::string>(&value)) {
    named.string_value = text->data();
    named.value_size = text->size();
  } else if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
    named.int64_array_value = list->data();
    named.value_size = list->size();
  } else if (const auto* integer = std::get_if<int64_t>(&value)) {
    named.int64_value = *integer;
  } else if (const auto* number = std::get_if<float>(&value)) {
    named.float_value = *number;
  } else {
    named.bool_value = std::get<bool>(value);
  }
  return named;
}

/// A CompileOptionsProto for one replica of one partition, on this device.
std::string compile_options(int device_id, std::string_view platform) {
  enum : uint8_t { kBuildOptions = 3, kOverrides = 7 };
  enum : uint8_t { kDeviceOrdinal = 1, kReplicas = 4, kPartitions = 5, kDeviceAssignment = 9 };
  std::string bytes;
  protozero::pbf_writer options(bytes);
  protozero::pbf_writer build(options, kBuildOptions);
  build.add_int64(kDeviceOrdinal, -1);
  build.add_int64(kReplicas, 1);
  build.add_int64(kPartitions, 1);
  {
    protozero::pbf_writer assignment(build, kDeviceAssignment);
    assignment.add_int32(1, 1);
    assignment.add_int32(2, 1);
    protozero::pbf_writer(assignment, 3).add_int64(1, device_id);
  }
  build.commit();
  if (platform == "cpu") {
    // Or XLA's maximum and minimum lose NaN.
    constexpr int kBoolean = 2;
    protozero::pbf_writer entry(options, kOverrides);
    entry.add_string(1, "xla_cpu_enable_fast_min_max");
    protozero::pbf_writer(entry, 2).add_bool(kBoolean, false);
  }
  return bytes;
}

}  // namespace

class PluginClient {
 public:
  PluginClient(const std::string& path, const PjrtClient::Options& options) : plugin(path) {
    std::vector<PJRT_NamedValue> values;
    for (const auto& option : options) values.push_back(named_value(option));
    handle = PJRT_CALL(plugin, Client_Create, .create_options = values.data(), .num_options = values.size()).client;
  }
  ~PluginClient() { plugin.release(&PJRT_Api::PJRT_Client_Destroy, {.client = handle}); }
  PluginClient(const PluginClient&) = delete;
  PluginClient& operator=(const PluginClient&) = delete;

  std::string platform() const {
    const auto name = PJRT_CALL(plugin, Client_PlatformName, .client = handle);
    return {name.platform_name, name.platform_name_size};
  }

  std::span<PJRT_Device* const> devices() const {
    const auto found = PJRT_CALL(plugin, Client_AddressableDevices, .client = handle);
    return {found.addressable_devices, found.num_addressable_devices};
  }

  PjrtDevice describe(PJRT_Device* device) const {
    auto* description = PJRT_CALL(plugin, Device_GetDescription, .device = device).device_description;
    const auto kind = PJRT_CALL(plugin, DeviceDescription_Kind, .device_description = description);
    return {PJRT_CALL(plugin, DeviceDescription_Id, .device_description = description).id,
            {kind.device_kind, kind.device_kind_size}};
  }

  const Plugin plugin;
  PJRT_Client* handle;
};

class PluginProgram {
 public:
  PluginProgram(std::shared_ptr<const PluginClient> client, const Graph& graph, int device_id)
      : client_(std::move(client)), plugin_(client_->plugin), signature_(graph) {
    for (PJRT_Device* device : client_->devices()) {
      if (client_->describe(device).id == device_id) device_ = device;
    }
    require(device_ != nullptr, "the plugin has no device {} in this process", device_id);
    ir::Graph body = body_of(graph);
    passes::make_portable(body);
    std::string text = ir::print({.graph = std::move(body)}, {.locations = true, .portable = true});
    const Padded program(
        PJRT_Program{.code = text.data(), .code_size = text.size(), .format = "mlir", .format_size = 4});
    const std::string options = compile_options(device_id, client_->platform());
    handle_ = PJRT_CALL(plugin_, Client_Compile, .client = client_->handle, .program = &program,
                        .compile_options = options.data(), .compile_options_size = options.size())
                  .executable;
  }
  ~PluginProgram() { plugin_.release(&PJRT_Api::PJRT_LoadedExecutable_Destroy, {.executable = handle_}); }
  PluginProgram(const PluginProgram&) = delete;
  PluginProgram& operator=(const PluginProgram&) = delete;

  std::vector<Tensor> execute(const std::vector<Tensor>& inputs) const {
    signature_.check(inputs);
    std::vector<Tensor> outputs;
    for (const TensorType& type : signature_.outputs) outputs.push_back(Access::tensor(type, Allocation(type.bytes())));
    InFlight call(plugin_);
    call.buffers.resize(inputs.size() + outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) call.buffers[i] = upload(inputs[i], call);
    PJRT_Buffer* const* arguments = call.buffers.data();
    PJRT_Buffer** results = call.buffers.data() + inputs.size();
    Padded options(PJRT_ExecuteOptions{});
    PJRT_CALL(plugin_, LoadedExecutable_Execute, .executable = handle_, .options = &options,
              .argument_lists = &arguments, .num_devices = 1, .num_args = inputs.size(), .output_lists = &results,
              .device_complete_events = &call.events.emplace_back());
    call.wait();
    for (size_t i = 0; i < outputs.size(); ++i) download(results[i], outputs[i], call);
    call.wait();
    return outputs;
  }

 private:
  PJRT_Buffer* upload(const Tensor& tensor, InFlight& call) const {
    const auto done = PJRT_CALL(plugin_, Client_BufferFromHostBuffer, .client = client_->handle, .data = tensor.data(),
                                .type = pjrt::buffer_type(to_ir(tensor.dtype())), .dims = tensor.shape().data(),
                                .num_dims = tensor.shape().size(),
                                .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
                                .device = device_);
    call.events.push_back(done.done_with_host_buffer);
    return done.buffer;
  }

  /// A device may keep an array in any layout, so this asks for ours.
  void download(PJRT_Buffer* buffer, Tensor& tensor, InFlight& call) const {
    const auto bytes = static_cast<size_t>(tensor.type().bytes());
    if (bytes == 0) return;
    Dims order = sequence(0, length(tensor.shape()));
    std::ranges::reverse(order);
    Padded layout(PJRT_Buffer_MemoryLayout{.tiled = {.struct_size = sizeof(PJRT_Buffer_MemoryLayout_Tiled),
                                                     .minor_to_major = order.data(),
                                                     .minor_to_major_size = order.size()},
                                           .type = PJRT_Buffer_MemoryLayout_Type_Tiled});
    call.events.push_back(PJRT_CALL(plugin_, Buffer_ToHostBuffer, .src = buffer, .host_layout = &layout,
                                    .dst = tensor.data(), .dst_size = bytes)
                              .event);
  }

  std::shared_ptr<const PluginClient> client_;
  const Plugin& plugin_;
  Signature signature_;
  PJRT_Device* device_ = nullptr;
  PJRT_LoadedExecutable* handle_ = nullptr;
};

}  // namespace api

std::vector<Tensor> CompiledXla::execute(const std::vector<Tensor>& inputs) const { return program_->execute(inputs); }

PjrtClient::PjrtClient(const std::string& plugin_path, const Options& options)
    : client_(std::make_shared<const api::PluginClient>(plugin_path, options)) {}

std::string PjrtClient::platform() const { return client_->platform(); }

std::pair<int, int> PjrtClient::api_version() const {
  const PJRT_Api_Version& version = client_->plugin.api->pjrt_api_version;
  return {version.major_version, version.minor_version};
}

std::vector<PjrtDevice> PjrtClient::devices() const {
  std::vector<PjrtDevice> described;
  for (PJRT_Device* device : client_->devices()) described.push_back(client_->describe(device));
  return described;
}

CompiledXla PjrtClient::compile(const Graph& graph) const {
  const std::vector<PjrtDevice> all = devices();
  require(!all.empty(), "the plugin has no device in this process");
  return compile(graph, all[0]);
}

CompiledXla PjrtClient::compile(const Graph& graph, const PjrtDevice& device) const {
  return CompiledXla(std::make_shared<const api::PluginProgram>(client_, graph, device.id));
}

std::string plugin_path() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&pjrt::api), &library);
  return std::filesystem::absolute(library.dli_fname).lexically_normal();
}

}  // namespace hotforge
