#include <cstring>

#include "drivers/driver.h"
#include "exec/frame.h"
#include "ir/normalise.h"
#include "ir/view.h"
#include "pjrt/objects.h"
#include "pjrt/views.h"
#include "support/interruption.h"

constexpr const char* kDeleted = "Buffer has been deleted or donated.";

std::shared_ptr<hotforge::pjrt::Block> PJRT_Buffer::hold() {
  const std::lock_guard lock(mutex);
  hotforge::require(block != nullptr, "{}", kDeleted);
  return block;
}

void* hotforge::pjrt::Block::on_host() {
  if (own.device() == nullptr) return data;
  const std::lock_guard lock(mutex_);
  if (host_copy_.data() == nullptr) host_copy_ = download(*own.device(), data, own.capacity());
  return host_copy_.data();
}

void* hotforge::pjrt::Block::await_address(int64_t bytes) {
  if (!computed) return on_host();
  try {
    computed->wait_or_interrupt();
  } catch (const Interrupted&) {
    // An error from here would hide Python's KeyboardInterrupt, which comes when JAX goes on to wait for the event.
    const std::lock_guard lock(mutex_);
    if (data == nullptr) data = (own = Allocation(bytes)).data();
    return data;
  }
  computed->throw_if_failed();
  return on_host();
}

void hotforge::pjrt::Block::fill(Allocation memory, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  data == nullptr ? void(data = (own = std::move(memory)).data()) : exec::copy_bytes(data, memory.data(), bytes, 1);
}

namespace hotforge::pjrt {
namespace {

using ir::DType;

constexpr std::array<PJRT_Buffer_Type, ir::kDTypeCount> kBufferTypes = {PJRT_Buffer_Type_PRED,
                                                                        PJRT_Buffer_Type_S2,
                                                                        PJRT_Buffer_Type_S4,
                                                                        PJRT_Buffer_Type_S8,
                                                                        PJRT_Buffer_Type_S16,
                                                                        PJRT_Buffer_Type_S32,
                                                                        PJRT_Buffer_Type_S64,
                                                                        PJRT_Buffer_Type_U2,
                                                                        PJRT_Buffer_Type_U4,
                                                                        PJRT_Buffer_Type_U8,
                                                                        PJRT_Buffer_Type_U16,
                                                                        PJRT_Buffer_Type_U32,
                                                                        PJRT_Buffer_Type_U64,
                                                                        PJRT_Buffer_Type_F4E2M1FN,
                                                                        PJRT_Buffer_Type_F8E3M4,
                                                                        PJRT_Buffer_Type_F8E4M3,
                                                                        PJRT_Buffer_Type_F8E4M3B11FNUZ,
                                                                        PJRT_Buffer_Type_F8E4M3FN,
                                                                        PJRT_Buffer_Type_F8E4M3FNUZ,
                                                                        PJRT_Buffer_Type_F8E5M2,
                                                                        PJRT_Buffer_Type_F8E5M2FNUZ,
                                                                        PJRT_Buffer_Type_F8E8M0FNU,
                                                                        PJRT_Buffer_Type_F8E5M3FNU,
                                                                        PJRT_Buffer_Type_F16,
                                                                        PJRT_Buffer_Type_BF16,
                                                                        PJRT_Buffer_Type_F32,
                                                                        PJRT_Buffer_Type_F64,
                                                                        PJRT_Buffer_Type_C64,
                                                                        PJRT_Buffer_Type_C128};

ir::Type type_of(PJRT_Buffer_Type element, const int64_t* dims, size_t rank) {
  if (element == PJRT_Buffer_Type_TOKEN) return {DType::Bool, {0}};
  const int64_t dtype = index_of(kBufferTypes, element);
  if (dtype < 0) unsupported("element type {} is not supported", static_cast<int>(element));
  require(rank <= ir::kMaxRank, "rank {} is past the limit of {}", rank, ir::kMaxRank);
  ir::Type type{static_cast<DType>(dtype), {}};
  append(type.dims, list_of(dims, rank));
  ir::check_limits(type);
  return type;
}

Dims dense_strides(const ir::Type& type) {
  Dims strides = row_major_strides(type.dims);
  for (int64_t& stride : strides) stride *= ir::byte_size(type.dtype);
  return strides;
}

Dims given_strides(const ir::Type& type, const int64_t* strides, size_t count) {
  require(static_cast<int64_t>(count) == type.rank(), "{} strides do not fit {}", count, type);
  Dims list;
  append(list, list_of(strides, count));
  return list;
}

/// In bytes.
Dims strides_of(const ir::Type& type, const PJRT_Buffer_MemoryLayout* layout) {
  if (layout == nullptr || type.elements() == 0) return dense_strides(type);
  if (layout->type == PJRT_Buffer_MemoryLayout_Type_Strides)
    return given_strides(type, layout->strides.byte_strides, layout->strides.num_byte_strides);
  if (layout->tiled.num_tiles > 0) unsupported("tiled layouts are not supported");
  Dims order = given_strides(type, layout->tiled.minor_to_major, layout->tiled.minor_to_major_size);
  require(other_axes(type.rank(), order).empty(), "the layout {} is not a permutation", order);
  std::ranges::reverse(order);
  return pick(dense_strides({type.dtype, pick(type.dims, order)}), inverse_permutation(order));
}

bool is_dense(const ir::Type& type, const Dims& strides) {
  const ir::Axes runs = ir::Axes{type.dims, strides}.merged();
  return type.elements() == 0 || runs.sizes.empty() || runs.strides == Dims{ir::byte_size(type.dtype)};
}

void require_dense(const ir::Type& type, const PJRT_Buffer_MemoryLayout* layout) {
  if (!is_dense(type, strides_of(type, layout))) unsupported("buffers are always row-major");
}

template <int64_t kBytes>
void copy_elements(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride, int64_t count) {
  if (to_stride == kBytes && from_stride == kBytes) return void(std::memcpy(to, from, count * kBytes));
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, kBytes);
}

void copy_strided(const ir::Type& type, void* to, const Dims& to_strides, const void* from, const Dims& from_strides,
                  int64_t axis = 0) {
  static constexpr std::array kCopiers = {copy_elements<1>, copy_elements<2>, copy_elements<4>, copy_elements<8>,
                                          copy_elements<16>};
  auto* target = static_cast<std::byte*>(to);
  const auto* source = static_cast<const std::byte*>(from);
  if (axis + 1 == type.rank())
    return kCopiers[std::countr_zero<uint64_t>(ir::byte_size(type.dtype))](target, to_strides[axis], source,
                                                                           from_strides[axis], type.dims[axis]);
  for (int64_t i = 0; i < type.dims[axis]; ++i)
    copy_strided(type, target + i * to_strides[axis], to_strides, source + i * from_strides[axis], from_strides,
                 axis + 1);
}

void copy_array(const ir::Type& type, void* to, const Dims& to_strides, const void* from, const Dims& from_strides,
                const PJRT_Memory& memory) {
  if (is_dense(type, to_strides) && is_dense(type, from_strides))
    return exec::copy_bytes(to, from, type.bytes(), memory.device->client->options.threads);
  copy_strided(type, to, to_strides, from, from_strides);
}

PJRT_Memory* destination(PJRT_Client* client, PJRT_Device* device, PJRT_Memory* memory) {
  if (memory == nullptr) memory = (device != nullptr ? device : use(client).addressable[0])->memories[0];
  require(memory->device->local_id >= 0, "{} belongs to another process", memory->device->description->text);
  return memory;
}

PJRT_Buffer* new_buffer(const ir::Type& type, PJRT_Memory* memory) {
  return new PJRT_Buffer(type, memory, std::make_shared<Block>(Allocation(type.bytes())));
}

DeviceMemory* gpu_of(const PJRT_Memory& memory) {
  return runtime::device_memory(memory.device->client->options.device);
}

std::shared_ptr<Block> uploaded(DeviceMemory& gpu, const void* data, const ir::Type& type) {
  return std::make_shared<Block>(upload(gpu, data, type.bytes()));
}

/// For a block that is not ready. Once it is, runs `use` and fires `done`, with the error of either.
void when_computed(const std::shared_ptr<Block>& block, std::shared_ptr<PJRT_Event::Signal> done,
                   std::function<void(Block&)> use) {
  block->computed->when_fired([block, done = std::move(done), use = std::move(use)] {
    try {
      block->computed->throw_if_failed();
      use(*block);
    } catch (...) {
      return done->fire(describe_exception());
    }
    done->fire();
  });
}

/// Runs `use` now, or when the buffer has been computed.
template <class Use>
PJRT_Event* read_when_ready(PJRT_Buffer& buffer, const Use& use) {
  const std::shared_ptr<Block> block = buffer.hold();
  if (block->is_ready()) return use(*block), ready_event();
  const auto done = std::make_shared<PJRT_Event::Signal>();
  when_computed(block, done, use);
  return new PJRT_Event{done, {}};
}

PJRT_Buffer* duplicate(PJRT_Buffer& source, PJRT_Memory& memory) {
  const std::shared_ptr<Block> block = source.hold();
  if (!block->is_ready()) {
    auto later = std::make_shared<Block>(std::make_shared<PJRT_Event::Signal>());
    when_computed(block, later->computed,
                  [later, bytes = source.type.bytes(), threads = memory.device->client->options.threads](Block& from) {
                    Allocation copy(bytes);
                    exec::copy_bytes(copy.data(), from.data, bytes, threads);
                    later->fill(std::move(copy), bytes);
                  });
    return new PJRT_Buffer(source.type, &memory, std::move(later));
  }
  // Nothing writes to a block that is shared, and nobody sees an address on a GPU.
  if (block->own.device() != nullptr && block->own.device() == gpu_of(memory))
    return new PJRT_Buffer(source.type, &memory, block);
  std::unique_ptr<PJRT_Buffer> copy(new_buffer(source.type, &memory));
  exec::copy_bytes(copy->block->data, block->on_host(), source.type.bytes(), memory.device->client->options.threads);
  return copy.release();
}

thread_local bool copies_forbidden = false;

}  // namespace

void forbid_copies_of_views(bool forbidden) { copies_forbidden = forbidden; }

PJRT_Buffer_Type buffer_type(DType dtype) { return kBufferTypes[static_cast<int>(dtype)]; }

void call(PJRT_Client_BufferFromHostBuffer_Args& args) {
  const ir::Type type = type_of(args.type, args.dims, args.num_dims);
  PJRT_Memory* memory = destination(&use(args.client), args.device, args.memory);
  require_dense(type, args.device_layout);
  require(args.data != nullptr || type.elements() == 0, "the host buffer is null");
  const Dims strides = args.num_byte_strides == 0 || type.elements() == 0
                           ? dense_strides(type)
                           : given_strides(type, args.byte_strides, args.num_byte_strides);
  const bool narrow = ir::info(type.dtype).bits < 8;
  DeviceMemory* gpu = gpu_of(*memory);
  if (gpu != nullptr && !narrow && is_dense(type, strides)) {
    args.buffer = new PJRT_Buffer(type, memory, uploaded(*gpu, args.data, type));
    args.done_with_host_buffer = ready_event();
    return;
  }
  // Vector loads from unaligned memory would cost more on every use than one copy does.
  if (args.host_buffer_semantics >= PJRT_HostBufferSemantics_kImmutableZeroCopy &&
      reinterpret_cast<uintptr_t>(args.data) % kAlignment == 0 && type.elements() > 0 && !narrow &&
      is_dense(type, strides)) {
    auto released = std::make_shared<PJRT_Event::Signal>();
    args.buffer = new PJRT_Buffer(
        type, memory, std::make_shared<Block>(const_cast<void*>(args.data), [released] { released->fire(); }));
    args.done_with_host_buffer = new PJRT_Event{released, {}};
    return;
  }
  std::unique_ptr<PJRT_Buffer> buffer(new_buffer(type, memory));
  copy_array(type, buffer->block->data, dense_strides(type), args.data, strides, *memory);
  if (narrow)
    ir::normalise(type.dtype, {static_cast<uint8_t*>(buffer->block->data), static_cast<size_t>(type.bytes())});
  if (gpu != nullptr) buffer->block = uploaded(*gpu, buffer->block->data, type);
  args.buffer = buffer.release();
  args.done_with_host_buffer = ready_event();
}

void call(PJRT_Client_CreateViewOfDeviceBuffer_Args& args) {
  const ir::Type type = type_of(args.element_type, args.dims, args.num_dims);
  require(args.device_buffer_ptr != nullptr || type.elements() == 0, "the device buffer is null");
  require(reinterpret_cast<uintptr_t>(args.device_buffer_ptr) % ir::byte_size(ir::real_type(type.dtype)) == 0,
          "a view of {} is not aligned to its elements", type);
  PJRT_Memory* memory =
      destination(&use(args.client), args.device, has_field(args, args.memory) ? args.memory : nullptr);
  const auto release = [callback = args.on_delete_callback, data = args.device_buffer_ptr,
                        user = args.on_delete_callback_arg] {
    if (callback != nullptr) callback(data, user);
  };
  const Dims strides = strides_of(type, args.layout);
  const auto bytes_at = [&](void* data) { return std::span(static_cast<uint8_t*>(data), type.bytes()); };
  if (const bool dense = is_dense(type, strides);
      !dense || !ir::is_normal(type.dtype, bytes_at(args.device_buffer_ptr))) {
    require(!copies_forbidden, "{} cannot be shared without a copy: {}", type,
            dense ? "some of its bytes have more bits set than the type has" : "it is not row-major");
    args.buffer = new_buffer(type, memory);
    copy_strided(type, args.buffer->block->data, dense_strides(type), args.device_buffer_ptr, strides);
    ir::normalise(type.dtype, bytes_at(args.buffer->block->data));
    return release();
  }
  args.buffer = new PJRT_Buffer(type, memory, std::make_shared<Block>(args.device_buffer_ptr, release));
}

void call(PJRT_Client_CreateUninitializedBuffer_Args& args) {
  const ir::Type type = type_of(args.shape_element_type, args.shape_dims, args.shape_num_dims);
  require_dense(type, args.shape_layout);
  args.buffer = new_buffer(type, destination(&use(args.client), args.device, args.memory));
  if (ir::info(type.dtype).bits < 8) std::memset(args.buffer->block->data, 0, type.bytes());
}

void call(PJRT_Buffer_ToHostBuffer_Args& args) {
  const ir::Type& type = use(args.src).type;
  const Dims strides = strides_of(type, args.host_layout);
  int64_t needed = type.elements() == 0 ? 0 : ir::byte_size(type.dtype);
  for (int64_t axis = 0; axis < type.rank() && needed > 0; ++axis) {
    require(strides[axis] >= 0 && strides[axis] <= ir::kMaxElements / type.dims[axis] * 16,
            "the host strides {} are out of range", strides);
    needed += (type.dims[axis] - 1) * strides[axis];
  }
  if (args.dst == nullptr) {
    args.dst_size = needed;
    args.event = needed == 0 ? ready_event() : nullptr;
    return;
  }
  require(args.dst_size >= static_cast<size_t>(needed), "{} needs {} bytes, and the destination has {}", type, needed,
          args.dst_size);
  args.event = read_when_ready(*args.src, [type, strides, to = args.dst, memory = args.src->memory](Block& block) {
    if (DeviceMemory* gpu = block.own.device(); gpu != nullptr && is_dense(type, strides)) {
      gpu->download(to, block.data, type.bytes());
    } else {
      copy_array(type, to, strides, block.on_host(), dense_strides(type), *memory);
    }
  });
}

void call(PJRT_Buffer_CopyRawToHost_Args& args) {
  const int64_t size = use(args.buffer).type.bytes();
  require(args.offset >= 0 && args.transfer_size >= 0 && args.offset <= size - args.transfer_size,
          "{} bytes at {} are outside a buffer of {}", args.transfer_size, args.offset, size);
  const std::span to = list_of(static_cast<std::byte*>(args.dst), args.transfer_size);
  args.event = read_when_ready(*args.buffer, [to, offset = args.offset](Block& block) {
    exec::copy_bytes(to.data(), static_cast<std::byte*>(block.on_host()) + offset, length(to), 1);
  });
}

void call(PJRT_Buffer_CopyToDevice_Args& args) {
  args.dst_buffer = duplicate(use(args.buffer), *destination(nullptr, &use(args.dst_device), nullptr));
}
void call(PJRT_Buffer_CopyToMemory_Args& args) {
  args.dst_buffer = duplicate(use(args.buffer), *destination(nullptr, nullptr, &use(args.dst_memory)));
}
void call(PJRT_Buffer_Destroy_Args& args) { delete args.buffer; }
void call(PJRT_Buffer_ElementType_Args& args) { args.type = buffer_type(use(args.buffer).type.dtype); }
void call(PJRT_Buffer_OnDeviceSizeInBytes_Args& args) { args.on_device_size_in_bytes = use(args.buffer).type.bytes(); }
void call(PJRT_Buffer_Device_Args& args) { args.device = use(args.buffer).memory->device; }
void call(PJRT_Buffer_Memory_Args& args) { args.memory = use(args.buffer).memory; }
void call(PJRT_Buffer_IsOnCpu_Args& args) { args.is_on_cpu = gpu_of(*use(args.buffer).memory) == nullptr; }
void call(PJRT_Buffer_UnsafePointer_Args& args) {
  args.buffer_pointer = reinterpret_cast<uintptr_t>(use(args.buffer).hold()->await_address(args.buffer->type.bytes()));
}

void call(PJRT_Buffer_Dimensions_Args& args) {
  args.dims = use(args.buffer).type.dims.data();
  args.num_dims = args.buffer->type.rank();
}

void call(PJRT_Buffer_UnpaddedDimensions_Args& args) {
  args.unpadded_dims = use(args.buffer).type.dims.data();
  args.num_dims = args.buffer->type.rank();
}

void call(PJRT_Buffer_DynamicDimensionIndices_Args& args) {
  use(args.buffer);
  args.dynamic_dim_indices = nullptr;
  args.num_dynamic_dims = 0;
}

void call(PJRT_Buffer_GetMemoryLayout_Args& args) {
  static constexpr auto kDescending = [] {
    std::array<int64_t, ir::kMaxRank> axes{};
    for (int64_t i = 0; i < ir::kMaxRank; ++i) axes[i] = ir::kMaxRank - 1 - i;
    return axes;
  }();
  const auto rank = static_cast<size_t>(use(args.buffer).type.rank());
  args.layout = {.struct_size = sizeof(args.layout),
                 .tiled = {.struct_size = sizeof(args.layout.tiled),
                           .minor_to_major = kDescending.data() + ir::kMaxRank - rank,
                           .minor_to_major_size = rank},
                 .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
}

void call(PJRT_Buffer_Delete_Args& args) {
  std::shared_ptr<Block> released;
  const std::lock_guard lock(use(args.buffer).mutex);
  released.swap(args.buffer->block);
}

void call(PJRT_Buffer_IsDeleted_Args& args) {
  const std::lock_guard lock(use(args.buffer).mutex);
  args.is_deleted = args.buffer->block == nullptr;
}

void call(PJRT_Buffer_ReadyEvent_Args& args) {
  std::unique_lock lock(use(args.buffer).mutex);
  args.event = args.buffer->block ? ready_event()
                                  : new PJRT_Event{nullptr, PJRT_Error{PJRT_Error_Code_INVALID_ARGUMENT, kDeleted}};
  if (args.buffer->block && !args.buffer->block->is_ready())
    return void(args.event = new PJRT_Event{args.buffer->block->computed, {}});
  if (!args.buffer->block || args.buffer->block->own.device() == nullptr) return;
  auto& driver = static_cast<drivers::Driver&>(*args.buffer->block->own.device());
  lock.unlock();
  const auto signal = std::make_shared<PJRT_Event::Signal>();
  const auto done = [signal](const Error* error) {
    error != nullptr ? signal->fire(PJRT_Error{static_cast<PJRT_Error_Code>(error->kind()), error->what()})
                     : signal->fire();
  };
  if (!driver.finishes_now(done)) args.event = new PJRT_Event{signal, {}};
}

void call(PJRT_Buffer_IncreaseExternalReferenceCount_Args& args) {
  std::shared_ptr<Block> block = use(args.buffer).hold();
  const std::lock_guard lock(args.buffer->mutex);
  args.buffer->external_hold = std::move(block);
  ++args.buffer->external_references;
}

void call(PJRT_Buffer_DecreaseExternalReferenceCount_Args& args) {
  std::shared_ptr<Block> released;
  const std::lock_guard lock(use(args.buffer).mutex);
  require(args.buffer->external_references > 0,
          "Attempting to decrease reference on a buffer with zero reference count.");
  if (--args.buffer->external_references == 0) released.swap(args.buffer->external_hold);
}

void call(PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args& args) {
  args.device_memory_ptr = use(args.buffer).hold()->await_address(args.buffer->type.bytes());
}

void call(PJRT_Layouts_MemoryLayout_Destroy_Args& args) { delete args.layout; }
void call(PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args& args) {
  args.layout = new PJRT_Layouts_MemoryLayout{use(args.buffer).type.rank()};
}
void call(PJRT_Layouts_PJRT_Client_GetDefaultLayout_Args& args) {
  args.layout = new PJRT_Layouts_MemoryLayout{static_cast<int64_t>(list_of(args.dims, args.num_dims).size())};
}
void call(PJRT_Layouts_PJRT_Topology_GetDefaultLayout_Args& args) {
  args.layout = new PJRT_Layouts_MemoryLayout{static_cast<int64_t>(list_of(args.dims, args.num_dims).size())};
}

void call(PJRT_Layouts_MemoryLayout_Serialize_Args& args) {
  const Dims axes = sequence(0, use(args.layout).rank);
  give_bytes(fmt::format("{{{}}}", fmt::join(axes.rbegin(), axes.rend(), ",")), args, args.serialized_layout,
             args.serialized_layout_deleter);
}

}  // namespace hotforge::pjrt
