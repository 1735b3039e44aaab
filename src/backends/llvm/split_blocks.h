#pragma once

#include "support/cpu.h"

namespace llvm { class Function; }

namespace hotforge::native {

/// Bounds the stores in each basic block. LLVM's instruction selection compares those of a block with each other over
/// and over: a few hundred can take seconds, and a thousand more than ten minutes. The cuts add no jumps.
void split_blocks(llvm::Function& function, Isa isa);

}  // namespace hotforge::native
