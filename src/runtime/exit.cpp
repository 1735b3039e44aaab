// The linker sends every static destructor of this binary here, LLVM's among them, and none is ever run. A process can
// then exit at once, whatever the background compiler is in the middle of.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __wrap___cxa_atexit(void (*)(void*), void*, void*) { return 0; }
