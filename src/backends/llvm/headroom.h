#pragma once

#include <cstdint>

/// LLVM is built without exceptions, and by itself ends the process when an allocation fails. So work starts only where
/// there is room for it. If memory runs out all the same, std::bad_alloc passes through LLVM and leaves its objects
/// half made and its locks held: those are abandoned, and LLVM is not used again.
namespace hotforge::native {

/// A new thread takes a stack of 16 MB, and the C library maps 128 MB to give it a heap. Without that heap each
/// allocation takes a page, and the thread may be unable even to throw.
constexpr int64_t kThreadBytes = 160 << 20;

/// Whether the process's limits would let it map this much more now.
bool has_headroom(int64_t bytes);

/// Throws an out-of-memory Error if there is not that much, or if LLVM was given up.
void require_headroom(int64_t bytes);

/// For the handler of std::bad_alloc. Throws an out-of-memory Error.
[[noreturn]] void give_up_llvm();
bool is_llvm_given_up();

}  // namespace hotforge::native
