// The compiler carries the runtime inside itself, so that an installation stays one library.

#include "aot/link.h"

asm(".pushsection .rodata\n"
    "hotforge_runtime_begin: .incbin \"" HOTFORGE_RUNTIME_OBJECT
    "\"\n"
    "hotforge_runtime_end:\n"
    ".popsection");

extern "C" [[gnu::visibility("hidden")]] const char hotforge_runtime_begin[];  // NOLINT(readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] const char hotforge_runtime_end[];    // NOLINT(readability-identifier-naming)

namespace hotforge::aot {

std::string_view runtime_object() { return {hotforge_runtime_begin, hotforge_runtime_end}; }

}  // namespace hotforge::aot
