#pragma once

/* The part of OpenXLA's PJRT C interface that hotforge uses, under the same names. This header is C. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PJRT_API_MAJOR 0
#define PJRT_API_MINOR 93

#define PJRT_OPAQUE(name) typedef struct PJRT_##name PJRT_##name;
#define PJRT_STRUCT(name, ...)            \
  typedef struct PJRT_##name {            \
    size_t struct_size;                   \
    PJRT_Extension_Base* extension_start; \
    __VA_ARGS__                           \
  } PJRT_##name;

// clang-format off
PJRT_OPAQUE(Buffer) PJRT_OPAQUE(Client) PJRT_OPAQUE(CopyToDeviceStream) PJRT_OPAQUE(Device) PJRT_OPAQUE(Device_Attributes)
PJRT_OPAQUE(DeviceAssignmentSerialized) PJRT_OPAQUE(DeviceDescription) PJRT_OPAQUE(Error) PJRT_OPAQUE(Event)
PJRT_OPAQUE(Executable) PJRT_OPAQUE(ExecuteContext) PJRT_OPAQUE(LoadedExecutable) PJRT_OPAQUE(Memory)
PJRT_OPAQUE(SerializedCompileOptions) PJRT_OPAQUE(SerializedExecutable) PJRT_OPAQUE(SerializedTopology)
PJRT_OPAQUE(TopologyDescription) PJRT_OPAQUE(Layouts_MemoryLayout) PJRT_OPAQUE(Layouts_SerializedLayout)

typedef enum { PJRT_Extension_Type_Layouts = 4, PJRT_Extension_Type_Shardings = 19 } PJRT_Extension_Type;
typedef struct PJRT_Extension_Base {
  size_t struct_size;
  PJRT_Extension_Type type;
  struct PJRT_Extension_Base* next;
} PJRT_Extension_Base;

typedef enum {
  PJRT_Error_Code_OK = 0, PJRT_Error_Code_CANCELLED = 1, PJRT_Error_Code_INVALID_ARGUMENT = 3, PJRT_Error_Code_RESOURCE_EXHAUSTED = 8,
  PJRT_Error_Code_FAILED_PRECONDITION = 9, PJRT_Error_Code_UNIMPLEMENTED = 12, PJRT_Error_Code_INTERNAL = 13,
  PJRT_Error_Code_UNAUTHENTICATED = 16
} PJRT_Error_Code;

typedef enum {
  PJRT_Buffer_Type_INVALID, PJRT_Buffer_Type_PRED, PJRT_Buffer_Type_S8, PJRT_Buffer_Type_S16, PJRT_Buffer_Type_S32,
  PJRT_Buffer_Type_S64, PJRT_Buffer_Type_U8, PJRT_Buffer_Type_U16, PJRT_Buffer_Type_U32, PJRT_Buffer_Type_U64,
  PJRT_Buffer_Type_F16, PJRT_Buffer_Type_F32, PJRT_Buffer_Type_F64, PJRT_Buffer_Type_BF16, PJRT_Buffer_Type_C64,
  PJRT_Buffer_Type_C128, PJRT_Buffer_Type_F8E5M2, PJRT_Buffer_Type_F8E4M3FN, PJRT_Buffer_Type_F8E4M3B11FNUZ,
  PJRT_Buffer_Type_F8E5M2FNUZ, PJRT_Buffer_Type_F8E4M3FNUZ, PJRT_Buffer_Type_S4, PJRT_Buffer_Type_U4,
  PJRT_Buffer_Type_TOKEN, PJRT_Buffer_Type_S2, PJRT_Buffer_Type_U2, PJRT_Buffer_Type_F8E4M3, PJRT_Buffer_Type_F8E3M4,
  PJRT_Buffer_Type_F8E8M0FNU, PJRT_Buffer_Type_F4E2M1FN, PJRT_Buffer_Type_S1, PJRT_Buffer_Type_U1,
  PJRT_Buffer_Type_F8E5M3FNU = 34
} PJRT_Buffer_Type;

typedef enum {
  PJRT_HostBufferSemantics_kImmutableOnlyDuringCall, PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
  PJRT_HostBufferSemantics_kImmutableZeroCopy, PJRT_HostBufferSemantics_kMutableZeroCopy
} PJRT_HostBufferSemantics;

typedef enum {
  PJRT_NamedValue_kString, PJRT_NamedValue_kInt64, PJRT_NamedValue_kInt64List, PJRT_NamedValue_kFloat, PJRT_NamedValue_kBool
} PJRT_NamedValue_Type;

typedef enum { PJRT_Buffer_MemoryLayout_Type_Tiled, PJRT_Buffer_MemoryLayout_Type_Strides } PJRT_Buffer_MemoryLayout_Type;

PJRT_STRUCT(Api_Version, int major_version; int minor_version;)
PJRT_STRUCT(Program, char* code; size_t code_size; const char* format; size_t format_size;)
PJRT_STRUCT(NamedValue, const char* name; size_t name_size; PJRT_NamedValue_Type type;
            union { const char* string_value; int64_t int64_value; const int64_t* int64_array_value; float float_value; bool bool_value; };
            size_t value_size;)
PJRT_STRUCT(Buffer_MemoryLayout_Tiled, const int64_t* minor_to_major; size_t minor_to_major_size; const int64_t* tile_dims;
            const size_t* tile_dim_sizes; size_t num_tiles;)
PJRT_STRUCT(Buffer_MemoryLayout_Strides, const int64_t* byte_strides; size_t num_byte_strides;)
PJRT_STRUCT(Buffer_MemoryLayout, union { PJRT_Buffer_MemoryLayout_Tiled tiled; PJRT_Buffer_MemoryLayout_Strides strides; };
            PJRT_Buffer_MemoryLayout_Type type;)

typedef struct PJRT_Chunk { void* data; size_t size; void (*deleter)(void* data, void* deleter_arg); void* deleter_arg; } PJRT_Chunk;
typedef PJRT_Error* (*PJRT_CallbackError)(PJRT_Error_Code code, const char* message, size_t message_size);
typedef void (*PJRT_Event_OnReadyCallback)(PJRT_Error* error, void* user_arg);
PJRT_STRUCT(KeyValueGetCallback_Args, const char* key; size_t key_size; int timeout_in_ms; PJRT_CallbackError* callback_error;
            void* user_arg; char* value; size_t value_size; void (*value_deleter_callback)(char* value);)
PJRT_STRUCT(KeyValuePutCallback_Args, const char* key; size_t key_size; const char* value; size_t value_size;
            PJRT_CallbackError* callback_error; void* user_arg;)
typedef PJRT_Error* (*PJRT_KeyValueGetCallback)(PJRT_KeyValueGetCallback_Args* args);
typedef PJRT_Error* (*PJRT_KeyValuePutCallback)(PJRT_KeyValuePutCallback_Args* args);
typedef PJRT_Error* (*PJRT_SendCallback)(PJRT_Chunk* chunk, PJRT_CallbackError* make_error, size_t total_bytes, bool done, void* user_arg);
typedef void (*PJRT_RecvCallback)(PJRT_CopyToDeviceStream* stream, void* user_arg);
typedef struct PJRT_SendCallbackInfo { int64_t channel_id; void* user_arg; PJRT_SendCallback send_callback; } PJRT_SendCallbackInfo;
typedef struct PJRT_RecvCallbackInfo { int64_t channel_id; void* user_arg; PJRT_RecvCallback recv_callback; } PJRT_RecvCallbackInfo;

PJRT_STRUCT(ExecuteOptions, PJRT_SendCallbackInfo** send_callbacks; PJRT_RecvCallbackInfo** recv_callbacks; size_t num_send_ops;
            size_t num_recv_ops; int launch_id; const int64_t* non_donatable_input_indices; size_t num_non_donatable_input_indices;
            PJRT_ExecuteContext* context;)

#define FUNCTION(name, last, ...) PJRT_STRUCT(name##_Args, __VA_ARGS__)
#define PROCEDURE FUNCTION
#define ABSENT(name)
#include "functions.inc"
#include "layout_functions.inc"
#include "sharding_functions.inc"
#undef FUNCTION
#undef PROCEDURE
#undef ABSENT

#define FUNCTION(name, ...) PJRT_Error* (*PJRT_##name)(PJRT_##name##_Args* args);
#define PROCEDURE(name, ...) void (*PJRT_##name)(PJRT_##name##_Args* args);
#define ABSENT(name) PJRT_Error* (*PJRT_##name)(void* args);
typedef struct PJRT_Api {
  size_t struct_size;
  PJRT_Extension_Base* extension_start;
  PJRT_Api_Version pjrt_api_version;
#include "functions.inc"
} PJRT_Api;

typedef struct PJRT_Layouts_Extension {
  PJRT_Extension_Base base;
#include "layout_functions.inc"
} PJRT_Layouts_Extension;

typedef struct PJRT_Shardings_Extension {
  PJRT_Extension_Base base;
#include "sharding_functions.inc"
} PJRT_Shardings_Extension;
#undef FUNCTION
#undef PROCEDURE
#undef ABSENT
// clang-format on
