#include "backends/llvm/skip_unchosen.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include <array>

namespace hotforge::native {
namespace {

using llvm::Instruction;
using Instructions = llvm::SmallVector<Instruction*, 64>;

/// In instructions on one register of 256 bits: about what a mispredicted branch costs.
constexpr unsigned kLeastSkipped = 32;
constexpr unsigned kDivisionCost = 6;
/// Bounds the time for a long chain of selects, each of which holds all those before it.
constexpr int kDeepestNesting = 5;
/// LLVM's time grows steeply with the blocks of a function.
constexpr size_t kMostBlocks = 256;

unsigned cost_of(const Instruction& instruction) {
  if (llvm::isa<llvm::BitCastInst, llvm::FreezeInst>(instruction)) return 0;
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
  const llvm::Intrinsic::ID id = call != nullptr ? call->getIntrinsicID() : llvm::Intrinsic::not_intrinsic;
  if (id == llvm::Intrinsic::arithmetic_fence) return 0;
  const auto bits = static_cast<unsigned>(instruction.getType()->getPrimitiveSizeInBits().getFixedValue());
  const bool divides = instruction.getOpcode() == Instruction::FDiv || id == llvm::Intrinsic::sqrt;
  return (divides ? kDivisionCost : 1) * (bits > 256 ? 2 : 1);
}

/// The instructions of the select's block that are needed only for that operand.
Instructions needed_only_for(llvm::SelectInst& select, unsigned operand) {
  Instructions found;
  llvm::SmallDenseMap<Instruction*, unsigned, 32> uses;
  const auto visit = [&](llvm::Value* value) {
    auto* source = llvm::dyn_cast<Instruction>(value);
    if (source == nullptr || source->getParent() != select.getParent() || source->mayReadOrWriteMemory() ||
        llvm::isa<llvm::PHINode, llvm::AllocaInst>(source))
      return;
    if (source->hasNUses(++uses[source])) found.push_back(source);
  };
  visit(select.getOperand(operand));
  for (size_t next = 0; next < found.size(); ++next) {
    for (llvm::Value* input : found[next]->operands()) visit(input);
  }
  return found;
}

/// Returns the block that the instructions went to.
llvm::BasicBlock* move_behind_branch(llvm::SelectInst& select, unsigned operand, Instructions& moved) {
  llvm::sort(moved, [](const Instruction* a, const Instruction* b) { return a->comesBefore(b); });
  llvm::IRBuilder<> b(&select);
  // Idle lanes are poison, which a branch must not depend on.
  llvm::Value* lanes = b.CreateFreeze(select.getCondition());
  if (const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(lanes->getType()))
    lanes = b.CreateBitCast(lanes, b.getIntNTy(vector->getNumElements()));
  llvm::Type* type = lanes->getType();
  llvm::Value* chosen =
      b.CreateICmpNE(lanes, operand == 1 ? llvm::Constant::getNullValue(type) : llvm::Constant::getAllOnesValue(type));
  llvm::BasicBlock* before = select.getParent();
  Instruction* end = llvm::SplitBlockAndInsertIfThen(chosen, select.getIterator(), false);
  for (Instruction* instruction : moved) instruction->moveBefore(end->getIterator());
  b.SetInsertPoint(&select);
  llvm::PHINode* side = b.CreatePHI(select.getType(), 2);
  side->addIncoming(select.getOperand(operand), end->getParent());
  side->addIncoming(llvm::Constant::getNullValue(select.getType()), before);
  select.setOperand(operand, side);
  return end->getParent();
}

/// From the last select back, so that the outermost takes all that it can.
void skip_in_block(llvm::BasicBlock& block, int nesting, size_t& blocks) {
  if (nesting > kDeepestNesting) return;
  llvm::SmallVector<llvm::SelectInst*, 32> selects;
  for (Instruction& instruction : block) {
    if (auto* select = llvm::dyn_cast<llvm::SelectInst>(&instruction)) selects.push_back(select);
  }
  for (llvm::SelectInst* select : llvm::reverse(selects)) {
    if (blocks >= kMostBlocks) return;
    if (select->getParent() != &block) continue;
    std::array<Instructions, 2> sides;
    for (unsigned side = 0; side < 2; ++side) {
      // Against a constant, the side is the usual case, and the constant an edge.
      if (!llvm::isa<llvm::Constant>(select->getOperand(2 - side))) sides[side] = needed_only_for(*select, side + 1);
    }
    for (unsigned side = 0; side < 2; ++side) {
      unsigned cost = 0;
      for (const Instruction* instruction : sides[side]) cost += cost_of(*instruction);
      if (cost < kLeastSkipped) continue;
      llvm::BasicBlock* inner = move_behind_branch(*select, side + 1, sides[side]);
      blocks += 2;
      skip_in_block(*inner, nesting + 1, blocks);
    }
  }
}

}  // namespace

void skip_unchosen(llvm::Function& function) {
  llvm::SmallVector<llvm::BasicBlock*, 32> blocks;
  for (llvm::BasicBlock& block : function) blocks.push_back(&block);
  size_t count = blocks.size();
  for (llvm::BasicBlock* block : blocks) skip_in_block(*block, 1, count);
}

}  // namespace hotforge::native
