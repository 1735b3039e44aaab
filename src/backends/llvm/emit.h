#pragma once

#include <span>

#include "backends/llvm/memory_access.h"
#include "kernel/native_loop.h"

namespace hotforge::native {

/// The function being emitted.
struct Function {
  Function(llvm::LLVMContext& context, Isa isa)
      : builder(context), arithmetic(builder, isa), memory(builder, arithmetic, isa), isa(isa) {}

  llvm::IRBuilder<> builder;
  Arithmetic arithmetic;
  MemoryAccess memory;
  Isa isa;
};

/// Emits the kernel's body, already vectorised. Short loops with constant bounds come out unrolled.
void emit_kernel(Function& function, const kernel::Kernel& kernel, std::span<const Pointer> buffers, Value* begin,
                 Value* end);

/// Emits the whole body of a LoopFunction.
void emit_loop(Function& function, const kernel::NativeLoop& loop, Value* context);

/// Adds a KernelFunction or a LoopFunction.
void add_function(llvm::Module& module, const std::string& name, const kernel::Kernel& kernel, Isa isa);
void add_function(llvm::Module& module, const std::string& name, const kernel::NativeLoop& loop, Isa isa);

struct ImageParts;
void emit_image(llvm::Module& module, const ImageParts& parts);

std::string baseline_cpu(Isa isa);

}  // namespace hotforge::native
