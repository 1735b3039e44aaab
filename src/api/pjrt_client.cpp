#include <dlfcn.h>

#include <filesystem>
#include <protozero/pbf_writer.hpp>

#include "api/plugin.h"
#include "api/stored_program.h"
#include "ir/normalise.h"
#include "ir/print.h"
#include "passes/portable.h"

namespace hotforge {
namespace api {
namespace {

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

  PJRT_Device* device(int id) const {
    const auto all = devices();
    const auto found = std::ranges::find(all, id, [&](PJRT_Device* each) { return describe(each).id; });
    require(found != all.end(), "the plugin has no device {} in this process", id);
    return *found;
  }

  PjrtDevice first_device() const {
    require(!devices().empty(), "the plugin has no device in this process");
    return describe(devices()[0]);
  }

  const Plugin plugin;
  PJRT_Client* handle;
};

class PluginBuffer {
 public:
  PluginBuffer(std::shared_ptr<const PluginClient> owner, TensorType held, int device)
      : client(std::move(owner)), type(std::move(held)), device_id(device) {}
  ~PluginBuffer() {
    if (handle != nullptr) client->plugin.release(&PJRT_Api::PJRT_Buffer_Destroy, {.buffer = handle});
  }
  PluginBuffer(const PluginBuffer&) = delete;
  PluginBuffer& operator=(const PluginBuffer&) = delete;

  static DeviceBuffer upload(const std::shared_ptr<const PluginClient>& client, const Tensor& tensor, int device_id) {
    std::vector<Allocation> copies;
    auto buffer = std::make_shared<PluginBuffer>(client, tensor.type(), device_id);
    const auto made = PJRT_CALL(client->plugin, Client_BufferFromHostBuffer, .client = client->handle,
                                .data = ir::normalised(to_ir(tensor.type()), tensor.data(), copies),
                                .type = pjrt::buffer_type(to_ir(tensor.dtype())), .dims = tensor.shape().data(),
                                .num_dims = tensor.shape().size(),
                                .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
                                .device = client->device(device_id));
    buffer->handle = made.buffer;
    PluginEvent(client->plugin, made.done_with_host_buffer).wait();
    return Access::make<DeviceBuffer>(std::move(buffer));
  }

  PJRT_Event* ready_event() const { return PJRT_CALL(client->plugin, Buffer_ReadyEvent, .buffer = handle).event; }

  std::shared_ptr<const PluginClient> client;
  TensorType type;
  int device_id;
  PJRT_Buffer* handle = nullptr;
};

class PluginProgram {
 public:
  PluginProgram(std::shared_ptr<const PluginClient> client, const Graph& graph, int device_id)
      : client_(std::move(client)), plugin_(client_->plugin), signature_(graph), device_id_(device_id) {
    client_->device(device_id);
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

  PluginProgram(std::shared_ptr<const PluginClient> client, const StoredProgram& stored)
      : client_(std::move(client)),
        plugin_(client_->plugin),
        signature_(stored.signature),
        device_id_(stored.device_id) {
    require(stored.platform == client_->platform(), "the program was compiled for the platform '{}', and this is '{}'",
            stored.platform, client_->platform());
    client_->device(device_id_);
    handle_ = PJRT_CALL(plugin_, Executable_DeserializeAndLoad, .client = client_->handle,
                        .serialized_executable = stored.executable.data(),
                        .serialized_executable_size = stored.executable.size())
                  .loaded_executable;
  }

  ~PluginProgram() { plugin_.release(&PJRT_Api::PJRT_LoadedExecutable_Destroy, {.executable = handle_}); }
  PluginProgram(const PluginProgram&) = delete;
  PluginProgram& operator=(const PluginProgram&) = delete;

  std::vector<Tensor> execute(const std::vector<Tensor>& inputs) const {
    signature_.check(inputs);
    std::vector<DeviceBuffer> arguments;
    for (const Tensor& input : inputs) arguments.push_back(PluginBuffer::upload(client_, input, device_id_));
    PJRT_Event* done = nullptr;
    const std::vector<DeviceBuffer> results = launch(arguments, &done);
    PluginEvent(plugin_, done).wait();
    std::vector<Tensor> outputs;
    for (const DeviceBuffer& result : results) outputs.push_back(result.to_host());
    return outputs;
  }

  std::vector<DeviceBuffer> execute_async(const std::vector<DeviceBuffer>& inputs) const {
    signature_.check_count(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      signature_.check_type(i, inputs[i].type());
      require(Access::data(inputs[i]).client == client_ && inputs[i].device_id() == device_id_,
              "input {} ({}) is not on the program's device", i, signature_.input_names[i]);
      if (signature_.fixed_inputs.contains(i)) signature_.check_value(i, inputs[i].to_host());
    }
    return launch(inputs, nullptr);
  }

  std::string serialize() const {
    const auto destroy = [&](PJRT_Executable* own) {
      plugin_.release(&PJRT_Api::PJRT_Executable_Destroy, {.executable = own});
    };
    const std::unique_ptr<PJRT_Executable, decltype(destroy)> executable(
        PJRT_CALL(plugin_, LoadedExecutable_GetExecutable, .loaded_executable = handle_).executable, destroy);
    const auto made = PJRT_CALL(plugin_, Executable_Serialize, .executable = executable.get());
    const std::unique_ptr<PJRT_SerializedExecutable, void (*)(PJRT_SerializedExecutable*)> bytes(
        made.serialized_executable, made.serialized_executable_deleter);
    return to_bytes({client_->platform(), device_id_, signature_, {made.serialized_bytes, made.serialized_bytes_size}});
  }

 private:
  std::vector<DeviceBuffer> launch(const std::vector<DeviceBuffer>& inputs, PJRT_Event** done) const {
    std::vector<PJRT_Buffer*> handles(inputs.size() + signature_.outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) handles[i] = Access::data(inputs[i]).handle;
    std::vector<std::shared_ptr<PluginBuffer>> buffers;
    for (const TensorType& type : signature_.outputs)
      buffers.push_back(std::make_shared<PluginBuffer>(client_, type, device_id_));
    PJRT_Buffer* const* arguments = handles.data();
    PJRT_Buffer** results = handles.data() + inputs.size();
    Padded options(PJRT_ExecuteOptions{});
    PJRT_CALL(plugin_, LoadedExecutable_Execute, .executable = handle_, .options = &options,
              .argument_lists = &arguments, .num_devices = 1, .num_args = inputs.size(), .output_lists = &results,
              .device_complete_events = done);
    for (size_t i = 0; i < buffers.size(); ++i) buffers[i]->handle = results[i];
    std::vector<DeviceBuffer> outputs;
    for (auto& buffer : buffers) outputs.push_back(Access::make<DeviceBuffer>(std::move(buffer)));
    return outputs;
  }

  std::shared_ptr<const PluginClient> client_;
  const Plugin& plugin_;
  Signature signature_;
  int device_id_;
  PJRT_LoadedExecutable* handle_ = nullptr;
};

}  // namespace api

const TensorType& DeviceBuffer::type() const { return api::Access::data(*this).type; }
int DeviceBuffer::device_id() const { return api::Access::data(*this).device_id; }

bool DeviceBuffer::is_ready() const {
  const api::PluginBuffer& buffer = api::Access::data(*this);
  const api::Plugin& plugin = buffer.client->plugin;
  const auto destroy = [&](PJRT_Event* own) { plugin.release(&PJRT_Api::PJRT_Event_Destroy, {.event = own}); };
  const std::unique_ptr<PJRT_Event, decltype(destroy)> event(buffer.ready_event(), destroy);
  return PJRT_CALL(plugin, Event_IsReady, .event = event.get()).is_ready;
}

void DeviceBuffer::wait() const {
  const api::PluginBuffer& buffer = api::Access::data(*this);
  api::PluginEvent(buffer.client->plugin, buffer.ready_event()).wait();
}

Tensor DeviceBuffer::to_host() const {
  wait();
  const api::Plugin& plugin = data_->client->plugin;
  const auto bytes = static_cast<size_t>(type().bytes());
  Tensor tensor = api::Access::tensor(type(), Allocation(type().bytes()));
  if (bytes == 0) return tensor;
  // A device may keep an array in any layout, so this asks for ours.
  Dims order = sequence(0, length(tensor.shape()));
  std::ranges::reverse(order);
  api::Padded layout(PJRT_Buffer_MemoryLayout{.tiled = {.struct_size = sizeof(PJRT_Buffer_MemoryLayout_Tiled),
                                                        .minor_to_major = order.data(),
                                                        .minor_to_major_size = order.size()},
                                              .type = PJRT_Buffer_MemoryLayout_Type_Tiled});
  const auto copy = PJRT_CALL(plugin, Buffer_ToHostBuffer, .src = data_->handle, .host_layout = &layout,
                              .dst = tensor.data(), .dst_size = bytes);
  api::PluginEvent(plugin, copy.event).wait();
  return tensor;
}

std::vector<DeviceBuffer> CompiledXla::execute_async(const std::vector<DeviceBuffer>& inputs) const {
  return program_->execute_async(inputs);
}

std::string CompiledXla::serialize() const { return program_->serialize(); }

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

CompiledXla PjrtClient::compile(const Graph& graph) const { return compile(graph, client_->first_device()); }

CompiledXla PjrtClient::compile(const Graph& graph, const PjrtDevice& device) const {
  return CompiledXla(std::make_shared<const api::PluginProgram>(client_, graph, device.id));
}

CompiledXla PjrtClient::deserialize(std::string_view bytes) const {
  return CompiledXla(std::make_shared<const api::PluginProgram>(client_, api::stored_program(bytes)));
}

DeviceBuffer PjrtClient::to_device(const Tensor& tensor) const { return to_device(tensor, client_->first_device()); }

DeviceBuffer PjrtClient::to_device(const Tensor& tensor, const PjrtDevice& device) const {
  return api::PluginBuffer::upload(client_, tensor, device.id);
}

std::string plugin_path() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&pjrt::api), &library);
  return std::filesystem::absolute(library.dli_fname).lexically_normal();
}

}  // namespace hotforge
