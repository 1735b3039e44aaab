#include "runtime/dump.h"

#include <filesystem>
#include <fstream>

#include "backends/llvm/native.h"
#include "ir/print.h"

namespace hotforge::runtime {

Dump::Dump(const std::string& directory, const ir::Program& program) {
  if (directory.empty()) return;
  std::string name = program.name.substr(0, 64);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  folder_ = fmt::format("{}/{}-{}", directory, name, ir::digest(program).to_string().substr(0, 8));
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  require(!error, "cannot make {} for HOTFORGE_DUMP_DIR: {}", folder_, error.message());
  write("input.mlir", ir::print(program));
}

void Dump::graph(std::string_view stage, const ir::Graph& graph) {
  if (!folder_.empty()) write(fmt::format("{}.mlir", stage), ir::print(graph));
}

void Dump::plan(const kernel::Plan& plan, Isa isa) {
  if (folder_.empty()) return;
  write("plan.txt", kernel::print(plan));
  std::string assembly;
  kernel::for_each_step(plan.steps, [&](const kernel::Step& step) {
    if (step.kernel)
      assembly += fmt::format("# kernel {}\n{}", step.kernel->digest.to_string(),
                              native::compile(*step.kernel, isa, native::Format::Assembly));
    if (kernel::LoopBinding binding; step.kind == kernel::Step::Kind::While && kernel::can_compile_loop(step)) {
      assembly +=
          "# while\n" + native::compile(kernel::extract_loop(plan, step, binding), isa, native::Format::Assembly);
    }
  });
  write("native.s", assembly);
}

void Dump::write(std::string_view name, const std::string& text) {
  const std::string path = fmt::format("{}/{:02}-{}", folder_, next_++, name);
  require((std::ofstream(path) << text << std::flush).good(), "cannot write {} for HOTFORGE_DUMP_DIR", path);
}

}  // namespace hotforge::runtime
