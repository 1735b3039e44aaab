#include "backends/llvm/split_blocks.h"

#include <llvm/IR/Constants.h>
#include <llvm/IR/IntrinsicInst.h>

namespace hotforge::native {
namespace {

constexpr unsigned kMostStoresInBlock = 64;

/// Without AVX-512, a masked store may become one store for each lane.
unsigned stores_in(const llvm::Instruction& instruction, Isa isa) {
  if (llvm::isa<llvm::StoreInst>(instruction)) return 1;
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
  if (call == nullptr || (call->getIntrinsicID() != llvm::Intrinsic::masked_store &&
                          call->getIntrinsicID() != llvm::Intrinsic::masked_scatter))
    return 0;
  return isa == Isa::Avx512 ? 1
                            : llvm::cast<llvm::FixedVectorType>(call->getArgOperand(0)->getType())->getNumElements();
}

}  // namespace

void split_blocks(llvm::Function& function, Isa isa) {
  llvm::SmallVector<llvm::Instruction*> cuts;
  for (llvm::BasicBlock& block : function) {
    unsigned total = 0;
    for (llvm::Instruction& instruction : block) {
      const unsigned stores = stores_in(instruction, isa);
      if (stores > 0 && total > 0 && total + stores > kMostStoresInBlock) {
        cuts.push_back(&instruction);
        total = 0;
      }
      total += stores;
    }
  }
  // From the end, so that each instruction moves once. LLVM would join the blocks again unless their address is taken.
  for (llvm::Instruction* cut : llvm::reverse(cuts)) llvm::BlockAddress::get(cut->getParent()->splitBasicBlock(cut));
}

}  // namespace hotforge::native
