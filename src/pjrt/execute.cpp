// Running an executable: donation, and transfers to and from the host.

#include <cstring>

#include "devices/launch.h"
#include "pjrt/compiled.h"
#include "runtime/interrupt.h"

/// The program waits for its chunks, which may come from any thread, until they are all there or the stream is gone.
struct PJRT_CopyToDeviceStream {
  struct Transfer {
    std::span<std::byte> destination;
    std::mutex mutex;
    size_t received = 0;
    PJRT_Event::Signal ended;
  };
  std::shared_ptr<Transfer> transfer;
};

namespace hotforge::pjrt {
namespace {

class Callbacks : public kernel::HostChannels {
 public:
  /// `device` is a position among those of the call.
  Callbacks(const PJRT_ExecuteOptions* options, int64_t device, kernel::Peers* peers,
            const kernel::Execution& execution)
      : options_(options), device_(device), peers_(peers), execution_(execution) {}

  kernel::Peers* peers() override { return peers_; }
  kernel::Execution execution() const override { return execution_; }

  void send(int64_t channel, std::span<const std::byte> data) override {
    const PJRT_SendCallbackInfo& info =
        find(&PJRT_ExecuteOptions::send_callbacks, &PJRT_ExecuteOptions::num_send_ops, channel);
    auto* copy = new Allocation(length(data));
    std::ranges::copy(data, copy->data());
    PJRT_Chunk chunk{copy->data(), data.size(), [](void*, void* owner) { delete static_cast<Allocation*>(owner); },
                     copy};
    check_callback(info.send_callback(&chunk, callback_error(), data.size(), true, info.user_arg));
  }

  void receive(int64_t channel, std::span<std::byte> data) override {
    const PJRT_RecvCallbackInfo& info =
        find(&PJRT_ExecuteOptions::recv_callbacks, &PJRT_ExecuteOptions::num_recv_ops, channel);
    const auto transfer = std::make_shared<PJRT_CopyToDeviceStream::Transfer>(data);
    info.recv_callback(new PJRT_CopyToDeviceStream{transfer}, info.user_arg);
    if (!data.empty()) transfer->ended.wait();
    require(transfer->received == data.size(), "the host sent {} of {} bytes on channel {}", transfer->received,
            data.size(), channel);
  }

 private:
  template <class Info>
  const Info& find(Info** PJRT_ExecuteOptions::* lists, size_t PJRT_ExecuteOptions::* count, int64_t channel) const {
    for (size_t i = 0; options_ != nullptr && i < options_->*count; ++i) {
      if (const Info& info = (&use((&use(options_->*lists))[device_]))[i]; info.channel_id == channel) return info;
    }
    fail("the caller gave no callback for channel {}", channel);
  }

  const PJRT_ExecuteOptions* options_;
  int64_t device_;
  kernel::Peers* peers_;
  kernel::Execution execution_;
};

/// One device's arguments, held for the duration of a call.
class Arguments {
 public:
  Arguments(const Compiled& compiled, std::span<PJRT_Buffer* const> buffers, std::span<const int64_t> kept)
      : buffers_(buffers) {
    require(buffers.size() == compiled.parameters.types.size(), "{} takes {} arguments, and was given {}",
            compiled.name, compiled.parameters.types.size(), buffers.size());
    for (int64_t i = 0; i < length(buffers); ++i) {
      PJRT_Buffer& buffer = use(buffers[i]);
      require(buffer.type == compiled.parameters.types[i], "argument {} of {} is {}, and should be {}", i,
              compiled.name, buffer.type, compiled.parameters.types[i]);
      const Block& block = *blocks_.emplace_back(buffer.hold());
      list.push_back({.data = block.data, .on_device = block.own.device() != nullptr});
      if (compiled.donated[i] && !contains(kept, i)) donated_.push_back(i);
    }
    for (const int64_t i : donated_) {
      require(blocks_[i].use_count() <= 2 || std::ranges::count(buffers, buffers[i]) == 1,
              "Attempt to donate argument {} of {} while also using or donating the same buffer as another argument", i,
              compiled.name);
    }
  }

  /// A step of its own, after all checks, so that a refused call deletes nothing.
  void take_donated() {
    for (const int64_t i : donated_) take_over(*buffers_[i], i);
  }

  SmallVector<runtime::Argument, 16> list;

 private:
  /// Memory that anyone else can see is left alone, and the plan works on a copy.
  void take_over(PJRT_Buffer& buffer, int64_t index) {
    const std::lock_guard lock(buffer.mutex);
    if (buffer.external_references > 0) return;
    buffer.block = nullptr;
    if (blocks_[index].use_count() == 1 && !blocks_[index]->release) list[index].donor = &blocks_[index]->own;
  }

  std::span<PJRT_Buffer* const> buffers_;
  SmallVector<std::shared_ptr<Block>, 16> blocks_;
  SmallVector<int64_t, 16> donated_;
};

/// One device's part of a call.
struct DeviceCall {
  DeviceCall(const PJRT_LoadedExecutable_Execute_Args& args, std::span<const int64_t> kept, size_t device)
      : arguments(*args.executable->compiled,
                  list_of(args.num_args > 0 ? (&use(args.argument_lists))[device] : nullptr, args.num_args), kept),
        results(args.executable->compiled->outputs.types.size()),
        outputs(list_of(results.empty() ? nullptr : (&use(args.output_lists))[device], results.size())) {}

  Arguments arguments;
  SmallVector<Allocation, 16> results;
  std::span<PJRT_Buffer*> outputs;
};

/// Returns whether the call was interrupted.
bool run_calls(const PJRT_LoadedExecutable& loaded, const PJRT_ExecuteOptions* options, std::span<DeviceCall> calls) {
  static std::atomic<int64_t> runs{0};
  const int64_t run_id = ++runs;
  const auto run = [&](int64_t device, kernel::Peers* peers) {
    const auto number = static_cast<int32_t>(peers != nullptr ? peers->device() : 0);
    const auto partitions = static_cast<int32_t>(loaded.compiled->devices.partitions);
    Callbacks callbacks(options, device, peers,
                        {.run = run_id,
                         .device_ordinal = loaded.addressable[device]->local_id,
                         .replica = number / partitions,
                         .partition = number % partitions,
                         .replicas = static_cast<int32_t>(loaded.compiled->devices.replicas),
                         .partitions = partitions});
    DeviceCall& call = calls[device];
    loaded.compiled->executable->run({call.arguments.list.data(), call.arguments.list.size()},
                                     {call.results.data(), call.results.size()}, &callbacks,
                                     runtime::Residence::Device);
  };
  try {
    if (loaded.processes.size() == 1 && calls.size() == 1) {
      run(0, nullptr);
    } else if (!calls.empty()) {
      devices::launch(loaded.client->cluster, loaded.processes, loaded.client->options.threads,
                      [&](int64_t device, kernel::Peers& peers) { run(device, &peers); });
    }
  } catch (const runtime::Interrupted&) {
    // The outputs carry this error, not the call: in Python it would hide the KeyboardInterrupt that is on its way.
    return true;
  }
  return false;
}

}  // namespace

void call(PJRT_LoadedExecutable_Execute_Args& args) {
  const PJRT_LoadedExecutable& loaded = use(args.executable);
  const Compiled& compiled = *loaded.compiled;
  if (loaded.deleted) throw Error(ErrorKind::FailedPrecondition, "the executable has been deleted");
  require(args.num_devices == loaded.addressable.size(),
          "{} runs on {} of this process's devices, and was given arguments for {}", compiled.name,
          loaded.addressable.size(), args.num_devices);
  const PJRT_ExecuteOptions* options = args.options;
  require(options == nullptr || has_field(*options, options->launch_id), "the PJRT_ExecuteOptions are too short");
  std::span<const int64_t> kept;
  if (options != nullptr && has_field(*options, options->num_non_donatable_input_indices))
    kept = list_of(options->non_donatable_input_indices, options->num_non_donatable_input_indices);
  SmallVector<DeviceCall, 1> calls;
  calls.reserve(args.num_devices);
  for (size_t device = 0; device < args.num_devices; ++device) calls.emplace_back(args, kept, device);
  for (DeviceCall& call : calls) call.arguments.take_donated();

  const bool interrupted = run_calls(loaded, options, {calls.data(), calls.size()});
  for (size_t device = 0; device < calls.size(); ++device) {
    const std::span outputs = calls[device].outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] =
          new PJRT_Buffer(compiled.outputs.types[i], loaded.output_memories[device][i],
                          interrupted ? nullptr : std::make_shared<Block>(std::move(calls[device].results[i])));
      outputs[i]->interrupted = interrupted;
    }
    if (args.device_complete_events == nullptr) continue;
    args.device_complete_events[device] =
        interrupted ? new PJRT_Event{nullptr, PJRT_Error{PJRT_Error_Code_CANCELLED, "The call was interrupted."}}
                    : ready_event();
  }
}

void call(PJRT_ExecuteContext_Create_Args& args) { args.context = new PJRT_ExecuteContext; }
void call(PJRT_ExecuteContext_Destroy_Args& args) { delete args.context; }

void call(PJRT_CopyToDeviceStream_Destroy_Args& args) {
  if (args.stream != nullptr) args.stream->transfer->ended.fire();
  delete args.stream;
}

void call(PJRT_CopyToDeviceStream_AddChunk_Args& args) {
  PJRT_CopyToDeviceStream::Transfer& transfer = *use(args.stream).transfer;
  const PJRT_Chunk& chunk = use(args.chunk);
  const Block owner(chunk.data, [&] {
    if (chunk.deleter != nullptr) chunk.deleter(chunk.data, chunk.deleter_arg);
  });
  const std::lock_guard lock(transfer.mutex);
  const size_t room = transfer.destination.size() - transfer.received;
  require(chunk.size <= room, "a chunk of {} bytes does not fit the {} that are left", chunk.size, room);
  std::ranges::copy(list_of(static_cast<const std::byte*>(chunk.data), chunk.size),
                    transfer.destination.data() + transfer.received);
  transfer.received += chunk.size;
  if (chunk.size == room) transfer.ended.fire();
  args.transfer_complete = ready_event();
}

void call(PJRT_CopyToDeviceStream_TotalBytes_Args& args) {
  args.total_bytes = length(use(args.stream).transfer->destination);
}

void call(PJRT_CopyToDeviceStream_GranuleSize_Args& args) {
  use(args.stream);
  args.granule_size_in_bytes = 1;
}

void call(PJRT_CopyToDeviceStream_CurrentBytes_Args& args) {
  const std::lock_guard lock(use(args.stream).transfer->mutex);
  args.current_bytes = static_cast<int64_t>(args.stream->transfer->received);
}

}  // namespace hotforge::pjrt
