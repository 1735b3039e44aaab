#include "api/generated.h"
#include "inspect/steps.h"
#include "inspect/units.h"
#include "kernel/plan_text.h"
#include "runtime/linker.h"

namespace hotforge {
namespace {

using api::Access;
using kernel::Step;

KernelKind kind_of(Step::Kind kind) {
  switch (kind) {
    case Step::Kind::Kernel: return KernelKind::Generated;
    case Step::Kind::Routine: return KernelKind::Library;
    case Step::Kind::Copy:
    case Step::Kind::Swap: return KernelKind::Copy;
    case Step::Kind::While: return KernelKind::Loop;
    case Step::Kind::Case: return KernelKind::Branch;
    case Step::Kind::Group: return KernelKind::Group;
  }
  return {};
}

/// The value whose memory is that of an access, if that is known.
ir::Value value_behind(const Step& step, size_t access) {
  const kernel::Origin& origin = step.origin;
  if (access >= origin.buffers.size()) return step.work && !origin.roots.empty() ? origin.roots[0].first : ir::kNoValue;
  ir::Value value = origin.buffers[access];
  // A routine reads through transposes.
  while (step.work && (*origin.graph)[value].op == ir::Op::Transpose) value = (*origin.graph)[value].operands[0];
  return value;
}

/// Describes the steps of an executable, which is what later runs.
class Describer {
 public:
  Describer(const Graph& source, std::shared_ptr<const runtime::Executable> executable)
      : program_(std::make_shared<api::GeneratedProgram>(api::Signature(source), std::move(executable))),
        executable_(*program_->executable) {
    if (const exec::Program* bound = executable_.program())
      exec::for_each_task(bound->body(), [&](const exec::Task& task) { tasks_[task.step] = &task; });
  }

  std::vector<CompiledKernel> run() {
    std::vector<CompiledKernel> kernels;
    for (const inspect::Unit& unit : inspect::units_of(executable_)) kernels.push_back(describe(unit));
    // A program with nothing to compute still needs something to link.
    if (kernels.empty()) kernels.push_back(describe({"nothing", Step::Kind::Copy}));
    for (const CompiledKernel& kernel : kernels) program_->outermost.push_back(kernel.id);
    return kernels;
  }

 private:
  CompiledKernel describe(const inspect::Unit& unit) {
    CompiledKernel kernel;
    Access::program(kernel) = program_;
    kernel.id = static_cast<int>(program_->kernels.size());
    program_->kernels.emplace_back();
    kernel.name = unit.name;
    kernel.kind = kind_of(unit.kind);
    for (const Step* step : unit.steps) add_step(kernel, *step, unit.steps.size() > 1);
    if (unit.command != nullptr && unit.command->launch.kernel) {
      const gpu::Launch& launch = unit.command->launch;
      kernel.code = gpu::source_of({&launch.kernel, 1}, executable_.options().device);
      kernel.launch = {{launch.blocks, 1, 1}, {launch.threads, 1, 1}, launch.shared_bytes};
    } else if (unit.command == nullptr && !unit.steps.empty()) {
      add_cpu_code(kernel, *tasks_.at(unit.steps[0]));
    }
    for (const inspect::Unit& inner : unit.inner) {
      kernel.inner.push_back(describe(inner));
      if (unit.kind != Step::Kind::Group) continue;
      add_step(kernel, *inner.steps[0], true);
      kernel.code += kernel.inner.back().code;
    }
    api::GeneratedKernel& original =
        program_->kernels[kernel.id] = {{unit.steps.empty() ? nullptr : unit.steps[0], unit.command},
                                        kernel.code,
                                        kernel.launch,
                                        ports_of(unit, kernel.inputs),
                                        ports_of(unit, kernel.outputs)};
    for (const CompiledKernel& inner : kernel.inner) original.inner.push_back(inner.id);
    return kernel;
  }

  /// An argument has the type of the value that it holds, or is bytes if it holds part of one.
  static std::vector<runtime::Port> ports_of(const inspect::Unit& unit, const std::vector<KernelArgument>& arguments) {
    std::vector<runtime::Port> ports;
    for (const auto [storage, offset, bytes] : arguments) {
      runtime::Port& port = ports.emplace_back(storage, offset, ir::Type{ir::DType::U8, {bytes}});
      const auto look_in = [&](const Step& step) {
        for (size_t i = 0; i < step.accesses.size(); ++i) {
          const ir::Value value = value_behind(step, i);
          if (value != ir::kNoValue && step.accesses[i].storage == port.storage &&
              step.accesses[i].offset == port.offset && step.origin.graph->type(value).bytes() == port.type.bytes())
            port.type = step.origin.graph->type(value);
        }
      };
      for (const Step* step : unit.steps) {
        look_in(*step);
        for (const kernel::Steps& block : step->blocks) kernel::for_each_step(block, look_in);
      }
    }
    return ports;
  }

  /// What merged steps pass to each other is not an input, nor an output if it exists only a tile at a time.
  void add_step(CompiledKernel& kernel, const Step& step, bool merged) const {
    const auto scope = api::scope_of({program_, step.origin.graph});
    for (const ir::Value value : inspect::nodes_of(step)) kernel.nodes.push_back(Access::node(scope, value));
    for (const kernel::Access& access : step.accesses) {
      if (merged && executable_.plan().storages[access.storage].kind == kernel::Storage::Kind::Scratch) continue;
      const auto lacks = [&](const std::vector<KernelArgument>& list) {
        return !merged || std::ranges::none_of(list, [&](const KernelArgument& other) {
          return other.buffer == access.storage && other.offset <= access.offset &&
                 access.offset + access.bytes <= other.offset + other.bytes;
        });
      };
      const KernelArgument argument{access.storage, access.offset, access.bytes};
      if (access.reads && lacks(kernel.inputs) && lacks(kernel.outputs)) kernel.inputs.push_back(argument);
      if (access.writes && lacks(kernel.outputs)) kernel.outputs.push_back(argument);
    }
  }

  void add_cpu_code(CompiledKernel& kernel, const exec::Task& task) {
    kernel.launch = {{task.pieces, 1, 1}, {task.piece, 1, 1}, task.step->scratch_bytes};
    if (executable_.options().tier == runtime::Tier::Interpreter) {
      if (task.code) kernel.code = kernel::print(*task.step->kernel);
    } else if (const runtime::Code* code = runtime::code_of(task); code != nullptr && !task.inlined) {
      std::string& text = assembly_[code];
      if (text.empty()) text = code->compile(native::Format::Assembly);
      kernel.code = text;
    }
  }

  std::shared_ptr<api::GeneratedProgram> program_;
  const runtime::Executable& executable_;
  std::unordered_map<const Step*, const exec::Task*> tasks_;
  std::unordered_map<const runtime::Code*, std::string> assembly_;
};

std::vector<CompiledKernel> generate_for(const KernelModule& module, Device device, runtime::Tier tier) {
  const api::ModuleData& data = Access::data(module);
  if (data.lowered->options().device != static_cast<DeviceKind>(device)) {
    CompileOptions options = data.options;
    options.device = device;
    return generate_for(lower(data.source, options), device, tier);
  }
  return Describer(data.source, std::make_shared<const runtime::Executable>(data.lowered, tier)).run();
}

}  // namespace

KernelModule lower(const Graph& graph, const CompileOptions& options) {
  Graph changed = graph;
  options.passes.run(changed);
  runtime::Options planning = api::options_for(changed, api::to_runtime(options));
  planning.tier = runtime::Tier::Interpreter;
  auto lowered = std::make_shared<const runtime::Executable>(api::undonated(changed), planning);
  return Access::make<KernelModule>(std::make_shared<const api::ModuleData>(graph, options, std::move(lowered)));
}

Graph KernelModule::graph() const {
  const api::ModuleData& data = Access::data(*this);
  return api::with_body(data.source, data.lowered->graph());
}

std::string KernelModule::to_string() const { return kernel::print(Access::data(*this).lowered->plan()); }

std::vector<CompiledKernel> CodeGenerator::generate(const Graph& graph) const {
  return generate_from_ir(lower(graph, {.device = device_}));
}

std::vector<CompiledKernel> CodeGenerator::generate_from_ir(const KernelModule& module) const {
  // A GPU's driver compiles the source when the kernels are linked, so that generating needs none.
  return generate_for(module, device_, device_ == Device::Cpu ? runtime::Tier::Native : runtime::Tier::Auto);
}

std::vector<CompiledKernel> CodeGenerator::generate_interpreter(const Graph& graph) const {
  return generate_interpreter_from_ir(lower(graph, {.device = Device::Cpu}));
}

std::vector<CompiledKernel> CodeGenerator::generate_interpreter_from_ir(const KernelModule& module) const {
  return generate_for(module, Device::Cpu, runtime::Tier::Interpreter);
}

}  // namespace hotforge
