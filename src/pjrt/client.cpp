// The plugin, clients, topologies, devices and memories.

#include "drivers/driver.h"
#include "import/import.h"
#include "pjrt/call_queue.h"

namespace hotforge::pjrt {
namespace {

constexpr std::string_view kPlatform = "hotforge";
constexpr std::string_view kVersion = "hotforge " HOTFORGE_VERSION;
constexpr std::array<std::string_view, 3> kMemoryKinds = {"device", "pinned_host", "unpinned_host"};

PJRT_NamedValue version_attribute(std::string_view name, const std::array<int64_t, 3>& version) {
  PJRT_NamedValue value = named_value(name, PJRT_NamedValue_kInt64List, version.size());
  value.int64_array_value = version.data();
  return value;
}

template <class Args>
void no_attributes(Args& args) {
  args.attributes = nullptr;
  args.num_attributes = 0;
}

PJRT_Device* device_numbered(const std::vector<PJRT_Device*>& devices, int number) {
  require(number >= 0 && number < length(devices), "there is no device {}", number);
  return devices[number];
}

devices::Store store_of(const PJRT_Client_Create_Args& args) {
  // Other processes may be slow to start.
  constexpr int kTimeoutMilliseconds = 300'000;
  if (args.kv_get_callback == nullptr || args.kv_put_callback == nullptr) return {};
  const auto put = [&args](const std::string& key, const std::string& value) {
    PJRT_KeyValuePutCallback_Args request{sizeof(request), nullptr,      key.data(),       key.size(),
                                          value.data(),    value.size(), callback_error(), args.kv_put_user_arg};
    check_callback(args.kv_put_callback(&request));
  };
  const auto get = [&args](const std::string& key) {
    PJRT_KeyValueGetCallback_Args request{sizeof(request),      nullptr,          key.data(),          key.size(),
                                          kTimeoutMilliseconds, callback_error(), args.kv_get_user_arg};
    check_callback(args.kv_get_callback(&request));
    std::string value(text_of(request.value, request.value_size));
    if (request.value_deleter_callback != nullptr) request.value_deleter_callback(request.value);
    return value;
  };
  return {put, get};
}

}  // namespace

Dims default_assignment(const PJRT_Client& client, int64_t count) {
  const int64_t first = count <= length(client.addressable) ? client.addressable[0]->description->id : 0;
  return sequence(first, first + count);
}

void call(PJRT_Plugin_Initialize_Args&) {}

void call(PJRT_Plugin_Attributes_Args& args) {
  static constexpr std::array<int64_t, 3> kOldestStablehlo = {0, 15, 0};
  static constexpr std::array<int64_t, 3> kShardy = {0, 0, 1};
  static const std::array kAttributes = {version_attribute("stablehlo_current_version", import::kStablehloVersion),
                                         version_attribute("stablehlo_minimum_version", kOldestStablehlo),
                                         version_attribute("sdy_current_version", kShardy)};
  args.attributes = kAttributes.data();
  args.num_attributes = kAttributes.size();
}

void call(PJRT_Client_Create_Args& args) {
  bool offers_optimized_program = true;
  bool queues_calls = true;
  int64_t local_devices = 1;
  std::string_view platform = kPlatform;
  devices::Connection connection{.store = store_of(args)};
  // Other options are meant for other plugins; some clients send the same ones to all.
  for (const PJRT_NamedValue& option : list_of(args.create_options, args.num_options)) {
    const std::string_view name = text_of(option.name, option.name_size);
    const auto as = [&](PJRT_NamedValue_Type type, std::string_view what) -> const PJRT_NamedValue& {
      require(option.type == type, "the option {} should be {}", name, what);
      return option;
    };
    const auto integer = [&] {
      return static_cast<int>(std::clamp<int64_t>(as(PJRT_NamedValue_kInt64, "an integer").int64_value, -1, INT32_MAX));
    };
    const auto text = [&] { return text_of(as(PJRT_NamedValue_kString, "a string").string_value, option.value_size); };
    if (name == "optimized_program") offers_optimized_program = as(PJRT_NamedValue_kBool, "a boolean").bool_value;
    if (name == "asynchronous") queues_calls = as(PJRT_NamedValue_kBool, "a boolean").bool_value;
    if (name == "num_devices") local_devices = integer();
    if (name == "node_id") connection.process = integer();
    if (name == "num_nodes") connection.processes = integer();
    if (name == "address") connection.address = text();
    if (name == "platform_name") platform = text();
  }
  args.client = new PJRT_Client(local_devices, std::move(connection), platform);
  args.client->offers_optimized_program = offers_optimized_program;
  args.client->queues_calls = queues_calls;
}

void call(PJRT_Client_Destroy_Args& args) {
  if (args.client != nullptr) cancel_calls(args.client);
  delete args.client;
}

void call(PJRT_Client_PlatformName_Args& args) {
  give_text(use(args.client).topology.platform, args.platform_name, args.platform_name_size);
}

void call(PJRT_Client_PlatformVersion_Args& args) {
  use(args.client);
  give_text(kVersion, args.platform_version, args.platform_version_size);
}

void call(PJRT_Client_ProcessIndex_Args& args) { args.process_index = use(args.client).cluster.process(); }

/// The transport notices a lost process long before the coordinator's heartbeats do.
void call(PJRT_Client_UpdateGlobalProcessInfo_Args&) {}

void call(PJRT_Client_Devices_Args& args) {
  args.devices = use(args.client).devices.data();
  args.num_devices = args.client->devices.size();
}

void call(PJRT_Client_AddressableDevices_Args& args) {
  args.addressable_devices = use(args.client).addressable.data();
  args.num_addressable_devices = args.client->addressable.size();
}

void call(PJRT_Client_LookupDevice_Args& args) { args.device = device_numbered(use(args.client).devices, args.id); }
void call(PJRT_Client_LookupAddressableDevice_Args& args) {
  args.addressable_device = device_numbered(use(args.client).addressable, args.local_hardware_id);
}

void call(PJRT_Client_AddressableMemories_Args& args) {
  args.addressable_memories = use(args.client).memories.data();
  args.num_addressable_memories = args.client->memories.size();
}

void call(PJRT_Client_DefaultDeviceAssignment_Args& args) {
  const int64_t count = int64_t{args.num_replicas} * args.num_partitions;
  require(args.num_replicas > 0 && count > 0 && count <= length(use(args.client).devices),
          "{} replicas of {} partitions do not fit {} devices", args.num_replicas, args.num_partitions,
          use(args.client).devices.size());
  require(args.default_assignment_size >= count, "there is no room for the assignment");
  std::ranges::copy(default_assignment(*args.client, count), &use(args.default_assignment));
}

void call(PJRT_Client_TopologyDescription_Args& args) { args.topology = &use(args.client).topology; }

void call(PJRT_TopologyDescription_Create_Args& args) {
  const std::string_view name = text_of(args.topology_name, args.topology_name_size);
  require(name.empty() || name == kPlatform, "there is no topology named {}", name);
  args.topology = new PJRT_TopologyDescription({0}, kPlatform, runtime::Options::from_environment().device);
}

void call(PJRT_TopologyDescription_Destroy_Args& args) {
  require(args.topology == nullptr || !args.topology->owned_by_client, "this topology belongs to its client");
  delete args.topology;
}

void call(PJRT_TopologyDescription_PlatformName_Args& args) {
  give_text(use(args.topology).platform, args.platform_name, args.platform_name_size);
}

void call(PJRT_TopologyDescription_PlatformVersion_Args& args) {
  use(args.topology);
  give_text(kVersion, args.platform_version, args.platform_version_size);
}

void call(PJRT_TopologyDescription_GetDeviceDescriptions_Args& args) {
  args.descriptions = use(args.topology).descriptions.data();
  args.num_descriptions = args.topology->descriptions.size();
}

void call(PJRT_TopologyDescription_Serialize_Args& args) {
  const std::deque<PJRT_DeviceDescription>& all = use(args.topology).storage;
  give_bytes(all.size() == 1 ? "hotforge, 1 device"
                             : fmt::format("hotforge, {} devices, {} processes", all.size(), all.back().process + 1),
             args, args.serialized_topology, args.serialized_topology_deleter);
}

void call(PJRT_TopologyDescription_Attributes_Args& args) {
  use(args.topology);
  no_attributes(args);
}

void call(PJRT_DeviceDescription_Id_Args& args) { args.id = use(args.device_description).id; }

void call(PJRT_DeviceDescription_ProcessIndex_Args& args) { args.process_index = use(args.device_description).process; }

void call(PJRT_DeviceDescription_Attributes_Args& args) {
  use(args.device_description);
  no_attributes(args);
}

void call(PJRT_DeviceDescription_Kind_Args& args) {
  give_text(use(args.device_description).kind, args.device_kind, args.device_kind_size);
}

void call(PJRT_DeviceDescription_DebugString_Args& args) {
  give_text(use(args.device_description).debug_text, args.debug_string, args.debug_string_size);
}
void call(PJRT_DeviceDescription_ToString_Args& args) {
  give_text(use(args.device_description).text, args.to_string, args.to_string_size);
}

void call(PJRT_Device_GetDescription_Args& args) { args.device_description = use(args.device).description; }
void call(PJRT_Device_IsAddressable_Args& args) { args.is_addressable = use(args.device).local_id >= 0; }
void call(PJRT_Device_LocalHardwareId_Args& args) { args.local_hardware_id = use(args.device).local_id; }
void call(PJRT_Device_DefaultMemory_Args& args) { args.memory = use(args.device).memories[0]; }

void call(PJRT_Device_AddressableMemories_Args& args) {
  args.memories = use(args.device).memories.data();
  args.num_memories = kMemoryKinds.size();
}

void call(PJRT_Device_GetAttributes_Args& args) {
  use(args.device);
  no_attributes(args);
  args.device_attributes = nullptr;
  args.attributes_deleter = [](PJRT_Device_Attributes*) {};
}

void call(PJRT_Device_MemoryStats_Args& args) {
  use(args.device);
  const MemoryStats stats = memory_stats();
  args.bytes_in_use = stats.bytes_in_use;
  args.peak_bytes_in_use = stats.peak_bytes_in_use;
  args.num_allocs = stats.allocations;
  args.largest_alloc_size = stats.largest_allocation;
  args.pool_bytes = stats.bytes_in_use + stats.pooled_bytes;
  args.peak_bytes_in_use_is_set = args.num_allocs_is_set = args.largest_alloc_size_is_set = args.pool_bytes_is_set =
      true;
  args.bytes_limit_is_set = args.bytes_reserved_is_set = args.peak_bytes_reserved_is_set =
      args.bytes_reservable_limit_is_set = false;
  args.largest_free_block_bytes_is_set = args.peak_pool_bytes_is_set = false;
}

void call(PJRT_Memory_Id_Args& args) { args.id = use(args.memory).id; }
void call(PJRT_Memory_Kind_Id_Args& args) { args.kind_id = use(args.memory).id % length(kMemoryKinds); }
void call(PJRT_Memory_Kind_Args& args) { give_text(use(args.memory).kind, args.kind, args.kind_size); }
void call(PJRT_Memory_DebugString_Args& args) {
  give_text(use(args.memory).kind, args.debug_string, args.debug_string_size);
}
void call(PJRT_Memory_ToString_Args& args) { give_text(use(args.memory).kind, args.to_string, args.to_string_size); }

void call(PJRT_Memory_AddressableByDevices_Args& args) {
  args.devices = &use(args.memory).device;
  args.num_devices = 1;
}

}  // namespace hotforge::pjrt

PJRT_TopologyDescription::PJRT_TopologyDescription(const std::vector<int>& processes, std::string_view platform_name,
                                                   hotforge::DeviceKind device)
    : platform(platform_name) {
  const std::string kind =
      device == hotforge::DeviceKind::Cpu ? "hotforge cpu" : hotforge::drivers::Driver::open(device).description();
  for (int id = 0; id < hotforge::length(processes); ++id) {
    const std::string text = fmt::format("HotforgeDevice(id={})", id);
    // Checkpoints store the debug text and look the device up by it, so under the name cpu it is XLA's.
    descriptions.push_back(
        &storage.emplace_back(id, processes[id], kind, text, platform == "cpu" ? fmt::format("cpu:{}", id) : text));
  }
}

PJRT_Client::PJRT_Client(int64_t local_devices, hotforge::devices::Connection connection, std::string_view platform)
    : options(hotforge::runtime::Options::from_environment()),
      cluster(local_devices, std::move(connection), options),
      topology(cluster.processes(), platform, options.device) {
  using hotforge::pjrt::kMemoryKinds;
  constexpr int kKinds = kMemoryKinds.size();
  topology.owned_by_client = true;
  for (PJRT_DeviceDescription* description : topology.descriptions) {
    PJRT_Device& device = storage.emplace_back(this, description);
    devices.push_back(&device);
    for (int kind = 0; kind < kKinds; ++kind) {
      device.storage[kind] = {description->id * kKinds + kind, std::string(kMemoryKinds[kind]), &device};
      device.memories[kind] = &device.storage[kind];
    }
    if (description->process != cluster.process()) continue;
    device.local_id = static_cast<int>(addressable.size());
    addressable.push_back(&device);
    hotforge::append(memories, device.memories);
  }
}
