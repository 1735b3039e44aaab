// The command lives in the shared library, so that an installation holds LLVM once.

extern "C" int hotforge_main(int count, const char* const* arguments);

int main(int count, char** arguments) { return hotforge_main(count, arguments); }
