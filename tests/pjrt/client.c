/* A plain C client that calls every function of PJRT 0.54 on the plugin named by its argument. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include PJRT_HEADER

enum { kFunctions = 100, kSlotsThatRustCopies = 128 };

static const PJRT_Api* api;
static bool called[kSlotsThatRustCopies + 32];
static PJRT_Client* client;
static PJRT_Device* device;
static PJRT_Memory* memory;

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define SLOT(name) ((offsetof(PJRT_Api, PJRT_##name) - offsetof(PJRT_Api, PJRT_Error_Destroy)) / sizeof(void*))
#define ARGS(name, ...) {.struct_size = sizeof(PJRT_##name##_Args), __VA_ARGS__}
#define INVOKE(name, args) (called[SLOT(name)] = true, api->PJRT_##name(args))
/* Evaluates to the arguments, with their results filled in. */
#define CALL(name, ...)                                \
  __extension__({                                      \
    PJRT_##name##_Args args = ARGS(name, __VA_ARGS__); \
    succeed(INVOKE(name, &args), __LINE__);            \
    args;                                              \
  })
#define FAILS(code, words, name, ...) \
  CHECK(is_error(INVOKE(name, (&(PJRT_##name##_Args)ARGS(name, __VA_ARGS__))), PJRT_Error_Code_##code, words))
#define TEXT_IS(expected, field, name, ...)            \
  __extension__({                                      \
    PJRT_##name##_Args got = CALL(name, __VA_ARGS__);  \
    CHECK(has(got.field, got.field##_size, expected)); \
  })

static bool has(const char* text, size_t size, const char* words) {
  for (size_t i = 0; i + strlen(words) <= size; ++i) {
    if (memcmp(text + i, words, strlen(words)) == 0) return true;
  }
  return false;
}

static void succeed(PJRT_Error* error, int line) {
  if (error == NULL) return;
  PJRT_Error_Message_Args message = ARGS(Error_Message, .error = error);
  api->PJRT_Error_Message(&message);
  printf("line %d: %.*s\n", line, (int)message.message_size, message.message);
  exit(1);
}

static bool is_error(PJRT_Error* error, PJRT_Error_Code code, const char* words) {
  if (error == NULL) return false;
  PJRT_Error_Message_Args message = ARGS(Error_Message, .error = error);
  INVOKE(Error_Message, &message);
  const bool matches =
      CALL(Error_GetCode, .error = error).code == code && has(message.message, message.message_size, words);
  INVOKE(Error_Destroy, (&(PJRT_Error_Destroy_Args)ARGS(Error_Destroy, .error = error)));
  return matches;
}

static void finish(PJRT_Event* event) {
  CALL(Event_Await, .event = event);
  CHECK(CALL(Event_IsReady, .event = event).is_ready);
  CALL(Event_Error, .event = event);
  CALL(Event_Destroy, .event = event);
}

static const int64_t kDims[] = {2, 3};
static const float kValues[] = {1, 2, 3, 4, 5, 6};

static PJRT_Buffer* upload(const float* values) {
  PJRT_Client_BufferFromHostBuffer_Args made =
      CALL(Client_BufferFromHostBuffer, .client = client, .data = values, .type = PJRT_Buffer_Type_F32, .dims = kDims,
           .num_dims = 2, .device = device);
  finish(made.done_with_host_buffer);
  return made.buffer;
}

/* Destroys the buffer. */
static bool holds(PJRT_Buffer* buffer, const float* expected) {
  float got[6];
  CHECK(CALL(Buffer_ToHostBuffer, .src = buffer).dst_size == sizeof(got));
  finish(CALL(Buffer_ToHostBuffer, .src = buffer, .dst = got, .dst_size = sizeof(got)).event);
  CALL(Buffer_Destroy, .buffer = buffer);
  for (int i = 0; i < 6; ++i) {
    if (got[i] != expected[i]) return false;
  }
  return true;
}

static PJRT_Program program_of(const char* text) {
  return (PJRT_Program){.struct_size = sizeof(PJRT_Program),
                        .code = (char*)text,
                        .code_size = strlen(text),
                        .format = "mlir",
                        .format_size = 4};
}

static PJRT_LoadedExecutable* compile(const char* text) {
  const PJRT_Program program = program_of(text);
  return CALL(Client_Compile, .client = client, .program = &program).executable;
}

static PJRT_Buffer* execute(PJRT_LoadedExecutable* executable, PJRT_Buffer* input, PJRT_ExecuteOptions* options) {
  PJRT_Buffer* const* inputs = &input;
  PJRT_Buffer* output = NULL;
  PJRT_Buffer** outputs = &output;
  PJRT_Event* done = NULL;
  CALL(LoadedExecutable_Execute, .executable = executable, .options = options, .argument_lists = &inputs,
       .num_devices = 1, .num_args = 1, .output_lists = &outputs, .device_complete_events = &done);
  finish(done);
  return output;
}

static void check_description(PJRT_DeviceDescription* description) {
  CHECK(CALL(DeviceDescription_Id, .device_description = description, .id = -1).id == 0);
  CHECK(CALL(DeviceDescription_ProcessIndex, .device_description = description, .process_index = -1).process_index ==
        0);
  CHECK(CALL(DeviceDescription_Attributes, .device_description = description, .num_attributes = 9).num_attributes == 0);
  TEXT_IS("cpu", device_kind, DeviceDescription_Kind, .device_description = description);
  TEXT_IS("id=0", debug_string, DeviceDescription_DebugString, .device_description = description);
  TEXT_IS("id=0", to_string, DeviceDescription_ToString, .device_description = description);
}

static void check_client(void) {
  CALL(Plugin_Initialize);
  const PJRT_NamedValue* version = CALL(Plugin_Attributes).attributes;
  CHECK(has(version->name, version->name_size, "stablehlo_current_version") && version->int64_array_value[0] == 1);
  client = CALL(Client_Create).client;
  TEXT_IS("hotforge", platform_name, Client_PlatformName, .client = client);
  TEXT_IS("hotforge 0.", platform_version, Client_PlatformVersion, .client = client);
  CHECK(CALL(Client_ProcessIndex, .client = client, .process_index = -1).process_index == 0);
  CHECK(CALL(Client_Devices, .client = client).num_devices == 1);
  device = CALL(Client_AddressableDevices, .client = client).addressable_devices[0];
  CHECK(CALL(Client_LookupDevice, .client = client, .id = 0).device == device);
  CHECK(CALL(Client_LookupAddressableDevice, .client = client, .local_hardware_id = 0).addressable_device == device);
  FAILS(INVALID_ARGUMENT, "no device 5", Client_LookupDevice, .client = client, .id = 5);
  int assignment = -1;
  CALL(Client_DefaultDeviceAssignment, .client = client, .num_replicas = 1, .num_partitions = 1,
       .default_assignment_size = 1, .default_assignment = &assignment);
  CHECK(assignment == 0);
  check_description(CALL(Device_GetDescription, .device = device).device_description);
  CHECK(CALL(Device_IsAddressable, .device = device).is_addressable);
  CHECK(CALL(Device_LocalHardwareId, .device = device, .local_hardware_id = -1).local_hardware_id == 0);

  memory = CALL(Device_DefaultMemory, .device = device).memory;
  PJRT_Memory* pinned = CALL(Device_AddressableMemories, .device = device).memories[1];
  CHECK(CALL(Client_AddressableMemories, .client = client).addressable_memories[0] == memory);
  CHECK(CALL(Memory_Id, .memory = memory).id != CALL(Memory_Id, .memory = pinned).id);
  CHECK(CALL(Memory_Kind_Id, .memory = memory).kind_id != CALL(Memory_Kind_Id, .memory = pinned).kind_id);
  TEXT_IS("pinned_host", kind, Memory_Kind, .memory = pinned);
  TEXT_IS("device", debug_string, Memory_DebugString, .memory = memory);
  TEXT_IS("device", to_string, Memory_ToString, .memory = memory);
  CHECK(CALL(Memory_AddressableByDevices, .memory = pinned).devices[0] == device);
}

static void count_release(void* pointer, void* count) { *(int*)count += pointer != NULL; }
static void count_ready(PJRT_Error* error, void* count) { *(int*)count += error == NULL; }

static void check_buffers(void) {
  const int64_t before = CALL(Device_MemoryStats, .device = device).bytes_in_use;
  PJRT_Buffer* buffer = upload(kValues);
  CHECK(CALL(Device_MemoryStats, .device = device).bytes_in_use >= before + 24);
  CHECK(CALL(Buffer_ElementType, .buffer = buffer).type == PJRT_Buffer_Type_F32);
  CHECK(CALL(Buffer_Dimensions, .buffer = buffer).dims[1] == 3);
  CHECK(CALL(Buffer_UnpaddedDimensions, .buffer = buffer).unpadded_dims[0] == 2);
  CHECK(CALL(Buffer_DynamicDimensionIndices, .buffer = buffer, .num_dynamic_dims = 9).num_dynamic_dims == 0);
  CHECK(CALL(Buffer_GetMemoryLayout, .buffer = buffer).layout.tiled.minor_to_major[0] == 1);
  CHECK(CALL(Buffer_OnDeviceSizeInBytes, .buffer = buffer).on_device_size_in_bytes == 24);
  CHECK(CALL(Buffer_Device, .buffer = buffer).device == device &&
        CALL(Buffer_Memory, .buffer = buffer).memory == memory);
  CHECK(CALL(Buffer_IsOnCpu, .buffer = buffer).is_on_cpu);
  finish(CALL(Buffer_ReadyEvent, .buffer = buffer).event);
  CHECK(holds(CALL(Buffer_CopyToDevice, .buffer = buffer, .dst_device = device).dst_buffer, kValues));
  CHECK(holds(CALL(Buffer_CopyToMemory, .buffer = buffer, .dst_memory = memory).dst_buffer, kValues));

  float columns[6];
  PJRT_Buffer_MemoryLayout layout = {.struct_size = sizeof(layout),
                                     .tiled = {.minor_to_major = (int64_t[]){0, 1}, .minor_to_major_size = 2}};
  finish(CALL(Buffer_ToHostBuffer, .src = buffer, .host_layout = &layout, .dst = columns, .dst_size = sizeof(columns))
             .event);
  CHECK(columns[1] == 4 && columns[2] == 2);
  FAILS(INVALID_ARGUMENT, "needs 24 bytes", Buffer_ToHostBuffer, .src = buffer, .dst = columns, .dst_size = 8);

  CALL(Buffer_IncreaseExternalReferenceCount, .buffer = buffer);
  const float* data = CALL(Buffer_OpaqueDeviceMemoryDataPointer, .buffer = buffer).device_memory_ptr;
  CHECK(CALL(Buffer_UnsafePointer, .buffer = buffer).buffer_pointer == (uintptr_t)data);
  CALL(Buffer_Delete, .buffer = buffer);
  CHECK(CALL(Buffer_IsDeleted, .buffer = buffer).is_deleted && data[5] == 6);
  CHECK(CALL(Device_MemoryStats, .device = device).bytes_in_use > before);
  CALL(Buffer_DecreaseExternalReferenceCount, .buffer = buffer);
  CHECK(CALL(Device_MemoryStats, .device = device).bytes_in_use == before);
  FAILS(INVALID_ARGUMENT, "zero reference", Buffer_DecreaseExternalReferenceCount, .buffer = buffer);
  PJRT_Event* failed = CALL(Buffer_ReadyEvent, .buffer = buffer).event;
  FAILS(INVALID_ARGUMENT, "deleted", Event_Await, .event = failed);
  CALL(Event_Destroy, .event = failed);
  CALL(Buffer_Destroy, .buffer = buffer);
}

static void check_borrowed_memory(void) {
  _Alignas(64) float host[] = {1, 2, 3, 4, 5, 6};
  int count = 0;
  PJRT_Buffer* view = CALL(Client_CreateViewOfDeviceBuffer, .client = client, .device_buffer_ptr = host, .dims = kDims,
                           .num_dims = 2, .element_type = PJRT_Buffer_Type_F32, .device = device,
                           .on_delete_callback = count_release, .on_delete_callback_arg = &count)
                          .buffer;
  host[0] = 9;
  CHECK(count == 0 && holds(view, host) && count == 1);
  PJRT_Client_BufferFromHostBuffer_Args lent =
      CALL(Client_BufferFromHostBuffer, .client = client, .data = host, .type = PJRT_Buffer_Type_F32, .dims = kDims,
           .num_dims = 2, .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableZeroCopy, .memory = memory);
  CALL(Event_OnReady, .event = lent.done_with_host_buffer, .callback = count_ready, .user_arg = &count);
  CHECK(CALL(Buffer_UnsafePointer, .buffer = lent.buffer).buffer_pointer == (uintptr_t)host);
  CHECK(count == 1 && holds(lent.buffer, host) && count == 2);
  finish(lent.done_with_host_buffer);
}

/* In the generic MHLO that the Rust client sends. */
static const char kAddOne[] =
    "module @add_one {\n func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n"
    "  %0 = \"mhlo.copy\"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>\n  %1 = mhlo.constant dense<1.0> : "
    "tensor<2x3xf32>\n"
    "  %2 = \"mhlo.add\"(%0, %1) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>\n  return %2 : "
    "tensor<2x3xf32>\n }\n}";
static const float kPlusOne[] = {2, 3, 4, 5, 6, 7};

static bool adds_one(PJRT_LoadedExecutable* executable) {
  PJRT_Buffer* input = upload(kValues);
  return holds(execute(executable, input, NULL), kPlusOne) && holds(input, kValues);
}

static void check_round_trip(PJRT_Executable* executable) {
  PJRT_Executable_Serialize_Args saved = CALL(Executable_Serialize, .executable = executable);
  PJRT_LoadedExecutable* loaded =
      CALL(Executable_DeserializeAndLoad, .client = client, .serialized_executable = saved.serialized_bytes,
           .serialized_executable_size = saved.serialized_bytes_size)
          .loaded_executable;
  FAILS(INVALID_ARGUMENT, "damaged", Executable_DeserializeAndLoad, .client = client,
        .serialized_executable = saved.serialized_bytes, .serialized_executable_size = saved.serialized_bytes_size - 1);
  saved.serialized_executable_deleter(saved.serialized_executable);
  CHECK(adds_one(loaded));
  CALL(LoadedExecutable_Destroy, .executable = loaded);
  CALL(Executable_Destroy, .executable = executable);
}

static void check_executables(void) {
  PJRT_LoadedExecutable* loaded = compile(kAddOne);
  CHECK(adds_one(loaded));
  CHECK(CALL(LoadedExecutable_AddressableDevices, .executable = loaded).addressable_devices[0] == device);
  PJRT_Executable* executable = CALL(LoadedExecutable_GetExecutable, .loaded_executable = loaded).executable;
  TEXT_IS("add_one", executable_name, Executable_Name, .executable = executable);
  CHECK(CALL(Executable_NumReplicas, .executable = executable).num_replicas == 1 &&
        CALL(Executable_NumPartitions, .executable = executable).num_partitions == 1);
  CHECK(CALL(Executable_NumOutputs, .executable = executable).num_outputs == 1);
  CHECK(CALL(Executable_OutputElementTypes, .executable = executable).output_types[0] == PJRT_Buffer_Type_F32);
  CHECK(CALL(Executable_OutputDimensions, .executable = executable).dims[1] == 3);
  CHECK(has(CALL(Executable_OutputMemoryKinds, .executable = executable).memory_kinds[0], 6, "device"));
  CHECK(CALL(Executable_SizeOfGeneratedCodeInBytes, .executable = executable).size_in_bytes > 0);
  const PJRT_NamedValue* flops = CALL(Executable_GetCostAnalysis, .executable = executable).properties;
  CHECK(has(flops->name, flops->name_size, "flops") && flops->float_value == 6);
  CHECK(CALL(Executable_GetCompiledMemoryStats, .executable = executable).argument_size_in_bytes == 24);
  CHECK(memcmp(CALL(Executable_Fingerprint, .executable = executable).executable_fingerprint,
               CALL(LoadedExecutable_Fingerprint, .executable = loaded).executable_fingerprint, 32) == 0);

  PJRT_Program optimised = {.struct_size = sizeof(optimised)};
  CALL(Executable_OptimizedProgram, .executable = executable, .program = &optimised);
  optimised.code = calloc(optimised.code_size + 1, 1);
  CALL(Executable_OptimizedProgram, .executable = executable, .program = &optimised);
  PJRT_LoadedExecutable* again = compile(optimised.code);
  CHECK(adds_one(again));
  free(optimised.code);
  CALL(LoadedExecutable_Destroy, .executable = again);
  check_round_trip(executable);

  FAILS(INVALID_ARGUMENT, "takes 1 arguments", LoadedExecutable_Execute, .executable = loaded, .num_devices = 1,
        .output_lists = &(PJRT_Buffer**){&(PJRT_Buffer*){NULL}});
  CHECK(!CALL(LoadedExecutable_IsDeleted, .executable = loaded).is_deleted);
  CALL(LoadedExecutable_Delete, .executable = loaded);
  CHECK(CALL(LoadedExecutable_IsDeleted, .executable = loaded).is_deleted);
  FAILS(FAILED_PRECONDITION, "deleted", LoadedExecutable_Execute, .executable = loaded, .num_devices = 1);
  CALL(LoadedExecutable_Destroy, .executable = loaded);
}

static void check_topologies(void) {
  CHECK(CALL(TopologyDescription_GetDeviceDescriptions,
             .topology = CALL(Client_TopologyDescription, .client = client).topology)
            .num_descriptions == 1);
  PJRT_TopologyDescription* topology = CALL(TopologyDescription_Create).topology;
  TEXT_IS("hotforge", platform_name, TopologyDescription_PlatformName, .topology = topology);
  TEXT_IS("hotforge 0.", platform_version, TopologyDescription_PlatformVersion, .topology = topology);
  check_description(CALL(TopologyDescription_GetDeviceDescriptions, .topology = topology).descriptions[0]);
  CHECK(CALL(TopologyDescription_Attributes, .topology = topology, .num_attributes = 9).num_attributes == 0);
  PJRT_TopologyDescription_Serialize_Args saved = CALL(TopologyDescription_Serialize, .topology = topology);
  CHECK(has(saved.serialized_bytes, saved.serialized_bytes_size, "hotforge"));
  saved.serialized_topology_deleter(saved.serialized_topology);
  const PJRT_Program program = program_of(kAddOne);
  check_round_trip(CALL(Compile, .topology = topology, .program = &program).executable);
  CALL(TopologyDescription_Destroy, .topology = topology);
}

static PJRT_Error* on_send(PJRT_Chunk* chunk, PJRT_CallbackError* make_error, size_t total, bool done, void* mailbox) {
  CHECK(make_error != NULL && total == 24 && done);
  for (int i = 0; i < 6; ++i) ((float*)mailbox)[i] = ((const float*)chunk->data)[i] + 1;
  chunk->deleter(chunk->data, chunk->deleter_arg);
  return NULL;
}

static void on_receive(PJRT_CopyToDeviceStream* stream, void* mailbox) {
  CHECK(CALL(CopyToDeviceStream_TotalBytes, .stream = stream).total_bytes == 24);
  CHECK(12 % CALL(CopyToDeviceStream_GranuleSize, .stream = stream).granule_size_in_bytes == 0);
  int released = 0;
  for (int64_t sent = 0; sent < 24; sent += 12) {
    CHECK(CALL(CopyToDeviceStream_CurrentBytes, .stream = stream).current_bytes == sent);
    finish(CALL(CopyToDeviceStream_AddChunk, .stream = stream,
                .chunk = &(PJRT_Chunk){(char*)mailbox + sent, 12, count_release, &released})
               .transfer_complete);
  }
  FAILS(INVALID_ARGUMENT, "does not fit", CopyToDeviceStream_AddChunk, .stream = stream,
        .chunk = &(PJRT_Chunk){mailbox, 4, count_release, &released});
  CHECK(released == 3);
  CALL(CopyToDeviceStream_Destroy, .stream = stream);
}

static void check_host_transfers(void) {
  PJRT_LoadedExecutable* loaded = compile(
      "func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n %t = stablehlo.after_all : !stablehlo.token\n"
      " %s = \"stablehlo.send\"(%x, %t) {channel_handle = #stablehlo.channel_handle<handle = 3, type = 2>, "
      "is_host_transfer = true}"
      " : (tensor<2x3xf32>, !stablehlo.token) -> !stablehlo.token\n"
      " %r:2 = \"stablehlo.recv\"(%s) {channel_handle = #stablehlo.channel_handle<handle = 4, type = 3>, "
      "is_host_transfer = true}"
      " : (!stablehlo.token) -> (tensor<2x3xf32>, !stablehlo.token)\n return %r#0 : tensor<2x3xf32>\n}");
  float mailbox[6];
  PJRT_ExecuteOptions options = {
      .struct_size = sizeof(options),
      .num_send_ops = 1,
      .num_recv_ops = 1,
      .context = CALL(ExecuteContext_Create).context,
      .send_callbacks = &(PJRT_SendCallbackInfo*){&(PJRT_SendCallbackInfo){3, mailbox, on_send}},
      .recv_callbacks = &(PJRT_RecvCallbackInfo*){&(PJRT_RecvCallbackInfo){4, mailbox, on_receive}}};
  PJRT_Buffer* input = upload(kValues);
  CHECK(holds(execute(loaded, input, &options), kPlusOne) && holds(input, kValues));
  CALL(ExecuteContext_Destroy, .context = options.context);
  CALL(LoadedExecutable_Destroy, .executable = loaded);
}

static void check_misuse(void) {
  PJRT_Program program = program_of("func.func @main() {\n  oops");
  FAILS(INVALID_ARGUMENT, ":2:7: expected", Client_Compile, .client = client, .program = &program);
  program.format = "hlo!";
  FAILS(INVALID_ARGUMENT, "hlo!", Client_Compile, .client = client, .program = &program);
  FAILS(INVALID_ARGUMENT, "null", Client_Compile, .client = client);
  FAILS(INVALID_ARGUMENT, "null", Buffer_Dimensions, .buffer = NULL);
  /* Every function that can fail refuses null or short arguments, and survives zeroed ones. */
  for (size_t slot = SLOT(Error_GetCode); slot < kFunctions; ++slot) {
    PJRT_Error* (*function)(void*) = NULL;
    memcpy((void*)&function, (const char*)&api->PJRT_Error_Destroy + slot * sizeof(void*), sizeof(function));
    size_t words[32] = {8};
    CHECK(is_error(function(NULL), PJRT_Error_Code_INVALID_ARGUMENT, "null") &&
          is_error(function(words), PJRT_Error_Code_INVALID_ARGUMENT, "8 bytes"));
    words[0] = sizeof(words);
    PJRT_Error* error = function(words);
    CHECK(error == NULL ||
          is_error(error,
                   slot == SLOT(Client_BufferFromHostBuffer) || slot == SLOT(Client_CreateViewOfDeviceBuffer)
                       ? PJRT_Error_Code_UNIMPLEMENTED
                       : PJRT_Error_Code_INVALID_ARGUMENT,
                   ""));
  }
}

int main(int count, char** arguments) {
  void* library = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
  CHECK(library != NULL);
  api = ((const PJRT_Api* (*)(void))dlsym(library, "GetPjrtApi"))();
  CHECK(api->pjrt_api_version.major_version == 0 && api->pjrt_api_version.minor_version >= 54);
  CHECK(api->struct_size >= offsetof(PJRT_Api, PJRT_Error_Destroy) + kSlotsThatRustCopies * sizeof(void*));
  CHECK(SLOT(ExecuteContext_Destroy) == kFunctions - 1);
  check_client();
  check_buffers();
  check_borrowed_memory();
  check_executables();
  check_topologies();
  check_host_transfers();
  check_misuse();
  CALL(Client_Destroy, .client = client);
  for (int slot = 0; slot < kFunctions; ++slot) {
    if (!called[slot]) return printf("function %d was never called\n", slot), 1;
  }
  return 0;
}
