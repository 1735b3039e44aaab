#include "api/generated.h"

namespace hotforge {
namespace {

using api::Access;
using api::GeneratedKernel;
using api::GeneratedProgram;

const GeneratedProgram& program_of(const CompiledKernel& kernel) {
  const auto& program = Access::program(kernel);
  require(program && kernel.id >= 0 && kernel.id < length(program->kernels),
          "these are not kernels that a CodeGenerator returned");
  require(program->executable->options().device != DeviceKind::Metal, "Metal has no runtime yet");
  return *program;
}

bool are_these(const std::vector<CompiledKernel>& kernels, const std::vector<int>& ids,
               const GeneratedProgram& program) {
  return std::ranges::equal(kernels, ids, [&](const CompiledKernel& kernel, int id) {
    return Access::program(kernel).get() == &program && kernel.id == id;
  });
}

bool are_these(const std::vector<KernelArgument>& arguments, const std::vector<runtime::Port>& ports) {
  return std::ranges::equal(arguments, ports, [](const KernelArgument& argument, const runtime::Port& port) {
    return argument.buffer == port.storage && argument.offset == port.offset && argument.bytes == port.type.bytes();
  });
}

void apply_changes(const CompiledKernel& kernel, const GeneratedProgram& program, runtime::Relinker& relinker,
                   bool runs_by_tiles = false) {
  const GeneratedKernel& original = program.kernels[kernel.id];
  try {
    require(are_these(kernel.inputs, original.inputs) && are_these(kernel.outputs, original.outputs) &&
                are_these(kernel.inner, original.inner, program),
            "its inputs, outputs and inner kernels have to stay those that were generated");
    const auto& [grid, block, shared_bytes] = kernel.launch;
    const bool is_relaunched = std::tie(grid, block, shared_bytes) !=
                               std::tie(original.launch.grid, original.launch.block, original.launch.shared_bytes);
    require(original.where.step != nullptr || (!is_relaunched && kernel.code.empty()), "it does nothing");
    if (kernel.code != original.code) {
      require(kernel.kind != KernelKind::Group, "a group's code is that of its inner kernels, so change theirs");
      relinker.set_code(original.where, kernel.code);
    }
    if (is_relaunched) {
      require(!runs_by_tiles, "its group is what is launched, so change the group's launch");
      require(grid[1] == 1 && grid[2] == 1 && block[1] == 1 && block[2] == 1, "a launch has one axis");
      relinker.set_geometry(original.where, {grid[0], block[0], shared_bytes});
    }
  } catch (const Error& error) {
    fail("kernel {} ({}): {}", kernel.id, kernel.name, error.what());
  }
  for (const CompiledKernel& inner : kernel.inner)
    apply_changes(inner, program, relinker, kernel.kind == KernelKind::Group);
}

void describe(const std::vector<runtime::Port>& ports, std::string_view stem, std::vector<TensorType>& types,
              std::vector<std::string>& names) {
  for (const runtime::Port& port : ports) {
    types.push_back(api::from_ir(port.type));
    names.push_back(fmt::format("{}{}", stem, names.size()));
  }
}

}  // namespace

Executable CodeGenerator::link(const std::vector<CompiledKernel>& kernels) {
  require(!kernels.empty(), "there are no kernels to link");
  const GeneratedProgram& program = program_of(kernels[0]);
  require(are_these(kernels, program.outermost, program),
          "link needs all the kernels of one program, in their order; link_alone takes one");
  runtime::Relinker relinker(program.executable);
  for (const CompiledKernel& kernel : kernels) apply_changes(kernel, program, relinker);
  return Access::make<Executable>(std::make_shared<api::ExecutableData>(program.signature, relinker.finish()));
}

Executable CodeGenerator::link_alone(const CompiledKernel& kernel) {
  const GeneratedProgram& program = program_of(kernel);
  const GeneratedKernel& original = program.kernels[kernel.id];
  require(original.where.step != nullptr && kernel.kind != KernelKind::Loop && kernel.kind != KernelKind::Branch &&
              (original.inner.empty() || original.where.step->kind == kernel::Step::Kind::Group),
          "kernel {} ({}) has no inputs and outputs of its own; link one of its inner kernels", kernel.id, kernel.name);
  runtime::Relinker relinker(program.executable, original.where, original.inputs, original.outputs);
  apply_changes(kernel, program, relinker);
  api::Signature signature;
  describe(original.inputs, "arg", signature.inputs, signature.input_names);
  describe(original.outputs, "result", signature.outputs, signature.output_names);
  return Access::make<Executable>(std::make_shared<api::ExecutableData>(std::move(signature), relinker.finish()));
}

}  // namespace hotforge
