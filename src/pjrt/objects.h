#pragma once

#include <array>
#include <functional>
#include <mutex>

#include "devices/cluster.h"
#include "pjrt/event.h"
#include "runtime/executable.h"

// What stands behind PJRT's opaque handles.

struct PJRT_DeviceDescription {
  int id;
  int process;
  std::string kind;
  std::string text;
  std::string debug_text;
};

struct PJRT_TopologyDescription {
  /// Given the process of each device.
  PJRT_TopologyDescription(const std::vector<int>& processes, std::string_view platform_name,
                           hotforge::DeviceKind device);

  std::string platform;
  std::deque<PJRT_DeviceDescription> storage;
  std::vector<PJRT_DeviceDescription*> descriptions;
  bool owned_by_client = false;
};

/// All kinds are ordinary host memory.
struct PJRT_Memory {
  int id = 0;
  std::string kind;
  PJRT_Device* device = nullptr;
};

struct PJRT_Device {
  PJRT_Client* client = nullptr;
  PJRT_DeviceDescription* description = nullptr;
  int local_id = -1;  ///< Stays -1 for a device of another process.
  std::array<PJRT_Memory, 3> storage;
  std::array<PJRT_Memory*, 3> memories{};
};

struct PJRT_Client {
  PJRT_Client(int64_t local_devices, hotforge::devices::Connection connection, std::string_view platform);

  hotforge::runtime::Options options;
  bool offers_optimized_program = true;
  bool queues_calls = true;
  hotforge::devices::Cluster cluster;
  PJRT_TopologyDescription topology;
  std::deque<PJRT_Device> storage;
  std::vector<PJRT_Device*> devices;
  /// Of this process.
  std::vector<PJRT_Device*> addressable;
  std::vector<PJRT_Memory*> memories;
};

namespace hotforge::pjrt {

/// The bytes of a buffer: our own, or borrowed until `release` is called, or still to be computed.
struct Block {
  explicit Block(Allocation memory) : own(std::move(memory)), data(own.data()) {}
  Block(void* borrowed, std::function<void()> on_release) : data(borrowed), release(std::move(on_release)) {}
  explicit Block(std::shared_ptr<PJRT_Event::Signal> signal) : computed(std::move(signal)) {}
  ~Block() {
    if (release) release();
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  /// For bytes on a GPU, a copy that is made at the first call and then kept.
  void* on_host();
  /// The same, for a block that may not be ready. After Ctrl-C it gives an address that these bytes will have.
  void* await_address(int64_t bytes);
  /// Whether `own` and `data` may be read.
  bool is_ready() const { return !computed || (computed->has_fired() && !computed->error()); }
  /// Comes before `computed` fires.
  void fill(Allocation memory, int64_t bytes);

  Allocation own;
  void* data = nullptr;  ///< On a GPU if `own` is.
  std::function<void()> release;
  const std::shared_ptr<PJRT_Event::Signal> computed;
  std::atomic<bool> has_been_argument{false};

 private:
  std::mutex mutex_;
  Allocation host_copy_;
};

/// A program as PJRT describes it, with its executable.
struct Compiled;

}  // namespace hotforge::pjrt

struct PJRT_Buffer {
  PJRT_Buffer(hotforge::ir::Type buffer_type, PJRT_Memory* home, std::shared_ptr<hotforge::pjrt::Block> bytes)
      : type(std::move(buffer_type)), memory(home), block(std::move(bytes)) {}

  /// Throws if there is no block. It may not be ready.
  std::shared_ptr<hotforge::pjrt::Block> hold();

  const hotforge::ir::Type type;
  PJRT_Memory* const memory;
  std::mutex mutex;
  std::shared_ptr<hotforge::pjrt::Block> block;  ///< Null once deleted.
  std::shared_ptr<hotforge::pjrt::Block> external_hold;
  int64_t external_references = 0;
};

struct PJRT_Executable {
  std::shared_ptr<const hotforge::pjrt::Compiled> compiled;
};

struct PJRT_LoadedExecutable {
  std::shared_ptr<const hotforge::pjrt::Compiled> compiled;
  PJRT_Client* client;
  /// The id and the process of each of the program's devices.
  hotforge::Dims assignment;
  std::vector<int> processes;
  /// Those in this process, and for each of them the memories of the outputs.
  std::vector<PJRT_Device*> addressable;
  std::vector<std::vector<PJRT_Memory*>> output_memories;
  std::atomic<bool> deleted{false};
};

struct PJRT_ExecuteContext {};

struct PJRT_Layouts_MemoryLayout {
  int64_t rank;
};

struct PJRT_SerializedExecutable {
  std::string bytes;
};
struct PJRT_SerializedCompileOptions {
  std::string bytes;
};
struct PJRT_SerializedTopology {
  std::string bytes;
};
struct PJRT_DeviceAssignmentSerialized {
  std::string bytes;
};
struct PJRT_Layouts_SerializedLayout {
  std::string bytes;
};

/// Each PJRT function is an overload of `call`. It throws on an error, and the table turns that into a PJRT_Error.
namespace hotforge::pjrt {

#define FUNCTION(name, ...) void call(PJRT_##name##_Args& args);
#define PROCEDURE FUNCTION
#define ABSENT(name)
#include "pjrt/functions.inc"
#include "pjrt/layout_functions.inc"
#include "pjrt/sharding_functions.inc"
#undef FUNCTION
#undef PROCEDURE
#undef ABSENT

const PJRT_Api* api();

/// While it is set, this thread gets the optimised program even from a client that was made not to offer it.
void want_program_text(bool wanted);

/// Whether the caller's version of a structure reaches as far as `field`.
template <class Struct, class Field>
bool has_field(const Struct& args, const Field& field) {
  return args.struct_size >=
         static_cast<size_t>(reinterpret_cast<const char*>(&field + 1) - reinterpret_cast<const char*>(&args));
}

template <class T>
T& use(T* pointer) {
  if (pointer == nullptr) fail("a pointer that PJRT requires is null");
  return *pointer;
}

template <class T>
std::span<T> list_of(T* items, size_t count) {
  if (count > 0) use(items);
  return {items, count};
}

inline std::string_view text_of(const char* data, size_t size) { return {list_of(data, size).data(), size}; }

inline void give_text(std::string_view text, const char*& data, size_t& size) {
  data = text.data();
  size = text.size();
}

/// Hands over bytes with the function that frees them.
template <class Args, class Owner>
void give_bytes(std::string bytes, Args& args, Owner*& owner, void (*&deleter)(Owner*)) {
  owner = new Owner{std::move(bytes)};
  deleter = [](Owner* finished) { delete finished; };
  give_text(owner->bytes, args.serialized_bytes, args.serialized_bytes_size);
}

inline PJRT_NamedValue named_value(std::string_view name, PJRT_NamedValue_Type type, size_t count = 1) {
  return {.struct_size = sizeof(PJRT_NamedValue),
          .name = name.data(),
          .name_size = name.size(),
          .type = type,
          .value_size = count};
}

/// One event, shared by everything that is already done.
PJRT_Event* ready_event();

/// The ids of `count` devices, of this process if it has that many.
Dims default_assignment(const PJRT_Client& client, int64_t count);

/// For the caller's callbacks to make their errors with.
PJRT_CallbackError* callback_error();
/// Takes over what such a callback returned, and throws it unless it is null.
void check_callback(PJRT_Error* returned);

PJRT_Buffer_Type buffer_type(ir::DType dtype);

}  // namespace hotforge::pjrt
