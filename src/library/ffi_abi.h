#pragma once

#include <cstddef>
#include <cstdint>

/// The memory layout of XLA's foreign function interface, version 0.6.
namespace hotforge::library::ffi {

struct Status;
struct Future;
struct Context;

/// How every structure starts.
struct Header {
  size_t size;
  void* extension = nullptr;
};

enum class Stage : int32_t { Instantiate, Prepare, Initialize, Execute };
enum class AttributeKind : int32_t { Array = 1, Dictionary, Scalar, String };
constexpr int32_t kBufferKind = 1;
constexpr int32_t kTokenType = 17;

struct Bytes {
  const char* data;
  size_t size;
};

struct Scalar {
  int32_t dtype;
  const void* value;
};

struct Array {
  int32_t dtype;
  size_t size;
  const void* data;
};

struct Buffer {
  Header header{sizeof(Buffer)};
  int32_t dtype;
  void* data;
  int64_t rank;
  const int64_t* dims;
};

struct Buffers {
  Header header{sizeof(Buffers)};
  int64_t size;
  const int32_t* kinds;
  Buffer* const* items;
};

struct Attributes {
  Header header{sizeof(Attributes)};
  int64_t size;
  const AttributeKind* kinds;
  const Bytes* const* names;
  const void* const* items;
};

struct Api;

struct CallFrame {
  /// Handlers expect the size to stop short of the future.
  Header header{sizeof(CallFrame) - sizeof(void*)};
  const Api* api;
  Context* context;
  Stage stage;
  Buffers arguments;
  Buffers results;
  Attributes attributes;
  Future* future = nullptr;
};

using Handler = Status*(CallFrame*);

struct Handlers {
  Handler* instantiate;
  Handler* prepare;
  Handler* initialize;
  Handler* execute;
};

struct TypeInfo {
  Header header;
  void (*deleter)(void*);
};

struct CreateStatus {
  Header header;
  const char* message;
  int32_t code;
};
struct ReadStatus {
  Header header;
  Status* status;
  const char* message;
  int32_t code;  ///< Older handlers have no room for it.
};
struct RegisterHandler {
  Header header;
  Bytes name;
  Bytes platform;
  Handlers handlers;
};
struct RegisterType {
  Header header;
  Bytes name;
  int64_t* id;
  const TypeInfo* info;
};
struct State {
  Header header;
  Context* context;
  Stage stage;
  int64_t* type;
  void* state;
};
struct Allocate {
  Header header;
  Context* context;
  size_t size;
  size_t alignment;
  void* data;
};
struct Free {
  Header header;
  Context* context;
  size_t size;
  void* data;
};
struct Schedule {
  Header header;
  Context* context;
  void (*task)(void*);
  void* data;
};
struct CountThreads {
  Header header;
  Context* context;
  int64_t* threads;
};
struct SetFuture {
  Header header;
  Future* future;
  Status* status;
};
template <class T>
struct GetNumber {
  Header header;
  Context* context;
  T value;
};

struct FindExtension {
  Header header;
  Context* context;
  int64_t type;
  const void* extension;
};
struct GetOptions {
  Header header;
  Context* context;
  const Attributes* options;
};
struct GetLogicalDevice {
  Header header;
  Context* context;
  int32_t replica;
  int32_t partition;
  int32_t replicas;
  int32_t partitions;
};

struct Api {
  Header header{sizeof(Api)};
  struct Version {
    Header header{sizeof(Version)};
    int major = 0;
    int minor = 6;
  } version;
  const void* internal = nullptr;
  Status* (*create_status)(CreateStatus*);
  void (*status_message)(ReadStatus*);
  void (*destroy_status)(ReadStatus*);
  Status* (*register_handler)(RegisterHandler*);
  Status* (*get_stream)(void*);
  Status* (*register_type)(RegisterType*);
  Status* (*get_user_data)(void*);
  Status* (*set_state)(State*);
  Status* (*get_state)(State*);
  Status* (*allocate)(Allocate*);
  Status* (*free)(Free*);
  Status* (*schedule)(Schedule*);
  Status* (*count_threads)(CountThreads*);
  Status* (*create_future)(SetFuture*);
  Status* (*set_future_available)(SetFuture*);
  Status* (*set_future_error)(SetFuture*);
  Status* (*get_run_id)(GetNumber<int64_t>*);
  Status* (*get_device_ordinal)(GetNumber<int32_t>*);
  Status* (*find_extension)(FindExtension*);
  Status* (*get_options)(GetOptions*);
  Status* (*get_logical_device)(GetLogicalDevice*);
};

}  // namespace hotforge::library::ffi
