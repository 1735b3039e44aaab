// The runtime of a compiled library. The build links it with all that it needs into one object, which the compiler
// carries and adds to each library.

#include <ranges>

#include "ir/normalise.h"
#include "kernel/plan_text.h"
#include "kernel/rare_lanes.h"
#include "library/library.h"
#include "standalone/interface.h"
#include "standalone/layout.h"
#include "support/settings.h"

namespace hotforge::standalone {
namespace {

using kernel::Step;
using kernel::StorageId;

class ImageLinker : public exec::Linker {
 public:
  ImageLinker(const Image& image, const kernel::Plan& plan) : isa_(plan.target.isa) {
    void* const* next = image.functions;
    kernel::for_each_step(plan.steps, [&](const Step& step) { functions_[&step] = *next++; });
  }

  std::shared_ptr<exec::Code> kernel_code(const Step& step) override {
    return std::make_shared<exec::Code>(functions_.at(&step));
  }
  std::shared_ptr<exec::Code> loop_code(const Step& step, kernel::NativeLoop) override { return kernel_code(step); }
  std::unique_ptr<kernel::Routine> routine(const Step& step) override { return library::bind(*step.work, isa_); }

 private:
  Isa isa_;
  std::unordered_map<const Step*, void*> functions_;
};

bool overlap(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  const auto distance = reinterpret_cast<uintptr_t>(b) - reinterpret_cast<uintptr_t>(a);
  return a_bytes > 0 && b_bytes > 0 &&
         (distance < static_cast<uintptr_t>(a_bytes) || -distance < static_cast<uintptr_t>(b_bytes));
}

class Loaded {
 public:
  Loaded(const Image& image, kernel::Plan plan, int threads)
      : plan_(std::move(plan)),
        threads_(threads),
        program_([&] {
          ImageLinker linker(image, plan_);
          return exec::Program(plan_, threads, linker);
        }()),
        input_types_(reinterpret_cast<const ir::DType*>(image.input_types),
                     program_.external().size() - plan_.results.size()),
        layout_(program_, input_types_) {}

  /// Without a workspace it takes memory from the pool, and uses all threads.
  Status run(const void* const* inputs, void* const* outputs, void* workspace) const {
    if (!are_usable(inputs, outputs)) return Status::BadPointer;
    const Allocation own = workspace == nullptr ? Allocation(layout_.steps_at) : Allocation();
    std::byte* memory = workspace == nullptr
                            ? own.data()
                            : static_cast<std::byte*>(workspace) + -reinterpret_cast<uintptr_t>(workspace) % kAlignment;
    void** table = program_.start_table(memory);
    std::byte* copy = memory + layout_.copies_at;
    for (size_t i = 0; i < input_types_.size(); ++i) {
      const std::span bytes(static_cast<const uint8_t*>(inputs[i]), plan_.storages[input(i)].bytes);
      table[input(i)] = const_cast<void*>(inputs[i]);
      if (ir::is_normal(input_types_[i], bytes)) continue;
      table[input(i)] = std::exchange(copy, copy + round_up(length(bytes), kAlignment));
      std::ranges::copy(bytes, static_cast<uint8_t*>(table[input(i)]));
      ir::normalise(input_types_[i], {static_cast<uint8_t*>(table[input(i)]), bytes.size()});
    }
    for (size_t i = 0; i < plan_.results.size(); ++i) table[plan_.results[i]] = outputs[i];
    const exec::CallOptions options =
        workspace == nullptr
            ? exec::CallOptions{.threads = threads_}
            : exec::CallOptions{.workspace = &layout_.steps, .workspace_memory = memory + layout_.steps_at};
    exec::Frame(program_, table, options).run();
    return Status::Ok;
  }

 private:
  /// Parameters come before outputs, in order, and the plan never writes them.
  StorageId input(size_t index) const { return program_.external()[index]; }

  bool are_usable(const void* const* inputs, void* const* outputs) const {
    const size_t count = input_types_.size();
    if ((inputs == nullptr && count > 0) || (outputs == nullptr && !plan_.results.empty())) return false;
    const auto array = [&](size_t i) -> std::pair<const void*, int64_t> {
      if (i < count) return {inputs[i], plan_.storages[input(i)].bytes};
      return {outputs[i - count], plan_.storages[plan_.results[i - count]].bytes};
    };
    for (size_t i = 0; i < count + plan_.results.size(); ++i) {
      const auto [data, bytes] = array(i);
      if (data == nullptr && bytes > 0) return false;
      for (size_t earlier = 0; i >= count && earlier < i; ++earlier) {
        if (overlap(data, bytes, array(earlier).first, array(earlier).second)) return false;
      }
    }
    return true;
  }

  const kernel::Plan plan_;
  int threads_;
  exec::Program program_;
  std::span<const ir::DType> input_types_;
  Layout layout_;
};

template <class Body>
Status guarded(const Body& body) noexcept {
  try {
    return body();
  } catch (const Error& error) {
    return error.kind() == ErrorKind::OutOfMemory ? Status::OutOfMemory : Status::Internal;
  } catch (const std::bad_alloc&) {
    return Status::OutOfMemory;
  } catch (...) {
    return Status::Internal;
  }
}

/// What is loaded is never freed, so a thread may still be in a call while the process exits.
Status load(Image& image) {
  const std::atomic_ref loaded(image.loaded);
  if (loaded.load(std::memory_order_acquire) != nullptr) return Status::Ok;
  Isa isa = Isa::Portable;
  int threads = 1;
  try {
    isa = isa_setting();
    threads = threads_setting();
  } catch (const Error&) {
    return Status::BadSetting;
  }
  const FloatMode mode(FloatMode::Subnormals::Keep);
  kernel::Plan plan = kernel::parse_plan(image.plan, [&](StorageId id, int64_t bytes) {
    return std::make_shared<const ir::Literal>(image.constants[id], bytes, nullptr);
  });
  if (plan.target.isa > isa) return Status::WrongProcessor;
  auto fresh = std::make_unique<Loaded>(image, std::move(plan), threads);
  if (void* none = nullptr; loaded.compare_exchange_strong(none, fresh.get())) std::ignore = fresh.release();
  return Status::Ok;
}

int run(Image& image, const void* const* inputs, void* const* outputs, void* workspace) {
  return static_cast<int>(guarded([&] {
    const Status status = load(image);
    if (status != Status::Ok) return status;
    return static_cast<const Loaded*>(std::atomic_ref(image.loaded).load(std::memory_order_acquire))
        ->run(inputs, outputs, workspace);
  }));
}

int run(const ImageSet& set, const int64_t* sizes, const void* const* inputs, void* const* outputs, void* workspace) {
  if (sizes == nullptr) return static_cast<int>(Status::BadPointer);
  const std::span wanted(sizes, set.size_count);
  const auto sizes_of = [&](int64_t image) { return std::span(set.sizes + image * set.size_count, set.size_count); };
  const auto images = std::views::iota(int64_t{0}, set.count);
  const auto found = std::ranges::partition_point(
      images, [&](int64_t image) { return std::ranges::lexicographical_compare(sizes_of(image), wanted); });
  if (found == images.end() || !std::ranges::equal(sizes_of(*found), wanted)) return static_cast<int>(Status::BadSizes);
  return run(*set.images[*found], inputs, outputs, workspace);
}

}  // namespace

void on_load(Image* image) asm(HOTFORGE_STANDALONE("load"));
int on_run(Image* image, const void* const* inputs, void* const* outputs) asm(HOTFORGE_STANDALONE("run"));
int on_run_in(Image* image, const void* const* inputs, void* const* outputs,
              void* workspace) asm(HOTFORGE_STANDALONE("run_in"));
int on_run_sized(const ImageSet* set, const int64_t* sizes, const void* const* inputs,
                 void* const* outputs) asm(HOTFORGE_STANDALONE("sized_run"));
int on_run_sized_in(const ImageSet* set, const int64_t* sizes, const void* const* inputs, void* const* outputs,
                    void* workspace) asm(HOTFORGE_STANDALONE("sized_run_in"));
void on_rare(int32_t op, int32_t element_bytes, void* lanes, int32_t count) asm(HOTFORGE_STANDALONE("rare"));

/// Runs when the library is loaded, so that no call has to. If it fails, each call tries again and says why.
void on_load(Image* image) {
  guarded([&] { return load(*image); });
}

int on_run(Image* image, const void* const* inputs, void* const* outputs) {
  return run(*image, inputs, outputs, nullptr);
}

int on_run_in(Image* image, const void* const* inputs, void* const* outputs, void* workspace) {
  return workspace == nullptr ? static_cast<int>(Status::BadPointer) : run(*image, inputs, outputs, workspace);
}

int on_run_sized(const ImageSet* set, const int64_t* sizes, const void* const* inputs, void* const* outputs) {
  return run(*set, sizes, inputs, outputs, nullptr);
}

int on_run_sized_in(const ImageSet* set, const int64_t* sizes, const void* const* inputs, void* const* outputs,
                    void* workspace) {
  return workspace == nullptr ? static_cast<int>(Status::BadPointer) : run(*set, sizes, inputs, outputs, workspace);
}

void on_rare(int32_t op, int32_t element_bytes, void* lanes, int32_t count) {
  kernel::patch_rare_lanes(op, element_bytes, lanes, count);
}

}  // namespace hotforge::standalone
