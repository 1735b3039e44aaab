#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Scalar.h>
#include <pthread.h>

#include <thread>
#include <unordered_set>

#include "backends/llvm/emit.h"
#include "backends/llvm/headroom.h"
#include "backends/llvm/image.h"
#include "backends/llvm/native.h"
#include "backends/llvm/skip_unchosen.h"
#include "backends/llvm/split_blocks.h"
#include "kernel/general.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::native {
namespace {

/// What a compile is taken to need: about twice the most that was seen.
constexpr int64_t kLeastBytes = 16 << 20;
constexpr int64_t kBytesPerInstruction = 4 << 10;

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

/// The code is emitted vectorised and simplified, so a few passes do.
void add_clean_up(llvm::legacy::PassManager& passes, const llvm::TargetMachine& machine) {
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createSROAPass(false));
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createDeadCodeEliminationPass());
}

std::unique_ptr<llvm::TargetMachine> make_machine(Isa isa) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  const llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) bug("{}", error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(triple, baseline_cpu(isa), "", options,
                                                                          llvm::Reloc::PIC_, llvm::CodeModel::Small,
                                                                          llvm::CodeGenOptLevel::Default));
}

/// A child forked while LLVM holds one of its own locks would hang there, so fork() has to wait. But LLVM holds none
/// between two passes, where it asks this gate: a compile stands aside there until the fork is done.
class ForkGate : public llvm::OptPassGate {
 public:
  ForkGate() {
    // Registered after the mutex's handlers, so that the first of these runs before fork() waits for the mutex.
    pthread_atfork([] { ++forks_; }, [] { --forks_; }, [] { forks_ = 0; });
  }

  bool isEnabled() const override { return forks_ > 0; }

  bool shouldRunPass(llvm::StringRef, llvm::StringRef) const override {
    mutex.unlock();
    while (forks_ > 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
    mutex.lock();
    return true;
  }

  mutable ForkSafeMutex mutex{ForkSafeMutex::Level::Outer};

 private:
  static inline std::atomic<int> forks_{0};
};

/// Leaves out the passes that would make our code no faster.
class PassFilter : public llvm::OptPassGate {
 public:
  PassFilter(const ForkGate& forks, bool is_general) : forks_(forks), is_general_(is_general) {}

  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef name, llvm::StringRef code) const override {
    if (forks_.isEnabled()) forks_.shouldRunPass(name, code);
    // It turns selects into branches, which data would mispredict.
    if (name == "X86 cmov Conversion") return false;
    // Where strides are arguments, these take nearly half of the compile.
    return !is_general_ || !(name == "Loop Strength Reduction" || name.starts_with("Post RA") ||
                             name.ends_with("Instruction Scheduler"));
  }

 private:
  const ForkGate& forks_;
  bool is_general_;
};

/// All of LLVM's objects for one compile, so that they can be abandoned together.
struct Job {
  std::string run(Isa isa, Format format, llvm::function_ref<void(llvm::Module&)> fill) {
    if (!machine) machine = make_machine(isa);
    module.setTargetTriple(machine->getTargetTriple());
    module.setDataLayout(machine->createDataLayout());
    fill(module);
    require_headroom(kLeastBytes + module.getInstructionCount() * kBytesPerInstruction);
    if (llvm::verifyModule(module, &stream)) bug("invalid LLVM IR: {}", output.c_str());
    add_clean_up(clean_up, *machine);
    clean_up.run(module);
    for (llvm::Function& function : module) skip_unchosen(function), split_blocks(function, isa);
    if (format == Format::LlvmIr) {
      module.print(stream, nullptr);
    } else {
      const auto file_type =
          format == Format::Object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
      if (machine->addPassesToEmitFile(emission, stream, nullptr, file_type))
        bug("LLVM cannot emit code for this machine");
      emission.run(module);
    }
    return std::string(output);
  }

  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  llvm::Module module{"hotforge", context};
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream{output};
  llvm::legacy::PassManager clean_up;
  llvm::legacy::PassManager emission;
};

class Compiler {
 public:
  std::string compile(Isa isa, Format format, llvm::function_ref<void(llvm::Module&)> fill, bool is_general = false) {
    const std::lock_guard lock(gate_.mutex);
    const FloatMode mode(FloatMode::Subnormals::Keep);
    require_headroom(kLeastBytes);
    std::unique_ptr<Job> job;
    try {
      job = std::make_unique<Job>();
      job->context.setOptPassGate(is_general ? general_filter_ : filter_);
      // The job takes the machine, because another may start while it stands aside.
      std::unique_ptr<llvm::TargetMachine>& spare = machines_[static_cast<int>(isa)];
      job->machine = std::move(spare);
      std::string output = job->run(isa, format, fill);
      spare = std::move(job->machine);
      return output;
    } catch (const std::bad_alloc&) {
      std::ignore = job.release();
      give_up_llvm();
    }
  }

 private:
  ForkGate gate_;
  PassFilter filter_{gate_, false};
  PassFilter general_filter_{gate_, true};
  std::array<std::unique_ptr<llvm::TargetMachine>, 3> machines_;
};

Compiler& compiler() {
  static auto* instance = new Compiler;
  return *instance;
}

}  // namespace

/// The features are those that the ISA stands for, whatever else the processor has; its name only tunes the code.
std::string baseline_cpu([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::Avx512 ? "x86-64-v4" : isa == Isa::Avx2 ? "x86-64-v3" : "x86-64";
#else
  return "generic";
#endif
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

std::string compile_image(const ImageParts& parts) {
  return compiler().compile(parts.isa, Format::Object, [&](llvm::Module& module) { emit_image(module, parts); });
}

std::string compile(const kernel::Kernel& kernel, Isa isa, Format format) {
  return compiler().compile(
      isa, format, [&](llvm::Module& module) { add_function(module, kEntrySymbol, kernel, isa); },
      kernel::is_general(kernel));
}

std::string compile(const kernel::NativeLoop& loop, Isa isa, Format format) {
  return compiler().compile(isa, format, [&](llvm::Module& module) { add_function(module, kEntrySymbol, loop, isa); });
}

std::string assemble(const std::string& text, Isa isa) {
  std::string first_error;
  const auto note = [](const llvm::DiagnosticInfo* info, void* context) {
    std::string& error = *static_cast<std::string*>(context);
    if (info->getSeverity() != llvm::DS_Error || !error.empty()) return;
    const auto* located = llvm::dyn_cast<llvm::DiagnosticInfoSrcMgr>(info);
    error = located == nullptr
                ? "the assembler has refused it"
                : fmt::format("line {}: {}", located->getSMDiag().getLineNo(), located->getSMDiag().getMessage().str());
  };
  std::string object = compiler().compile(isa, Format::Object, [&](llvm::Module& module) {
    llvm::InitializeNativeTargetAsmParser();
    module.getContext().setDiagnosticHandlerCallBack(note, &first_error);
    module.setModuleInlineAsm(text);
  });
  require(first_error.empty(), "{}", first_error);
  return object;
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
