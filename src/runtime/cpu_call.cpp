#include "runtime/cpu_call.h"

#include "exec/frame.h"
#include "runtime/interrupt.h"
#include "runtime/observer.h"

namespace hotforge::runtime {
namespace {

using kernel::Storage;
using kernel::StorageId;

class Reporter : public exec::StepWatcher {
 public:
  explicit Reporter(const Executable& executable) : executable_(executable) {}

  const exec::StepWatcher* if_observed() const { return observers_ ? this : nullptr; }

  void ran(const exec::Task& task, int64_t began, bool one_tile) const override {
    const int64_t end = now();
    const exec::Code* code = task.any_code();
    const std::string_view tier = code != nullptr ? (code->is_native() ? "native" : "interpreter")
                                  : task.routine  ? "library"
                                                  : "runtime";
    observers_.step_ran({executable_, *task.step, tier, {began, end}, one_tile});
  }

 private:
  const Executable& executable_;
  Observers observers_;
};

}  // namespace

void call_on_cpu(const Executable& executable, std::span<const Argument> arguments, std::span<Allocation> results,
                 kernel::HostChannels* host, exec::Urgency urgency) {
  const exec::Program& program = *executable.program();
  const kernel::Plan& plan = program.plan();
  const int threads = executable.options().threads;
  const InterruptWatch interrupts(executable.may_take_long());
  // Outputs, and copies of arguments that the plan overwrites, by storage.
  SmallVector<std::pair<StorageId, Allocation>, 8> owned;
  for (const StorageId id : program.external()) {
    const Storage& storage = plan.storages[id];
    const bool is_parameter = storage.kind == Storage::Kind::Parameter;
    if (is_parameter && (!storage.written || arguments[storage.index].donor != nullptr)) continue;
    std::byte* data = owned.emplace_back(id, Allocation(storage.bytes)).second.data();
    if (is_parameter) exec::copy_bytes(data, arguments[storage.index].data, storage.bytes, threads);
  }
  // After those, since it takes whatever block is left.
  const Allocation memory = Allocation::brief(program.call_bytes());
  void** table = program.start_table(memory.data());
  for (const StorageId id : program.external()) {
    const Storage& storage = plan.storages[id];
    if (storage.kind == Storage::Kind::Parameter) table[id] = const_cast<void*>(arguments[storage.index].data);
  }
  for (const auto& [id, own] : owned) table[id] = own.data();
  const Reporter reporter(executable);
  const exec::CallOptions options{
      threads, host, urgency, &interrupts.flag(), InterruptWatch::handle, reporter.if_observed()};
  exec::Frame(program, table, options).run();
  for (size_t i = 0; i < results.size(); ++i) {
    const StorageId id = plan.results[i];
    const auto own = std::ranges::lower_bound(owned, id, {}, [](const auto& entry) { return entry.first; });
    results[i] =
        std::move(own != owned.end() && own->first == id ? own->second : *arguments[plan.storages[id].index].donor);
  }
}

}  // namespace hotforge::runtime
