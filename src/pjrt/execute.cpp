// Running an executable: donation, queueing, and transfers to and from the host.

#include <cstring>

#include "devices/launch.h"
#include "exec/frame.h"
#include "pjrt/call_queue.h"
#include "pjrt/compiled.h"
#include "support/clock.h"
#include "support/interruption.h"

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

/// A call that would have to copy more of its caller's memory than this is not queued.
constexpr int64_t kMostCopiedBytes = 64 << 20;

/// One device's part of a call. It holds its arguments until it ends.
class DeviceCall {
 public:
  DeviceCall(const Compiled& compiled, std::span<PJRT_Buffer* const> buffers, std::span<const int64_t> kept,
             int32_t device)
      : ordinal(device), results(compiled.outputs.types.size()) {
    require(buffers.size() == compiled.parameters.types.size(), "{} takes {} arguments, and was given {}",
            compiled.name, compiled.parameters.types.size(), buffers.size());
    for (int64_t i = 0; i < length(buffers); ++i) {
      PJRT_Buffer& buffer = use(buffers[i]);
      require(buffer.type == compiled.parameters.types[i], "argument {} of {} is {}, and should be {}", i,
              compiled.name, buffer.type, compiled.parameters.types[i]);
      Block& block = *blocks_.emplace_back(buffer.hold());
      if (compiled.donated[i] && !contains(kept, i)) donated_.push_back(i);
      is_ready_ &= block.is_ready();
      if (block.release && !block.has_been_argument.exchange(true)) just_borrowed_.emplace_back(i, buffer.type.bytes());
    }
    for (const int64_t i : donated_) {
      require(blocks_[i].use_count() <= 2 || std::ranges::count(buffers, buffers[i]) == 1,
              "Attempt to donate argument {} of {} while also using or donating the same buffer as another argument", i,
              compiled.name);
    }
    if (is_ready_) await_arguments();
  }

  /// Whether all its arguments had been computed when it was made.
  bool is_ready() const { return is_ready_; }

  int64_t just_borrowed_bytes() const {
    int64_t total = 0;
    for (const auto& [index, bytes] : just_borrowed_) total += bytes;
    return total;
  }

  /// A NumPy array that is passed straight to a call is borrowed, and its owner may change it once the call returns.
  void copy_just_borrowed(int threads) {
    for (const auto& [index, bytes] : just_borrowed_) {
      auto copy = std::make_shared<Block>(Allocation(bytes));
      exec::copy_bytes(copy->data, blocks_[index]->data, bytes, threads);
      blocks_[index] = std::move(copy);
      arguments.clear();
    }
  }

  /// A step of its own, after all checks, so that a refused call deletes nothing.
  void take_donated(PJRT_Buffer* const* buffers) {
    for (int64_t& i : donated_) {
      const std::lock_guard lock(buffers[i]->mutex);
      buffers[i]->external_references > 0 ? void(i = -1) : buffers[i]->block.reset();
    }
  }

  /// Throws the error of one that could not be computed.
  void await_arguments() {
    for (size_t i = arguments.size(); i < blocks_.size(); ++i) {
      const Block& block = *blocks_[i];
      if (block.computed) block.computed->wait_or_interrupt(), block.computed->throw_if_failed();
      arguments.push_back({.data = block.data, .on_device = block.own.device() != nullptr});
    }
  }

  /// Memory that anyone else can see is left alone, and the plan works on a copy.
  void find_donors() {
    for (const int64_t i : donated_) {
      // Dropping a copy of the pointer orders this thread after those that dropped theirs.
      if (i < 0 || std::shared_ptr(blocks_[i]).use_count() != 2 || blocks_[i]->release) continue;
      arguments[i].donor = &blocks_[i]->own;
    }
  }

  int32_t ordinal;
  SmallVector<runtime::Argument, 16> arguments;
  SmallVector<Allocation, 16> results;

 private:
  SmallVector<std::shared_ptr<Block>, 16> blocks_;
  SmallVector<int64_t, 16> donated_;
  SmallVector<std::pair<int64_t, int64_t>, 2> just_borrowed_;  ///< Positions and bytes.
  bool is_ready_ = true;
};

using DeviceCalls = SmallVector<DeviceCall, 1>;

std::span<const runtime::Argument> arguments_of(const DeviceCall& call) {
  return {call.arguments.data(), call.arguments.size()};
}

void run_calls(const Compiled& compiled, PJRT_Client& client, std::span<const int> processes,
               const PJRT_ExecuteOptions* options, DeviceCalls& calls) {
  static std::atomic<int64_t> runs{0};
  const int64_t run_id = ++runs;
  const auto run = [&](int64_t device, kernel::Peers* peers) {
    const auto number = static_cast<int32_t>(peers != nullptr ? peers->device() : 0);
    const auto partitions = static_cast<int32_t>(compiled.devices.partitions);
    DeviceCall& call = calls[device];
    Callbacks callbacks(options, device, peers,
                        {.run = run_id,
                         .device_ordinal = call.ordinal,
                         .replica = number / partitions,
                         .partition = number % partitions,
                         .replicas = static_cast<int32_t>(compiled.devices.replicas),
                         .partitions = partitions});
    compiled.executable->run(arguments_of(call), {call.results.data(), call.results.size()}, &callbacks,
                             runtime::Residence::Device);
  };
  if (calls.empty()) return;
  for (DeviceCall& call : calls) call.await_arguments(), call.find_donors();
  const Pace& pace = *compiled.pace;
  const double size = pace.size_of(arguments_of(calls[0]));
  const int64_t began = pace.is_always_brief() ? 0 : now();
  if (processes.size() == 1) {
    run(0, nullptr);
  } else {
    devices::launch(client.cluster, processes, client.options.threads,
                    [&](int64_t device, kernel::Peers& peers) { run(device, &peers); });
  }
  if (!pace.is_always_brief()) pace.record(now() - began, size);
}

bool should_queue(const PJRT_LoadedExecutable& loaded, const DeviceCalls& calls) {
  const Pace& pace = *loaded.compiled->pace;
  // Other processes count on the order of this one's collectives.
  if (!pace.may_be_queued() || !loaded.client->queues_calls || calls.size() != loaded.processes.size()) return false;
  const bool is_ready = std::ranges::all_of(calls, &DeviceCall::is_ready);
  if (is_ready && (pace.is_always_brief() || !pace.will_take_long(pace.size_of(arguments_of(calls[0]))))) return false;
  int64_t copied = 0;
  for (const DeviceCall& call : calls) copied += call.just_borrowed_bytes();
  return copied <= kMostCopiedBytes && !is_queue_thread();
}

class LaterCall : public QueuedCall {
 public:
  LaterCall(const PJRT_LoadedExecutable& loaded, DeviceCalls calls)
      : compiled_(loaded.compiled), client_(*loaded.client), processes_(loaded.processes), calls_(std::move(calls)) {
    client = loaded.client;
    usual_nanoseconds = compiled_->pace->last_nanoseconds();
  }

  void run() noexcept override {
    std::optional<PJRT_Error> error;
    try {
      if (cancelled != 0) throw Interrupted();
      run_calls(*compiled_, client_, processes_, nullptr, calls_);
      const std::vector<ir::Type>& types = compiled_->outputs.types;
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (const std::shared_ptr<Block> block = outputs[i].lock())
          block->fill(std::move(calls_[i / types.size()].results[i % types.size()]), types[i % types.size()].bytes());
      }
    } catch (...) {
      error = describe_exception();
    }
    // First, so that whoever wakes finds the arguments free to be donated.
    calls_.clear();
    done->fire(std::move(error));
  }

  const std::shared_ptr<PJRT_Event::Signal> done = std::make_shared<PJRT_Event::Signal>();

 private:
  std::shared_ptr<const Compiled> compiled_;
  PJRT_Client& client_;
  std::vector<int> processes_;
  DeviceCalls calls_;
};

/// `make(device, index)` gives the block of each output. `done` is null if they are ready.
template <class Make>
void give_outputs(PJRT_LoadedExecutable_Execute_Args& args, const std::shared_ptr<PJRT_Event::Signal>& done,
                  const Make& make) {
  const PJRT_LoadedExecutable& loaded = *args.executable;
  const std::vector<ir::Type>& types = loaded.compiled->outputs.types;
  for (size_t device = 0; device < args.num_devices; ++device) {
    for (size_t i = 0; i < types.size(); ++i)
      args.output_lists[device][i] = new PJRT_Buffer(types[i], loaded.output_memories[device][i], make(device, i));
    if (args.device_complete_events != nullptr)
      args.device_complete_events[device] = done ? new PJRT_Event{done, {}} : ready_event();
  }
}

void run_later(PJRT_LoadedExecutable_Execute_Args& args, DeviceCalls calls) {
  const auto later = std::make_shared<LaterCall>(*args.executable, std::move(calls));
  give_outputs(args, later->done, [&](size_t, size_t) {
    auto block = std::make_shared<Block>(later->done);
    later->outputs.push_back(block);
    return block;
  });
  enqueue(later);
}

void run_now(PJRT_LoadedExecutable_Execute_Args& args, DeviceCalls& calls) {
  const PJRT_LoadedExecutable& loaded = *args.executable;
  try {
    run_calls(*loaded.compiled, *loaded.client, loaded.processes, args.options, calls);
  } catch (const Interrupted&) {
    // The outputs carry this error, not the call: in Python it would hide the KeyboardInterrupt that is on its way.
    const auto failed = std::make_shared<PJRT_Event::Signal>();
    failed->fire(describe_exception());
    return give_outputs(args, failed, [&](size_t, size_t) { return std::make_shared<Block>(failed); });
  }
  give_outputs(args, nullptr,
               [&](size_t device, size_t i) { return std::make_shared<Block>(std::move(calls[device].results[i])); });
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
  const auto buffers_of = [&](size_t device) {
    return args.num_args > 0 ? (&use(args.argument_lists))[device] : nullptr;
  };
  DeviceCalls calls;
  calls.reserve(args.num_devices);
  for (size_t device = 0; device < args.num_devices; ++device) {
    if (!compiled.outputs.types.empty()) use((&use(args.output_lists))[device]);
    calls.emplace_back(compiled, list_of(buffers_of(device), args.num_args), kept,
                       loaded.addressable[device]->local_id);
  }
  const bool queues = should_queue(loaded, calls);
  for (size_t device = 0; queues && device < calls.size(); ++device)
    calls[device].copy_just_borrowed(loaded.client->options.threads);
  for (size_t device = 0; device < calls.size(); ++device) calls[device].take_donated(buffers_of(device));
  queues ? run_later(args, std::move(calls)) : run_now(args, calls);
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
