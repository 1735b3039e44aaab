#include "runtime/dump.h"

#include <filesystem>

#include "backends/llvm/native.h"
#include "import/files.h"
#include "import/npy.h"
#include "ir/print.h"
#include "kernel/plan_text.h"
#include "runtime/gpu_program.h"

namespace hotforge::runtime {

namespace {

std::string replay_script(const Options& options, const ir::Program& program) {
  constexpr std::array kStrategies = {"none", "conservative", "default", "aggressive"};
  std::string arguments;
  for (int i = 0; i < program.graph.parameter_count; ++i) arguments += fmt::format(" \"$here/arg{}.npy\"", i);
  return fmt::format(
      "#!/bin/sh\n# Runs the saved call again. Takes more options of `hotforge run`, such as -o.\nhere=$(dirname "
      "\"$0\")\n"
      "HOTFORGE_DUMP_DIR= HOTFORGE_OPT={} HOTFORGE_ISA={} HOTFORGE_DEVICE={} HOTFORGE_CHECK_NANS={:d} \\\n"
      "  exec hotforge run --fusion {} \"$here/00-input.mlir\"{} \"$@\"\n",
      static_cast<int>(options.level), isa_name(options.isa), device_name(options.device), options.check_nans,
      kStrategies[static_cast<int>(options.fusion.strategy)], arguments);
}

}  // namespace

Dump::Dump(const Options& options, const ir::Program& program) {
  if (options.dump_dir.empty()) return;
  std::string name = program.name.substr(0, 64);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  folder_ = fmt::format("{}/{}-{}", options.dump_dir, name, ir::digest(program).to_string().substr(0, 8));
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  require(!error, "cannot make {} for HOTFORGE_DUMP_DIR: {}", folder_, error.message());
  write("input.mlir", ir::print(program, {.locations = true}));
  import::write_file(folder_ + "/replay", {replay_script(options, program)});
  std::filesystem::permissions(folder_ + "/replay", std::filesystem::perms::owner_exec,
                               std::filesystem::perm_options::add, error);
}

void Dump::graph(std::string_view stage, const ir::Graph& graph) {
  if (!folder_.empty()) write(fmt::format("{}.mlir", stage), ir::print(graph));
}

void Dump::plan(const Executable& executable) {
  if (folder_.empty()) return;
  write("plan.txt", kernel::print(executable.plan()));
  const Options& options = executable.options();
  if (const GpuProgram* gpu = executable.gpu())
    return write(fmt::format("kernels.{}", gpu::dialect_of(options.device).extension), gpu->source());
  write("native.s", native::listing(executable.plan(), options.isa, native::Format::Assembly));
}

void Dump::write(std::string_view name, const std::string& text) {
  import::write_file(fmt::format("{}/{:02}-{}", folder_, next_++, name), {text});
}

void dump_arguments(const std::string& folder, const Executable& executable, std::span<const Argument> arguments) {
  for (ir::Value i = 0; i < length(arguments); ++i) {
    const ir::Type& type = executable.graph().type(i);
    Allocation copy;
    if (arguments[i].on_device)
      copy = download(*device_memory(executable.options().device), arguments[i].data, type.bytes());
    import::write_npy(fmt::format("{}/arg{}.npy", folder, i), type,
                      arguments[i].on_device ? copy.data() : arguments[i].data);
  }
}

}  // namespace hotforge::runtime
