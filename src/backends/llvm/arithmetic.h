#pragma once

#include <llvm/IR/IRBuilder.h>

#include "kernel/number.h"
#include "support/cpu.h"

namespace hotforge::native {

using llvm::Value;

/// Emits elementwise ops, with the results that kernel/scalar.h defines. Operands may mix scalars and vectors.
class Arithmetic : public kernel::Emitter {
 public:
  Arithmetic(llvm::IRBuilder<>& builder, Isa isa) : b_(builder), isa_(isa) {}

  /// A boolean is an i1 here, and a byte in memory.
  llvm::Type* type_of(ir::DType type) const;
  Value* constant(ir::DType type, uint64_t bits) const;
  Value* compute(ir::Op op, ir::DType result, ir::DType type, Value* a, Value* b = nullptr, Value* c = nullptr);
  Value* spread(Value* x, unsigned width);
  /// Memory in the function's frame.
  Value* stack_memory(int64_t bytes);
  llvm::BasicBlock* new_block() const;

  Handle emit_constant(ir::DType type, uint64_t bits) override {
    return reinterpret_cast<Handle>(constant(type, bits));
  }
  Handle emit(ir::Op op, ir::DType result, ir::DType type, Handle a, Handle b, Handle c) override;

 private:
  Value* on_floats(ir::Op op, Value* a, Value* b, Value* c);
  Value* on_integers(ir::Op op, bool is_signed, Value* a, Value* b);
  Value* quotient(bool is_signed, Value* a, Value* b);
  Value* convert_half(ir::Op op, Value* x);
  Value* extremum(ir::Op op, Value* a, Value* b);
  Value* compare(ir::Op op, ir::DType type, Value* a, Value* b);
  Value* convert(Value* x, ir::DType from, ir::DType to);
  Value* function(ir::Op op, ir::DType type, Value* x, Value* y);
  Value* expand_function(ir::Op op, ir::DType type, Value* x, Value* y);
  llvm::Function* subroutine(ir::Op op, ir::DType type, llvm::Type* lanes);
  Value* select(Value* test, Value* a, Value* b);
  Value* opaque(Value* x);

  llvm::IRBuilder<>& b_;
  Isa isa_;
  int expansions_ = 0;
};

/// The number of lanes, or 0 for a scalar.
inline unsigned width_of(const Value* x) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(x->getType());
  return vector != nullptr ? vector->getNumElements() : 0;
}

}  // namespace hotforge::native
