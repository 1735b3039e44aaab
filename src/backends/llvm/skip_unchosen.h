#pragma once

namespace llvm { class Function; }

namespace hotforge::native {

/// Puts a branch around the work that only one side of a select needs, where that is much. It is then skipped whenever
/// no lane chooses that side, as for the tails and the special cases of most functions. No result changes.
void skip_unchosen(llvm::Function& function);

}  // namespace hotforge::native
