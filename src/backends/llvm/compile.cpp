#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Scalar.h>

#include "backends/llvm/emit.h"
#include "backends/llvm/native.h"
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

class Compiler {
 public:
  std::string compile(Isa isa, Format format, llvm::function_ref<llvm::FunctionType*(llvm::IRBuilder<>&)> signature,
                      llvm::function_ref<void(Function&, llvm::Function&)> body) {
    const std::lock_guard lock(mutex_);
    const FloatMode mode(FloatMode::Subnormals::Keep);
    llvm::TargetMachine& machine = machine_for(isa);
    llvm::LLVMContext context;
    llvm::Module module("hotforge", context);
    module.setTargetTriple(machine.getTargetTriple());
    module.setDataLayout(machine.createDataLayout());
    Function function(context, isa);
    llvm::Function* entry =
        llvm::Function::Create(signature(function.builder), llvm::Function::ExternalLinkage, kEntrySymbol, module);
    entry->setDoesNotThrow();
    if (entry->getReturnType()->isIntegerTy(1)) entry->addRetAttr(llvm::Attribute::ZExt);
    entry->addFnAttr("tune-cpu", llvm::sys::getHostCPUName());
    entry->addFnAttr("prefer-vector-width", std::to_string(8 * vector_bytes(isa)));
    entry->addFnAttr("denormal-fp-math", "preserve-sign,preserve-sign");
    function.builder.SetInsertPoint(llvm::BasicBlock::Create(context, "", entry));
    body(function, *entry);

    llvm::SmallString<0> output;
    llvm::raw_svector_ostream stream(output);
    if (llvm::verifyFunction(*entry, &stream)) bug("invalid LLVM IR: {}", output.c_str());
    // The code is emitted vectorised and simplified, so a few clean-up passes do.
    llvm::legacy::PassManager passes;
    passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
    passes.add(llvm::createSROAPass(false));
    passes.add(llvm::createEarlyCSEPass());
    passes.add(llvm::createCFGSimplificationPass());
    passes.add(llvm::createDeadCodeEliminationPass());
    const auto file_type =
        format == Format::Object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
    if (format != Format::LlvmIr && machine.addPassesToEmitFile(passes, stream, nullptr, file_type))
      bug("LLVM cannot emit code for this machine");
    passes.run(module);
    if (format == Format::LlvmIr) module.print(stream, nullptr);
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
  const auto signature = [](llvm::IRBuilder<>& b) {
    return llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getInt64Ty(), b.getInt64Ty()}, false);
  };
  return compiler().compile(isa, format, signature, [&](Function& function, llvm::Function& entry) {
    llvm::IRBuilder<>& b = function.builder;
    std::vector<Pointer> buffers;
    for (size_t i = 0; i < kernel.buffers.size(); ++i)
      buffers.push_back({b.CreateLoad(b.getPtrTy(), b.CreateConstGEP1_64(b.getPtrTy(), entry.getArg(0), i))});
    emit_kernel(function, kernel, buffers, entry.getArg(1), entry.getArg(2));
    b.CreateRetVoid();
  });
}

std::string compile(const kernel::NativeLoop& loop, Isa isa, Format format) {
  const auto signature = [](llvm::IRBuilder<>& b) {
    return llvm::FunctionType::get(b.getInt1Ty(), {b.getPtrTy()}, false);
  };
  return compiler().compile(isa, format, signature, [&](Function& function, llvm::Function& entry) {
    emit_loop(function, loop, entry.getArg(0));
  });
}

std::string host_description() { return llvm::sys::getHostCPUName().str(); }

}  // namespace hotforge::native
