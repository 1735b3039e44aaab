#include "runtime/gpu_program.h"

#include <cstring>

#include "runtime/interrupt.h"
#include "runtime/linker.h"
#include "runtime/observer.h"

namespace hotforge::runtime {
namespace {

using gpu::Command;
using gpu::Commands;
using kernel::Access;
using kernel::Step;
using kernel::Storage;
using kernel::StorageId;

constexpr int64_t kFewestRecorded = 2;
constexpr int64_t kMostRecorded = 2048;
constexpr size_t kRecordingsKept = 12;
/// A guess, since no GPU has timed kernels for many sizes against those for one.
constexpr int64_t kCallsBeforeOwnKernels = 256;

const kernel::TiledProduct* blas_product(const Command& command) {
  const kernel::TiledProduct* product = kernel::as_product(command.steps[0]->work.get());
  const bool is_plain = command.steps.size() == 1 && product != nullptr && !command.launch.kernel->is_given;
  return is_plain && product->suits_blas() ? product : nullptr;
}

}  // namespace

/// One call: its memory, and the walk through the commands.
class GpuProgram::Call {
 public:
  Call(const GpuProgram& program, Loaded& loaded, std::span<const Argument> arguments, kernel::HostChannels* host)
      : executable_(program.executable_),
        plan_(executable_.plan()),
        host_routines_(program.host_routines_),
        loaded_(loaded),
        driver_(*loaded_.driver),
        context_{executable_.options().threads, host},
        interrupts_(
            std::ranges::any_of(program.commands(), [](const Command& command) { return !command.blocks.empty(); })),
        table_(plan_.storages.size()) {
    if (plan_.arena_bytes > 0) arena_ = Allocation(plan_.arena_bytes, &driver_);
    Hasher memory;
    memory.add(reinterpret_cast<uintptr_t>(arena_.data()));
    for (StorageId id = 0; id < length(table_); ++id) {
      const Storage& storage = plan_.storages[id];
      if (storage.kind == Storage::Kind::Temporary) {
        table_[id] = arena_.data() + storage.offset;
      } else if (storage.kind == Storage::Kind::Constant) {
        table_[id] = loaded_.constant_addresses[id];
      } else if (storage.kind == Storage::Kind::Parameter || storage.kind == Storage::Kind::Output) {
        table_[id] = storage.kind == Storage::Kind::Output ? own(id, Allocation(storage.bytes, &driver_))
                                                           : place_argument(id, arguments[storage.index]);
        memory.add(reinterpret_cast<uintptr_t>(table_[id]));
      }
    }
    memory_ = memory.finish();
  }

  void run(const Commands& commands) {
    const auto found = loaded_.recordings.find(&commands);
    if (const auto recording =
            found == loaded_.recordings.end() || observers_ ? nullptr : recording_of(commands, found->second)) {
      recording->replay();
      gpu_stats().launches += found->second.launches;
      ++gpu_stats().replays;
      return;
    }
    for (const Command& command : commands) {
      try {
        observers_&& command.blocks.empty() ? run_observed(command) : run(command);
      } catch (const Interrupted&) {
        throw;
      } catch (const Error& error) {
        const Step& step = *command.steps.back();
        throw error.at(step.location, step.work ? kernel::name_of(*step.work) : ir::info(step.op).name);
      }
    }
  }

  Allocation take_result(StorageId id, Residence residence) {
    if (residence == Residence::Host) return download(driver_, table_[id], plan_.storages[id].bytes);
    return std::move(std::ranges::lower_bound(owned_, id, {}, [](const auto& entry) { return entry.first; })->second);
  }

 private:
  std::byte* own(StorageId id, Allocation memory) { return owned_.emplace_back(id, std::move(memory)).second.data(); }

  std::byte* place_argument(StorageId id, const Argument& argument) {
    const Storage& storage = plan_.storages[id];
    if (!argument.on_device) return own(id, upload(driver_, argument.data, storage.bytes));
    if (!storage.written) return static_cast<std::byte*>(const_cast<void*>(argument.data));
    if (argument.donor != nullptr) return own(id, std::move(*argument.donor));
    std::byte* copy = own(id, Allocation(storage.bytes, &driver_));
    driver_.queue().copy(copy, argument.data, storage.bytes);
    return copy;
  }

  template <class Place>
  std::byte* address(const Place& place) const {
    return table_[place.storage] + place.offset;
  }

  template <class T>
  T read(const Access& access) const {
    T value{};
    driver_.download(&value, address(access), sizeof(value));
    return value;
  }

  std::shared_ptr<drivers::Recording> recording_of(const Commands& commands, Recordings& recordings) const {
    const std::lock_guard lock(recordings.mutex);
    auto& list = recordings.by_memory;
    const auto known = std::ranges::find(list, memory_, [](const auto& entry) { return entry.first; });
    if (known == list.end()) {
      list.emplace_front(memory_, nullptr);
      if (list.size() > kRecordingsKept) list.pop_back();
      return nullptr;
    }
    list.splice(list.begin(), list, known);
    if (!known->second) known->second = driver_.record([&](drivers::Queue& queue) { record(commands, queue); });
    return known->second;
  }

  void record(const Commands& commands, drivers::Queue& queue) const {
    for (const Command& command : commands) {
      if (command.blocks.empty()) enqueue(command, queue);
      for (int64_t trip = 0; !command.blocks.empty() && trip < command.steps[0]->trips; ++trip)
        record(command.blocks[1], queue);
    }
  }

  void enqueue(const Command& command, drivers::Queue& queue) const {
    if (command.kind == Command::Kind::Copy) {
      const auto& ends = command.steps[0]->accesses;
      return queue.copy(address(ends[0]), address(ends[1]), ends[0].bytes);
    }
    SmallVector<void*, 64> arguments;
    if (const auto kernel = loaded_.handles.find(&command); kernel != loaded_.handles.end()) {
      const gpu::Launch& launch = command.launch;
      if (const auto at = kernel->second.sizes_at) arguments.push_back(loaded_.sizes.data() + *at);
      for (const gpu::Address& argument : launch.arguments) arguments.push_back(address(argument));
      return queue.launch(kernel->second.kernel, {launch.blocks, launch.threads, launch.shared_bytes, true},
                          {arguments.data(), arguments.size()});
    }
    for (const Access& access : command.steps[0]->accesses) arguments.push_back(address(access));
    queue.multiply(*loaded_.products.at(&command), {arguments.data(), arguments.size()});
  }

  void run(const Command& command) {
    const Step& step = *command.steps[0];
    switch (command.kind) {
      case Command::Kind::Launch:
      case Command::Kind::Copy: ++gpu_stats().launches; return enqueue(command, driver_.queue());
      case Command::Kind::Host: return run_on_host(step);
      case Command::Kind::Case:
        return run(command.blocks[std::min<size_t>(read<uint32_t>(step.accesses[0]), command.blocks.size() - 1)]);
      case Command::Kind::While:
        for (int64_t trip = 0;; ++trip) {
          run(command.blocks[0]);
          if (step.trips ? trip == step.trips : read<uint8_t>(step.accesses[0]) == 0) return;
          run(command.blocks[1]);
          if (interrupts_.flag().load(std::memory_order_relaxed) != 0) InterruptWatch::handle();
        }
    }
  }

  /// The time of a launch is put down to its costliest step.
  void run_observed(const Command& command) {
    driver_.wait();
    const int64_t begin = now();
    run(command);
    driver_.wait();
    const Step& costliest = **std::ranges::max_element(command.steps, {}, &Step::cost);
    observers_.step_ran({executable_,
                         costliest,
                         command.kind == Command::Kind::Host ? "host" : device_name(executable_.options().device),
                         {begin, now()}});
  }

  /// A result that starts as an operand is the same memory on the host too.
  void run_on_host(const Step& step) {
    ++gpu_stats().host_steps;
    std::map<std::pair<std::byte*, int64_t>, Allocation> copies;
    std::vector<void*> buffers;
    for (const Access& access : step.accesses) {
      Allocation& copy = copies[{address(access), access.bytes}];
      if (copy.data() == nullptr)
        copy = access.reads ? download(driver_, address(access), access.bytes) : Allocation(access.bytes);
      buffers.push_back(copy.data());
    }
    {
      const FloatMode mode(FloatMode::Subnormals::Flush);
      host_routines_.at(&step)->run(buffers.data(), 0, kernel::range_of(*step.work).extent, context_);
    }
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (step.accesses[i].writes) driver_.upload(address(step.accesses[i]), buffers[i], step.accesses[i].bytes);
    }
  }

  const Executable& executable_;
  const kernel::Plan& plan_;
  const HostRoutines& host_routines_;
  Loaded& loaded_;
  drivers::Driver& driver_;
  kernel::CallContext context_;
  InterruptWatch interrupts_;
  Observers observers_;
  Allocation arena_;
  std::vector<std::byte*> table_;
  /// Outputs, and arguments that were moved or are overwritten, by storage.
  SmallVector<std::pair<StorageId, Allocation>, 8> owned_;
  Digest memory_;
};

DeviceMemory* device_memory(DeviceKind device) {
  return device == DeviceKind::Cpu ? nullptr : &drivers::Driver::open(device);
}

GpuLimits gpu_limits(DeviceKind device) {
  if (device == DeviceKind::Cpu) return {};
  try {
    return drivers::Driver::open(device).limits();
  } catch (const Error&) {
    return device == DeviceKind::Cuda ? GpuLimits{1024, 99 << 10, 80} : GpuLimits{};
  }
}

GpuProgram::GpuProgram(const Executable& executable, gpu::Program program)
    : executable_(executable), program_(std::move(program)) {
  gpu::for_each_command(commands(), [&](const Command& command) {
    if (command.kind != Command::Kind::Host) return;
    const Step& step = *command.steps[0];
    host_routines_[&step] = bind_routine(step, executable.options().isa);
  });
}

std::string GpuProgram::source() const {
  return gpu::source_of(gpu::kernels_of(commands()), executable_.options().device);
}

std::optional<int64_t> GpuProgram::find_recordable(const Commands& commands, Loaded& loaded) {
  int64_t launches = 0;
  bool recordable = true;
  for (const Command& command : commands) {
    std::optional<int64_t> inner = 1;
    for (const Commands& block : command.blocks) inner = find_recordable(block, loaded);
    const std::optional<int64_t> trips = command.blocks.empty() ? 1 : command.steps[0]->trips;
    recordable = recordable && command.kind != Command::Kind::Host && inner && trips && *trips <= kMostRecorded;
    if (recordable) launches += *inner * *trips;
  }
  if (!recordable || launches > std::max(kMostRecorded, length(commands))) return std::nullopt;
  if (launches >= kFewestRecorded) loaded.recordings[&commands].launches = launches;
  return launches;
}

void GpuProgram::load_constants(Loaded& loaded) const {
  const std::vector<Storage>& storages = executable_.plan().storages;
  std::vector<std::byte> small(program_.constant_bytes);
  if (!small.empty()) loaded.small_constants = Allocation(length(small), loaded.driver);
  loaded.constant_addresses.resize(storages.size());
  for (size_t id = 0; id < storages.size(); ++id) {
    if (storages[id].kind != Storage::Kind::Constant) continue;
    const ir::Literal& literal = *storages[id].literal;
    if (const int64_t offset = program_.constant_offsets[id]; offset >= 0) {
      std::copy_n(literal.data(), storages[id].bytes, small.data() + offset);
      loaded.constant_addresses[id] = loaded.small_constants.data() + offset;
    } else {
      loaded.large_constants.push_back(load_constant(literal, executable_.options().device));
      loaded.constant_addresses[id] = loaded.large_constants.back()->data();
    }
  }
  loaded.driver->upload(loaded.small_constants.data(), small.data(), length(small));
}

void GpuProgram::load_launches(Loaded& loaded, bool may_share) const {
  const DeviceKind device = executable_.options().device;
  const auto needs_kernel = [&](const Command& command) { return !loaded.products.contains(&command); };
  const auto can_share = [&](const Command& command) {
    return may_share && needs_kernel(command) && !command.launch.kernel->is_given &&
           length(command.launch.arguments) < gpu::dialect_of(device).max_parameters;
  };
  const std::vector<gpu::FunctionPointer> sharing = gpu::kernels_of(commands(), can_share);
  const std::vector<ChosenKernel> shared = share_across_sizes(sharing, device);
  std::vector<gpu::FunctionPointer> functions = gpu::kernels_of(commands(), needs_kernel);
  std::unordered_map<std::string, std::pair<std::string, std::optional<int64_t>>> choices;
  std::vector<uint64_t> sizes;
  for (size_t i = 0, next = 0; i < functions.size(); ++i) {
    auto& [name, sizes_at] = choices[functions[i]->name];
    if (next < sharing.size() && sharing[next]->name == functions[i]->name) {
      const ChosenKernel& chosen = shared[next++];
      if (!chosen.sizes.empty()) sizes_at = sizeof(uint64_t) * sizes.size();
      append(sizes, chosen.sizes);
      functions[i] = chosen.function;
    }
    name = functions[i]->name;
  }
  loaded.kernels = load_kernels(functions, executable_.options());
  if (!sizes.empty()) loaded.sizes = upload(*loaded.driver, sizes.data(), length(std::as_bytes(std::span(sizes))));
  gpu::for_each_command(commands(), [&](const Command& command) {
    if (!command.launch.kernel || !needs_kernel(command)) return;
    const auto& [name, sizes_at] = choices.at(command.launch.kernel->name);
    loaded.handles[&command] = {loaded.kernels.at(name)->handle, sizes_at};
  });
}

void GpuProgram::load() const {
  const std::lock_guard lock(load_mutex_);
  if (!loaded_) loaded_ = make_loaded(true);
}

GpuProgram::Loaded& GpuProgram::loaded_for_call() const {
  load();
  const std::lock_guard lock(load_mutex_);
  if (++calls_ == kCallsBeforeOwnKernels && loaded_->sizes.data() != nullptr) specialised_ = make_loaded(false);
  return specialised_ ? *specialised_ : *loaded_;
}

std::unique_ptr<GpuProgram::Loaded> GpuProgram::make_loaded(bool may_share) const {
  const int64_t begin = now();
  auto loaded = std::make_unique<Loaded>();
  drivers::Driver& driver = drivers::Driver::open(executable_.options().device);
  loaded->driver = &driver;
  gpu::for_each_command(commands(), [&](const Command& command) {
    const kernel::TiledProduct* product = blas_product(command);
    if (product == nullptr) return;
    const auto& buffers = command.steps[0]->accesses;
    if (const auto* prepared = driver.prepare(*product, {buffers[0].offset, buffers[1].offset, buffers[2].offset}))
      loaded->products[&command] = prepared;
  });
  load_launches(*loaded, may_share);
  find_recordable(commands(), *loaded);
  load_constants(*loaded);
  if (const Observers observers; observers) observers.compiled("compile", executable_.name(), {begin, now()});
  return loaded;
}

void GpuProgram::run(std::span<const Argument> arguments, std::span<Allocation> results, kernel::HostChannels* host,
                     Residence residence) const {
  Loaded& loaded = loaded_for_call();
  Call call(*this, loaded, arguments, host);
  call.run(commands());
  loaded.driver->flush();
  for (size_t i = 0; i < results.size(); ++i) results[i] = call.take_result(executable_.plan().results[i], residence);
}

}  // namespace hotforge::runtime
