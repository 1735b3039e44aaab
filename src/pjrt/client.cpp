// The plugin, clients, topologies, devices and memories.

#include "import/import.h"
#include "pjrt/objects.h"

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

PJRT_Device* only_device(PJRT_Client* client, int id) {
  require(id == 0, "there is no device {}", id);
  return use(client).devices;
}

}  // namespace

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
  auto client = std::make_unique<PJRT_Client>(runtime::Options::from_environment());
  // Other options are meant for other plugins; some clients send the same ones to all.
  for (const PJRT_NamedValue& option : list_of(args.create_options, args.num_options)) {
    if (text_of(option.name, option.name_size) != "optimized_program") continue;
    require(option.type == PJRT_NamedValue_kBool, "the option optimized_program should be a boolean");
    client->offers_optimized_program = option.bool_value;
  }
  client->topology.owned_by_client = true;
  client->device = {client.get(), &client->topology.description};
  for (int id = 0; id < length(kMemoryKinds); ++id) {
    client->memories[id] = {id, std::string(kMemoryKinds[id]), &client->device};
    client->device.memories[id] = &client->memories[id];
  }
  args.client = client.release();
}

void call(PJRT_Client_Destroy_Args& args) { delete args.client; }

void call(PJRT_Client_PlatformName_Args& args) {
  use(args.client);
  give_text(kPlatform, args.platform_name, args.platform_name_size);
}

void call(PJRT_Client_PlatformVersion_Args& args) {
  use(args.client);
  give_text(kVersion, args.platform_version, args.platform_version_size);
}

void call(PJRT_Client_ProcessIndex_Args& args) {
  use(args.client);
  args.process_index = 0;
}

void call(PJRT_Client_Devices_Args& args) {
  args.devices = &use(args.client).devices;
  args.num_devices = 1;
}

void call(PJRT_Client_AddressableDevices_Args& args) {
  args.addressable_devices = &use(args.client).devices;
  args.num_addressable_devices = 1;
}

void call(PJRT_Client_LookupDevice_Args& args) { args.device = only_device(args.client, args.id); }
void call(PJRT_Client_LookupAddressableDevice_Args& args) {
  args.addressable_device = only_device(args.client, args.local_hardware_id);
}

void call(PJRT_Client_AddressableMemories_Args& args) {
  args.addressable_memories = use(args.client).device.memories.data();
  args.num_addressable_memories = kMemoryKinds.size();
}

void call(PJRT_Client_DefaultDeviceAssignment_Args& args) {
  use(args.client);
  require(args.num_replicas == 1 && args.num_partitions == 1, "{} replicas of {} partitions do not fit one device",
          args.num_replicas, args.num_partitions);
  require(args.default_assignment_size >= 1, "there is no room for the assignment");
  use(args.default_assignment) = 0;
}

void call(PJRT_Client_TopologyDescription_Args& args) { args.topology = &use(args.client).topology; }

void call(PJRT_TopologyDescription_Create_Args& args) {
  const std::string_view name = text_of(args.topology_name, args.topology_name_size);
  require(name.empty() || name == kPlatform, "there is no topology named {}", name);
  args.topology = new PJRT_TopologyDescription;
}

void call(PJRT_TopologyDescription_Destroy_Args& args) {
  require(args.topology == nullptr || !args.topology->owned_by_client, "this topology belongs to its client");
  delete args.topology;
}

void call(PJRT_TopologyDescription_PlatformName_Args& args) {
  use(args.topology);
  give_text(kPlatform, args.platform_name, args.platform_name_size);
}

void call(PJRT_TopologyDescription_PlatformVersion_Args& args) {
  use(args.topology);
  give_text(kVersion, args.platform_version, args.platform_version_size);
}

void call(PJRT_TopologyDescription_GetDeviceDescriptions_Args& args) {
  args.descriptions = &use(args.topology).descriptions;
  args.num_descriptions = 1;
}

void call(PJRT_TopologyDescription_Serialize_Args& args) {
  use(args.topology);
  give_bytes("hotforge, 1 device", args, args.serialized_topology, args.serialized_topology_deleter);
}

void call(PJRT_TopologyDescription_Attributes_Args& args) {
  use(args.topology);
  no_attributes(args);
}

void call(PJRT_DeviceDescription_Id_Args& args) { args.id = use(args.device_description).id; }

void call(PJRT_DeviceDescription_ProcessIndex_Args& args) {
  use(args.device_description);
  args.process_index = 0;
}

void call(PJRT_DeviceDescription_Attributes_Args& args) {
  use(args.device_description);
  no_attributes(args);
}

void call(PJRT_DeviceDescription_Kind_Args& args) {
  use(args.device_description);
  give_text("cpu", args.device_kind, args.device_kind_size);
}

void call(PJRT_DeviceDescription_DebugString_Args& args) {
  give_text(use(args.device_description).text, args.debug_string, args.debug_string_size);
}
void call(PJRT_DeviceDescription_ToString_Args& args) {
  give_text(use(args.device_description).text, args.to_string, args.to_string_size);
}

void call(PJRT_Device_GetDescription_Args& args) { args.device_description = use(args.device).description; }
void call(PJRT_Device_IsAddressable_Args& args) { args.is_addressable = use(args.device).client != nullptr; }
void call(PJRT_Device_LocalHardwareId_Args& args) { args.local_hardware_id = use(args.device).description->id; }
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
void call(PJRT_Memory_Kind_Id_Args& args) { args.kind_id = use(args.memory).id; }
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
