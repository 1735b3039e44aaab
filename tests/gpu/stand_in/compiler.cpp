// NVRTC's "binary" is the source. The kernels that are loaded between two launches are compiled for the host together.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <sstream>

#include "stand_in.h"

namespace stand_in {
namespace {

std::vector<std::pair<Kernel*, std::string>> pending;

/// A host compiler cannot assemble PTX, so each such statement becomes a call with the same text and operands.
std::string with_calls_for_asm(const std::string& source) {
  static const std::regex kStatement(R"(asm(?: volatile)?\(("[^"]*")([^;]*)\);)");
  static const std::regex kOperand(R"re("[=+]?[rfl]"\(([^)]*)\))re");
  std::string result;
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line); result += line + '\n') {
    std::smatch statement;
    if (line.find("asm") == line.npos || !std::regex_search(line, statement, kStatement)) continue;
    std::string call = "{ void* const operands[] = {";
    for (std::sregex_iterator operand(statement[2].first, statement[2].second, kOperand), end; operand != end;
         ++operand)
      call += "(void*)&" + (*operand)[1].str() + ", ";
    call += "0}; emulate_ptx(" + statement[1].str() + ", operands); }";
    line.replace(statement.position(), statement.length(), call);
  }
  return result;
}

std::string with_planted_fault(std::string source) {
  const char* text = std::getenv("PLANT");
  const size_t place = text != nullptr ? source.find(text) : source.npos;
  return place == source.npos ? source : source.replace(place, std::strlen(text), std::getenv("WITH"));
}

/// Compiled code finds the emulation's functions in this library.
void export_own_symbols() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&compile_kernels), &own);
  dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
}

}  // namespace

Kernel* declare_kernel(const std::string& source, const std::string& name) {
  static std::map<std::pair<std::string, std::string>, Kernel> kernels;
  const size_t place = source.find(") " + name + "(");
  if (place == source.npos) return nullptr;
  const auto [entry, is_new] = kernels.try_emplace({name, source}, Kernel{name});
  Kernel& kernel = entry->second;
  if (!is_new) return &kernel;
  const std::string_view list = std::string_view(source).substr(place, source.find(')', place + 1) - place);
  kernel.parameters = std::ranges::count(list, '*');
  kernel.most_threads = std::stoi(source.substr(source.rfind('(', place) + 1, 8));
  pending.emplace_back(&kernel, source);
  return &kernel;
}

void compile_kernels() {
  if (pending.empty()) return;
  static int made = 0;
  const std::string stem =
      std::filesystem::temp_directory_path() / ("emulated-" + std::to_string(getpid()) + "-" + std::to_string(made++));
  std::ofstream file(stem + ".cpp");
  file << "#define __CUDA_ARCH__ " << 10 * architecture() << "\n#include \"" DEVICE_HEADER "\"\n";
  for (size_t i = 0; i < pending.size(); ++i) {
    const auto& [kernel, source] = pending[i];
    file << "#define " << kernel->name << " kernel" << i << "\nnamespace module" << i << " {\n"
         << "extern \"C\" uint4 words[] asm(\"emulated_shared\");\n"
         << with_calls_for_asm(with_planted_fault(source)) << "extern \"C\" void run" << i << "(u8* const* all) { "
         << kernel->name << '(';
    for (size_t j = 0; j < kernel->parameters; ++j) file << (j > 0 ? ", all[" : "all[") << j << ']';
    file << "); }\n}\n#undef " << kernel->name << '\n';
  }
  file.close();
  const std::string command = HOST_COMPILER
                              " -std=c++17 -shared -fPIC -w -nostdlib -ffp-contract=off -fwrapv "
                              "-fsanitize=alignment -fsanitize-trap=alignment '" +
                              stem + ".cpp' -o '" + stem + ".so'";
  expect(std::system(command.c_str()) == 0, "the source must compile");  // NOLINT(bugprone-command-processor)
  export_own_symbols();
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  expect(library != nullptr, library != nullptr ? "" : dlerror());
  for (size_t i = 0; i < pending.size(); ++i)
    pending[i].first->entry =
        reinterpret_cast<void (*)(void* const*)>(dlsym(library, ("run" + std::to_string(i)).c_str()));
  for (const char* extension : {".cpp", ".so"}) std::filesystem::remove(stem + extension);
  pending.clear();
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
Status nvrtcVersion(int* major, int* minor) { return *major = *minor = 0; }
Status nvrtcCreateProgram(std::string** program, const char* source) { return *program = new std::string(source), 0; }
Status nvrtcDestroyProgram(std::string** program) { return delete *program, 0; }

Status nvrtcCompileProgram(std::string* program, int count, const char* const* options) {
  const std::string target = "--gpu-architecture=sm_" + std::to_string(architecture());
  for (const char* needed : {target.c_str(), "--fmad=false", "--ftz=true"})
    expect(std::find(options, options + count, std::string_view(needed)) != options + count, needed);
  if (!fails(__func__)) return log("compile"), 0;
  return *program = "the compiler's log", 6;
}

Status nvrtcGetCUBINSize(std::string* program, size_t* size) { return *size = program->size() + 1, 0; }
Status nvrtcGetCUBIN(std::string* program, char* out) {
  return std::memcpy(out, program->c_str(), program->size() + 1), 0;
}
Status nvrtcGetProgramLogSize(std::string* program, size_t* size) { return nvrtcGetCUBINSize(program, size); }
Status nvrtcGetProgramLog(std::string* program, char* out) { return nvrtcGetCUBIN(program, out); }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
