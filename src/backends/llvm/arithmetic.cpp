#include "backends/llvm/arithmetic.h"

#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include "backends/llvm/native.h"
#include "kernel/large_angles.h"

namespace hotforge::native {
namespace {

using ir::DType;
using ir::Op;
namespace intrinsic = llvm::Intrinsic;

/// Further math functions are calls. LLVM's time grows with the square of their number, as their constants stay live
/// across each other's rare paths: 600 took 5 s. So much code would also overflow the instruction cache.
constexpr int kMostExpansions = 64;

Value* from_handle(kernel::Emitter::Handle handle) { return std::bit_cast<Value*>(handle); }

/// The float constant that `x` holds in every lane, or null.
const llvm::ConstantFP* number_in(const Value* x) {
  const auto* constant = llvm::dyn_cast_or_null<llvm::Constant>(x);
  if (constant != nullptr && width_of(x) > 0) constant = constant->getSplatValue();
  return llvm::dyn_cast_or_null<llvm::ConstantFP>(constant);
}

/// Whether `x` is known to hold no subnormal, as the result of arithmetic never does.
bool is_flushed(const Value* x, int depth = 0) {
  if (const llvm::ConstantFP* number = number_in(x)) return !number->getValueAPF().isDenormal();
  if (const auto* choice = llvm::dyn_cast<llvm::SelectInst>(x)) {
    return depth < 2 && is_flushed(choice->getTrueValue(), depth + 1) && is_flushed(choice->getFalseValue(), depth + 1);
  }
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(x);
  return call != nullptr ? call->getIntrinsicID() == intrinsic::fma : llvm::isa<llvm::BinaryOperator>(x);
}

/// Whether LLVM could drop an operation with this constant, and with it the flushing of a subnormal.
bool is_neutral(const Value* x) {
  const llvm::ConstantFP* number = number_in(x);
  return number != nullptr && (number->isZero() || number->isExactlyValue(1) || number->isExactlyValue(-1));
}

}  // namespace

llvm::Type* Arithmetic::type_of(DType type) const {
  return type == DType::F32   ? b_.getFloatTy()
         : type == DType::F64 ? b_.getDoubleTy()
                              : b_.getIntNTy(ir::info(type).bits);
}

Value* Arithmetic::constant(DType type, uint64_t bits) const {
  return b_.CreateBitCast(b_.getIntN(ir::info(type).bits, ir::truncate_bits(type, bits)), type_of(type));
}

Value* Arithmetic::spread(Value* x, unsigned width) {
  return x == nullptr || width == 0 || width_of(x) > 0 ? x : b_.CreateVectorSplat(width, x);
}

Value* Arithmetic::stack_memory(int64_t bytes) {
  llvm::BasicBlock& entry = b_.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* memory =
      llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(llvm::ArrayType::get(b_.getInt8Ty(), bytes));
  memory->setAlignment(llvm::Align(std::min<uint64_t>(64, std::bit_ceil<uint64_t>(bytes))));
  return memory;
}

llvm::BasicBlock* Arithmetic::new_block() const {
  return llvm::BasicBlock::Create(b_.getContext(), "", b_.GetInsertBlock()->getParent());
}

kernel::Emitter::Handle Arithmetic::emit(Op op, DType result, DType type, Handle a, Handle b, Handle c) {
  return reinterpret_cast<Handle>(compute(op, result, type, from_handle(a), from_handle(b), from_handle(c)));
}

/// Hides a float from LLVM's algebra, at no cost in the machine code.
Value* Arithmetic::opaque(Value* x) { return b_.CreateArithmeticFence(x, x->getType()); }

Value* Arithmetic::compute(Op op, DType result, DType type, Value* a, Value* b, Value* c) {
  unsigned width = width_of(a);
  for (const Value* other : {b, c}) width = std::max(width, other != nullptr ? width_of(other) : 0);
  if (op == Op::Select) return select(a, spread(b, width), spread(c, width));
  a = spread(a, width);
  b = spread(b, width);
  c = spread(c, width);
  if (op == Op::Bitcast) return b_.CreateBitCast(a, a->getType()->getWithNewType(type_of(result)));
  if (ir::is_float(type)) {
    // LLVM folds constants without flushing subnormals.
    const auto is_constant = [](const Value* x) { return x == nullptr || llvm::isa<llvm::Constant>(x); };
    if (is_constant(a) && is_constant(b)) a = opaque(a);
    if (op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Div || op == Op::Fma) {
      for (Value** operand : {&a, &b}) *operand = is_neutral(*operand) ? opaque(*operand) : *operand;
    }
  }
  if (op == Op::Convert) return convert(a, type, result);
  if (ir::is_comparison(op)) return compare(op, type, a, b);
  if (!ir::is_float(type)) return on_integers(op, ir::is_signed(type), a, b);
  return kernel::math::is_function(op) ? function(op, type, a, b != nullptr ? b : a) : on_floats(op, a, b, c);
}

/// A select between the operands of its own comparison would become a min or max instruction, which flushes.
Value* Arithmetic::select(Value* test, Value* a, Value* b) {
  if (const auto* known = llvm::dyn_cast<llvm::Constant>(test);
      known != nullptr && (known->isAllOnesValue() || known->isNullValue()))
    return known->isNullValue() ? b : a;
  if (const auto* comparison = llvm::dyn_cast<llvm::FCmpInst>(test)) {
    const auto is_compared = [&](const Value* x) {
      return comparison->getOperand(0) == x || comparison->getOperand(1) == x || llvm::isa<llvm::Constant>(x);
    };
    if (a->getType()->isFPOrFPVectorTy() && is_compared(a) && is_compared(b) && !(is_flushed(a) && is_flushed(b)))
      (llvm::isa<llvm::Constant>(a) ? b : a) = opaque(llvm::isa<llvm::Constant>(a) ? b : a);
  }
  return b_.CreateSelect(test, a, b);
}

Value* Arithmetic::extremum(Op op, Value* a, Value* b) {
  // Against a normal constant, a tie has only one answer.
  if (const llvm::ConstantFP* constant = number_in(b); constant != nullptr && constant->getValueAPF().isNormal()) {
    return select(op == Op::Max ? b_.CreateFCmpOGT(b, a) : b_.CreateFCmpOLT(b, a), b, a);
  }
  // So it has against +0.
  if (const llvm::ConstantFP* constant = number_in(b); constant != nullptr && constant->getValueAPF().isPosZero())
    return op == Op::Max ? select(b_.CreateFCmpUGT(a, b), a, b) : select(b_.CreateFCmpOGT(a, b), b, a);
  llvm::Type* word = a->getType()->getWithNewType(b_.getIntNTy(a->getType()->getScalarSizeInBits()));
  Value* beats = op == Op::Max ? b_.CreateFCmpOGT(a, b) : b_.CreateFCmpOLT(a, b);
  Value* winner = b_.CreateSelect(b_.CreateOr(beats, b_.CreateFCmpUNO(a, a)), opaque(a), b);
  Value* tie = b_.CreateBinOp(op == Op::Max ? llvm::Instruction::And : llvm::Instruction::Or, b_.CreateBitCast(a, word),
                              b_.CreateBitCast(b, word));
  return b_.CreateSelect(b_.CreateFCmpOEQ(a, b), b_.CreateBitCast(tie, a->getType()), winner);
}

Value* Arithmetic::on_floats(Op op, Value* a, Value* b, Value* c) {
  switch (op) {
    case Op::Add: return b_.CreateFAdd(a, b);
    case Op::Sub: return b_.CreateFSub(a, b);
    case Op::Mul: return b_.CreateFMul(a, b);
    case Op::Div: return b_.CreateFDiv(a, b);
    case Op::Neg: return b_.CreateFNeg(a);
    case Op::Abs: return b_.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Op::Sqrt: return b_.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case Op::Floor: return b_.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Op::Ceil: return b_.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Op::RoundEven: return b_.CreateUnaryIntrinsic(intrinsic::rint, a);
    case Op::Fma: return b_.CreateIntrinsic(intrinsic::fma, {a->getType()}, {a, b, c});
    case Op::Max:
    case Op::Min: return extremum(op, a, b);
    default: bug("no native {} of floats", ir::info(op).name);
  }
}

Value* Arithmetic::on_integers(Op op, bool is_signed, Value* a, Value* b) {
  llvm::Type* type = a->getType();
  const auto number = [&](int64_t value) { return llvm::ConstantInt::get(type, value, value < 0); };
  const unsigned bits = type->getScalarSizeInBits();
  const auto least = [&](Value* x, Value* y, bool with_sign) {
    if (llvm::isa<llvm::Constant>(x) && llvm::isa<llvm::Constant>(y))
      return b_.CreateSelect(with_sign ? b_.CreateICmpSLT(x, y) : b_.CreateICmpULT(x, y), x, y);
    return b_.CreateBinaryIntrinsic(with_sign ? intrinsic::smin : intrinsic::umin, x, y);
  };
  switch (op) {
    case Op::Add: return b_.CreateAdd(a, b);
    case Op::Sub: return b_.CreateSub(a, b);
    case Op::Mul: return b_.CreateMul(a, b);
    case Op::Div:
    case Op::Rem: {
      // Idle lanes are poison, and dividing by that is undefined.
      if (!llvm::isa<llvm::Constant>(b) || llvm::cast<llvm::Constant>(b)->containsUndefOrPoisonElement())
        b = b_.CreateFreeze(b);
      Value* by_zero = b_.CreateICmpEQ(b, number(0));
      Value* by_minus_one =
          is_signed ? b_.CreateICmpEQ(b, number(-1)) : llvm::Constant::getNullValue(by_zero->getType());
      Value* safe = select(b_.CreateOr(by_zero, by_minus_one), number(1), b);
      Value* whole = quotient(is_signed, a, safe);
      if (op == Op::Rem) return select(by_zero, a, b_.CreateSub(a, b_.CreateMul(whole, safe)));
      return select(by_zero, number(-1), is_signed ? select(by_minus_one, b_.CreateNeg(a), whole) : whole);
    }
    case Op::Max:
      if (llvm::isa<llvm::Constant>(a) && llvm::isa<llvm::Constant>(b))
        return b_.CreateXor(b_.CreateXor(a, b), least(a, b, is_signed));
      return b_.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, a, b);
    case Op::Min: return least(a, b, is_signed);
    case Op::And: return b_.CreateAnd(a, b);
    case Op::Or: return b_.CreateOr(a, b);
    case Op::Xor: return b_.CreateXor(a, b);
    case Op::Shl: return select(b_.CreateICmpULT(b, number(bits)), b_.CreateShl(a, b), number(0));
    case Op::ShrLogical: return select(b_.CreateICmpULT(b, number(bits)), b_.CreateLShr(a, b), number(0));
    case Op::ShrArithmetic: return b_.CreateAShr(a, least(b, number(bits - 1), false));
    case Op::Rotl: return b_.CreateIntrinsic(intrinsic::fshl, {type}, {a, a, b});
    case Op::Neg: return b_.CreateNeg(a);
    case Op::Abs: return is_signed ? b_.CreateBinaryIntrinsic(intrinsic::abs, a, b_.getFalse()) : a;
    case Op::Not: return b_.CreateNot(a);
    case Op::Popcount: return b_.CreateUnaryIntrinsic(intrinsic::ctpop, a);
    case Op::Clz: return b_.CreateBinaryIntrinsic(intrinsic::ctlz, a, b_.getFalse());
    default: bug("no native {} of integers", ir::info(op).name);
  }
}

/// No ISA divides vectors of integers. Floats do it exactly, if they have bits to spare.
Value* Arithmetic::quotient(bool is_signed, Value* a, Value* b) {
  const unsigned bits = a->getType()->getScalarSizeInBits();
  if (width_of(a) < 4 || bits > 32 || llvm::isa<llvm::Constant>(b))
    return is_signed ? b_.CreateSDiv(a, b) : b_.CreateUDiv(a, b);
  llvm::Type* real = a->getType()->getWithNewType(bits > 16 ? b_.getDoubleTy() : b_.getFloatTy());
  const auto widened = [&](Value* x) { return is_signed ? b_.CreateSIToFP(x, real) : b_.CreateUIToFP(x, real); };
  Value* dividend = widened(a);
  Value* ratio = b_.CreateFDiv(dividend, widened(b));
  return is_signed ? b_.CreateFPToSI(ratio, a->getType()) : b_.CreateFPToUI(ratio, a->getType());
}

Value* Arithmetic::convert_half(Op op, Value* x) {
  const auto like_x = [&](llvm::Type* element) { return x->getType()->getWithNewType(element); };
  llvm::Type* words = like_x(b_.getInt32Ty());
  llvm::Type* codes = like_x(b_.getInt16Ty());
  llvm::Type* halves = like_x(b_.getHalfTy());
  if (op == Op::FromHalf)
    return opaque(
        b_.CreateFPExt(b_.CreateBitCast(b_.CreateTrunc(b_.CreateBitCast(x, words), codes), halves), x->getType()));
  Value* code = b_.CreateZExt(b_.CreateBitCast(b_.CreateFPTrunc(opaque(x), halves), codes), words);
  return b_.CreateBitCast(b_.CreateOr(code, kernel::math::kHalfCarrier), x->getType());
}

Value* Arithmetic::compare(Op op, DType type, Value* a, Value* b) {
  using Is = llvm::CmpInst;
  static constexpr std::array kFloat = {Is::FCMP_OEQ, Is::FCMP_UNE, Is::FCMP_OLT, Is::FCMP_OLE};
  static constexpr std::array kSigned = {Is::ICMP_EQ, Is::ICMP_NE, Is::ICMP_SLT, Is::ICMP_SLE};
  static constexpr std::array kUnsigned = {Is::ICMP_EQ, Is::ICMP_NE, Is::ICMP_ULT, Is::ICMP_ULE};
  const auto& predicates = ir::is_float(type) ? kFloat : ir::is_signed(type) ? kSigned : kUnsigned;
  return b_.CreateCmp(predicates[static_cast<int>(op) - static_cast<int>(Op::Eq)], a, b);
}

Value* Arithmetic::convert(Value* x, DType from, DType to) {
  llvm::Type* type = x->getType()->getWithNewType(type_of(to));
  if (to == DType::Bool) return compare(Op::Ne, from, x, llvm::Constant::getNullValue(x->getType()));
  if (!ir::is_float(from)) {
    if (ir::is_float(to)) return ir::is_signed(from) ? b_.CreateSIToFP(x, type) : b_.CreateUIToFP(x, type);
    return b_.CreateIntCast(x, type, ir::is_signed(from));
  }
  if (ir::is_float(to)) return b_.CreateFPCast(opaque(x), type);
  // The saturating intrinsics would be done a lane at a time.
  const auto real = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
  const auto whole = [&](uint64_t bits) { return spread(constant(to, bits), width_of(x)); };
  const double above = std::ldexp(1, ir::info(to).bits - static_cast<int>(ir::is_signed(to)));
  Value* exact = ir::is_signed(to) ? b_.CreateFPToSI(x, type) : b_.CreateFPToUI(x, type);
  Value* low = b_.CreateSelect(b_.CreateFCmpUNO(x, x), whole(0), whole(ir::lowest_bits(to)));
  Value* bounded = b_.CreateSelect(b_.CreateFCmpOGT(x, real(ir::is_signed(to) ? -above : 0)), exact, low);
  return b_.CreateSelect(b_.CreateFCmpOGE(x, real(above)), whole(ir::highest_bits(to)), bounded);
}

Value* Arithmetic::function(Op op, DType type, Value* x, Value* y) {
  if (op == Op::FromHalf || op == Op::ToHalf)
    return type == DType::F32 && isa_ != Isa::Portable ? convert_half(op, x) : expand_function(op, type, x, y);
  if (++expansions_ <= kMostExpansions) return expand_function(op, type, x, y);
  return b_.CreateCall(subroutine(op, type, x->getType()), {x, y});
}

llvm::Function* Arithmetic::subroutine(Op op, DType type, llvm::Type* lanes) {
  llvm::Function* caller = b_.GetInsertBlock()->getParent();
  const std::string name = fmt::format("{}.{}x{}", ir::info(op).name, width_of(llvm::PoisonValue::get(lanes)), type);
  if (llvm::Function* known = caller->getParent()->getFunction(name)) return known;
  llvm::Function* made = llvm::Function::Create(llvm::FunctionType::get(lanes, {lanes, lanes}, false),
                                                llvm::Function::InternalLinkage, name, caller->getParent());
  made->addFnAttrs(llvm::AttrBuilder(b_.getContext(), caller->getAttributes().getFnAttrs()));
  made->setDoesNotAccessMemory();
  const llvm::IRBuilder<>::InsertPointGuard guard(b_);
  b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", made));
  b_.CreateRet(expand_function(op, type, made->getArg(0), made->getArg(1)));
  return made;
}

Value* Arithmetic::expand_function(Op op, DType type, Value* x, Value* y) {
  const auto first = reinterpret_cast<Handle>(x);
  const auto second = reinterpret_cast<Handle>(y);
  const auto usual_result = [&] { return from_handle(kernel::math::expand(*this, op, type, first, second).value); };
  if (!kernel::math::has_rare_path(op)) return usual_result();
  const auto is_rare = [&]<class V>(V a) {
    return op == Op::Rem ? kernel::math::is_rare<Op::Rem>(a, V{this, second}) : kernel::math::is_rare<Op::Sin>(a, a);
  };
  Value* rare = from_handle(type == DType::F32 ? is_rare(kernel::Symbolic<float>{this, first}).value
                                               : is_rare(kernel::Symbolic<double>{this, first}).value);
  const unsigned lanes = std::max(1U, width_of(x));
  // Idle lanes are poison, which a branch must not depend on.
  const auto in_any_lane = [&](Value* test) {
    return b_.CreateIsNotNull(b_.CreateBitCast(b_.CreateFreeze(test), b_.getIntNTy(lanes)));
  };
  llvm::BasicBlock* fast = new_block();
  llvm::BasicBlock* slow = new_block();
  llvm::BasicBlock* after = new_block();
  b_.CreateCondBr(in_any_lane(rare), slow, fast, llvm::MDBuilder(b_.getContext()).createUnlikelyBranchWeights());
  b_.SetInsertPoint(fast);
  Value* usual = usual_result();
  b_.CreateBr(after);
  llvm::PHINode* result = llvm::IRBuilder<>(after).CreatePHI(usual->getType(), 3);
  result->addIncoming(usual, fast);
  b_.SetInsertPoint(slow);
  if (type == DType::F32 && op != Op::Rem && lanes >= 8) {
    // Whole vectors of large angles are worth sparing the call.
    const kernel::Symbolic<float> angle{this, first};
    const auto is_huge = abs(angle) > kernel::math::Format<kernel::Direct<double>>::kLargeAngle;
    llvm::BasicBlock* large = new_block();
    slow = new_block();
    b_.CreateCondBr(in_any_lane(b_.CreateOr(b_.CreateNot(rare), from_handle(is_huge.value))), slow, large);
    b_.SetInsertPoint(large);
    result->addIncoming(from_handle(kernel::math::of_large_angle(op, angle).value), large);
    b_.CreateBr(after);
    b_.SetInsertPoint(slow);
  }
  const int64_t bytes = lanes * ir::byte_size(type);
  Value* memory = stack_memory(3 * bytes);
  for (int64_t i = 1; i < 3; ++i)
    b_.CreateAlignedStore(i == 1 ? x : y, b_.CreateConstGEP1_64(b_.getInt8Ty(), memory, i * bytes), llvm::Align(4));
  const llvm::FunctionCallee patch = fast->getModule()->getOrInsertFunction(
      kRareSymbol, b_.getVoidTy(), b_.getInt32Ty(), b_.getInt32Ty(), b_.getPtrTy(), b_.getInt32Ty());
  b_.CreateCall(patch,
                {b_.getInt32(static_cast<int>(op)), b_.getInt32(ir::byte_size(type)), memory, b_.getInt32(lanes)})
      ->setOnlyAccessesArgMemory();
  Value* patched = b_.CreateAlignedLoad(usual->getType(), memory, llvm::Align(4));
  b_.CreateBr(after);
  b_.SetInsertPoint(after);
  result->addIncoming(patched, slow);
  return result;
}

}  // namespace hotforge::native
