#include "aot/library.h"

#include "aot/header.h"
#include "aot/link.h"
#include "aot/share_kernels.h"
#include "backends/llvm/image.h"
#include "import/files.h"
#include "kernel/plan_text.h"
#include "library/library.h"
#include "runtime/planning.h"
#include "standalone/interface.h"
#include "standalone/layout.h"
#include "support/text.h"

namespace hotforge::aot {
namespace {

using kernel::Step;

/// Each has a plan in the library, of about 100 kB for a small transformer.
constexpr int64_t kMostPrograms = 4096;

void refuse_foreign(const Step& step) {
  if (!step.work || !kernel::is_foreign(*step.work)) return;
  const auto* call = std::get_if<kernel::ForeignCall>(step.work.get());
  const std::string what = call == nullptr ? fmt::format("{}, which needs several devices", kernel::name_of(*step.work))
                           : call->is_transfer()
                               ? fmt::format("a callback to the host ({})", call->name())
                               : fmt::format("a call to the FFI target {}", printable(call->target->name));
  throw Error(ErrorKind::Unsupported, "a compiled library cannot hold " + what).at(step.location, "");
}

/// Binds as the library will, to learn which functions and how much memory that takes.
class Rehearsal : public exec::Linker {
 public:
  explicit Rehearsal(Isa isa) : isa_(isa) {}

  std::shared_ptr<exec::Code> kernel_code(const Step&) override { return std::make_shared<exec::Code>(); }
  std::shared_ptr<exec::Code> loop_code(const Step& step, kernel::NativeLoop loop) override {
    loops.emplace(&step, std::move(loop));
    return kernel_code(step);
  }
  std::unique_ptr<kernel::Routine> routine(const Step& step) override { return library::bind(*step.work, isa_); }

  std::unordered_map<const Step*, kernel::NativeLoop> loops;

 private:
  Isa isa_;
};

/// After planning, so that the plan and its bits are those that the JIT has for these parameters.
void bake_in(kernel::Plan& plan, const std::vector<std::string>& constants, int32_t parameters) {
  require(length(constants) <= parameters, "the program takes {} arrays, and has {} constants", parameters,
          constants.size());
  for (int32_t i = 0; i < parameters; ++i) {
    kernel::Storage& storage = plan.storages[i];
    storage.index -= static_cast<int32_t>(constants.size());
    if (storage.index >= 0) continue;
    require(length(constants[i]) == storage.bytes, "constant {} should have {} bytes", i, storage.bytes);
    storage = {.kind = kernel::Storage::Kind::Constant,
               .bytes = storage.bytes,
               .literal = std::make_shared<const ir::Literal>(constants[i].data(), storage.bytes, nullptr)};
  }
}

bool is_identifier(std::string_view name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; };
  return !name.empty() && is_letter(name[0]) &&
         std::ranges::all_of(name, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

/// Collects the programs of a library.
class LibraryWriter {
 public:
  LibraryWriter(const Names& names, runtime::Options options, const Destination& destination)
      : options_(std::move(options)), destination_(destination), interface_{destination.name, options_.isa, names} {
    require(options_.device == DeviceKind::Cpu, "a compiled library runs on the CPU, and the device is {}",
            device_name(options_.device));
    import::check_writable(destination.library);
    import::check_writable(destination.header);
    options_.check_nans = false;
  }

  void add(ir::Graph graph, const std::vector<std::string>& constants, const Dims& sizes) {
    kernel::Plan& plan = plans_.emplace_back(runtime::make_plan(graph, {}, options_));
    kernel::for_each_step(plan.steps, refuse_foreign);
    bake_in(plan, constants, graph.parameter_count);
    const ProgramInterface& program = interface_.programs.emplace_back(
        sizes, 0, sublist(graph.parameter_types(), length(constants), graph.parameter_count),
        graph.types(graph.results));
    const Names& names = interface_.names;
    require(program.inputs.size() == names.inputs.size() && program.outputs.size() == names.outputs.size(),
            "the program takes {} arrays and gives {}, where {} and {} were expected", program.inputs.size(),
            program.outputs.size(), names.inputs.size(), names.outputs.size());
  }

  void write(std::vector<std::string> size_names) {
    const FloatMode mode(FloatMode::Subnormals::Keep);
    interface_.size_names = std::move(size_names);
    if (plans_.size() > 1) share_kernels(plans_);
    Rehearsal rehearsal(options_.isa);
    native::ImageParts parts{destination_.name, HOTFORGE_STANDALONE(""), options_.isa};
    for (size_t i = 0; i < plans_.size(); ++i)
      parts.programs.push_back(image_of(plans_[i], interface_.programs[i], rehearsal));
    const std::string library = link(native::compile_image(parts), destination_.is_static);
    const std::string header = header_text(interface_);
    import::write_file(destination_.library, {library});
    import::write_file(destination_.header, {header});
  }

 private:
  /// Also fills in the workspace.
  native::ProgramImage image_of(const kernel::Plan& plan, ProgramInterface& interface, Rehearsal& rehearsal) const {
    const exec::Program program(plan, options_.threads, rehearsal);
    native::ProgramImage image{.plan = &plan,
                               .plan_text = print(plan, {.kernel_bodies = false, .constant_bytes = -1}),
                               .sizes = interface.sizes};
    std::vector<ir::DType> input_types;
    for (const ir::Type& type : interface.inputs)
      image.input_types += static_cast<char>(input_types.emplace_back(type.dtype));
    // A loop's function holds its sizes, so with several programs the runtime walks the loops.
    const bool has_loops = plans_.size() == 1;
    exec::for_each_task(program.body(), [&](const exec::Task& task) {
      image.functions.emplace_back(has_loops && task.inlined ? nullptr : task.step->kernel.get(),
                                   has_loops && task.loop && !task.inlined ? &rehearsal.loops.at(task.step) : nullptr);
    });
    interface.workspace_bytes = standalone::Layout(program, input_types).bytes();
    return image;
  }

  runtime::Options options_;
  const Destination& destination_;
  Interface interface_;
  std::vector<kernel::Plan> plans_;
};

}  // namespace

Destination::Destination(const std::string& path)
    : library(path),
      header(std::filesystem::path(path).replace_extension(".h")),
      name(std::filesystem::path(path).stem()),
      is_static(path.ends_with(".a")) {
  require(is_static || path.ends_with(".so"), "the library {} should be named NAME.so or NAME.a", path);
  require(is_identifier(name), "the library's functions are named after its file, and '{}' is not a name in C",
          printable(name));
}

Isa isa_named(std::string_view name) {
  const std::array names = {isa_name(Isa::Portable), isa_name(Isa::Avx2), isa_name(Isa::Avx512)};
  require(contains(names, name), "the ISA is '{}', and should be one of: {}", name, fmt::join(names, ", "));
  const auto isa = static_cast<Isa>(index_of(names, name));
#if !defined(__x86_64__)
  require(isa == Isa::Portable, "{} is an ISA of x86-64, and a library is for this machine's architecture", name);
#endif
  return isa;
}

void write_library(ir::Graph graph, const std::vector<std::string>& constants, const Names& names,
                   runtime::Options options, const Destination& destination) {
  LibraryWriter writer(names, std::move(options), destination);
  writer.add(std::move(graph), constants, {});
  writer.write({});
}

void write_sized_library(const std::vector<SizeChoices>& sizes, FunctionRef<ir::Graph(const Dims&)> graph_for,
                         const Names& names, runtime::Options options, const Destination& destination) {
  int64_t count = 1;
  std::vector<std::string> size_names;
  for (const SizeChoices& size : sizes) {
    require((count *= length(size.values)) <= kMostPrograms, "a library holds at most {} combinations of sizes",
            kMostPrograms);
    size_names.push_back(size.name);
  }
  LibraryWriter writer(names, std::move(options), destination);
  for (int64_t number = 0; number < count; ++number) {
    Dims chosen(sizes.size());
    for (int64_t i = length(sizes) - 1, rest = number; i >= 0; rest /= length(sizes[i--].values))
      chosen[i] = sizes[i].values[rest % length(sizes[i].values)];
    writer.add(graph_for(chosen), {}, chosen);
  }
  writer.write(std::move(size_names));
}

}  // namespace hotforge::aot
