#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Scalar.h>

#include <unordered_set>

#include "backends/llvm/emit.h"
#include "backends/llvm/native.h"
#include "backends/llvm/split_blocks.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::native {
namespace {

/// The features are those that the ISA stands for, whatever else the processor has; its name only tunes the code.
std::string baseline_cpu([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::Avx512 ? "x86-64-v4" : isa == Isa::Avx2 ? "x86-64-v3" : "x86-64";
#else
  return "generic";
#endif
}

llvm::Function& start_function(Function& function, llvm::Module& module, const std::string& name,
                               llvm::FunctionType* type) {
  llvm::Function* entry = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  entry->setDoesNotThrow();
  if (entry->getReturnType()->isIntegerTy(1)) entry->addRetAttr(llvm::Attribute::ZExt);
  entry->addFnAttr("tune-cpu", llvm::sys::getHostCPUName());
  entry->addFnAttr("prefer-vector-width", std::to_string(8 * vector_bytes(function.isa)));
  entry->addFnAttr("denormal-fp-math", "preserve-sign,preserve-sign");
  function.builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", entry));
  return *entry;
}

void add_function(llvm::Module& module, const std::string& name, const kernel::Kernel& kernel, Isa isa) {
  Function function(module.getContext(), isa);
  llvm::IRBuilder<>& b = function.builder;
  llvm::Function& entry =
      start_function(function, module, name,
                     llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getInt64Ty(), b.getInt64Ty()}, false));
  std::vector<Pointer> buffers;
  for (size_t i = 0; i < kernel.buffers.size(); ++i)
    buffers.push_back({b.CreateLoad(b.getPtrTy(), b.CreateConstGEP1_64(b.getPtrTy(), entry.getArg(0), i))});
  emit_kernel(function, kernel, buffers, entry.getArg(1), entry.getArg(2));
  b.CreateRetVoid();
}

void add_function(llvm::Module& module, const std::string& name, const kernel::NativeLoop& loop, Isa isa) {
  Function function(module.getContext(), isa);
  llvm::IRBuilder<>& b = function.builder;
  llvm::Function& entry =
      start_function(function, module, name, llvm::FunctionType::get(b.getInt1Ty(), {b.getPtrTy()}, false));
  emit_loop(function, loop, entry.getArg(0));
}

/// The code is emitted vectorised and simplified, so a few passes do.
void clean_up(llvm::Module& module, const llvm::TargetMachine& machine) {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createSROAPass(false));
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createDeadCodeEliminationPass());
  passes.run(module);
}

class Compiler {
 public:
  std::string compile(Isa isa, Format format, llvm::function_ref<void(llvm::Module&)> fill) {
    const std::lock_guard lock(mutex_);
    const FloatMode mode(FloatMode::Subnormals::Keep);
    llvm::TargetMachine& machine = machine_for(isa);
    llvm::LLVMContext context;
    llvm::Module module("hotforge", context);
    module.setTargetTriple(machine.getTargetTriple());
    module.setDataLayout(machine.createDataLayout());
    fill(module);

    llvm::SmallString<0> output;
    llvm::raw_svector_ostream stream(output);
    if (llvm::verifyModule(module, &stream)) bug("invalid LLVM IR: {}", output.c_str());
    clean_up(module, machine);
    for (llvm::Function& function : module) split_blocks(function, isa);
    if (format == Format::LlvmIr) {
      module.print(stream, nullptr);
    } else {
      llvm::legacy::PassManager passes;
      const auto file_type =
          format == Format::Object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
      if (machine.addPassesToEmitFile(passes, stream, nullptr, file_type))
        bug("LLVM cannot emit code for this machine");
      passes.run(module);
    }
    return std::string(output);
  }

 private:
  llvm::TargetMachine& machine_for(Isa isa) {
    std::unique_ptr<llvm::TargetMachine>& machine = machines_[static_cast<int>(isa)];
    if (machine) return *machine;
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    const llvm::Triple triple(llvm::sys::getProcessTriple());
    std::string error;
    const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
    if (target == nullptr) bug("{}", error);
    llvm::TargetOptions options;
    options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
    machine.reset(target->createTargetMachine(triple, baseline_cpu(isa), "", options, llvm::Reloc::PIC_,
                                              llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
    return *machine;
  }

  ForkSafeMutex mutex_{ForkSafeMutex::Level::Outer};
  std::array<std::unique_ptr<llvm::TargetMachine>, 3> machines_;
};

Compiler& compiler() {
  static auto* instance = new Compiler;
  return *instance;
}

}  // namespace

std::string compile(const kernel::Kernel& kernel, Isa isa, Format format) {
  return compiler().compile(isa, format,
                            [&](llvm::Module& module) { add_function(module, kEntrySymbol, kernel, isa); });
}

std::string compile(const kernel::NativeLoop& loop, Isa isa, Format format) {
  return compiler().compile(isa, format, [&](llvm::Module& module) { add_function(module, kEntrySymbol, loop, isa); });
}

std::string listing(const kernel::Plan& plan, Isa isa, Format format) {
  return compiler().compile(isa, format, [&](llvm::Module& module) {
    std::unordered_set<Digest, DigestHash> listed;
    const auto add = [&](ir::Op op, const auto& code) {
      if (listed.insert(code.digest).second) add_function(module, kernel::code_name(op, code.digest), code, isa);
    };
    kernel::for_each_step(plan.steps, [&](const kernel::Step& step) {
      if (step.kernel) add(step.op, *step.kernel);
      if (kernel::LoopBinding binding; step.kind == kernel::Step::Kind::While && kernel::can_compile_loop(step))
        add(step.op, kernel::extract_loop(plan, step, binding));
    });
  });
}

std::string host_description() { return llvm::sys::getHostCPUName().str(); }

}  // namespace hotforge::native
