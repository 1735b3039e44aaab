#pragma once

#include <memory>
#include <string>

#include "kernel/native_loop.h"
#include "support/cpu.h"

/// The LLVM back end. Everything here may be called from any thread.
namespace hotforge::native {

enum class Format : uint8_t { Object, Assembly, LlvmIr };

std::string compile(const kernel::Kernel& kernel, Isa isa, Format format = Format::Object);
std::string compile(const kernel::NativeLoop& loop, Isa isa, Format format = Format::Object);

/// The object file for text of the Assembly format. An error names the line.
std::string assemble(const std::string& text, Isa isa);

/// One module with a function for each kernel and loop of a plan.
std::string listing(const kernel::Plan& plan, Isa isa, Format format);

/// The processor that `compile` tunes for.
std::string host_description();

/// An object file in executable memory, until this is destroyed.
class LoadedCode {
 public:
  explicit LoadedCode(const std::string& object);
  ~LoadedCode();
  LoadedCode(const LoadedCode&) = delete;
  LoadedCode& operator=(const LoadedCode&) = delete;

  void* entry() const { return entry_; }
  int64_t entry_bytes() const { return entry_bytes_; }

 private:
  void* library_ = nullptr;
  void* entry_ = nullptr;
  int64_t entry_bytes_ = 0;
};

// The symbols that generated code defines and uses.
constexpr const char* kEntrySymbol = "hotforge_entry";
constexpr const char* kRareSymbol = "hotforge_rare";

}  // namespace hotforge::native
