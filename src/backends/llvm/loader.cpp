#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/MapperJITLinkMemoryManager.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>

#include <cmath>
#include <cstring>

#include "backends/llvm/headroom.h"
#include "backends/llvm/native.h"
#include "kernel/rare_lanes.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::native {
namespace {

namespace orc = llvm::orc;

constexpr size_t kSlabBytes = 16 << 20;
/// Linking takes a few times the size of the object, and little else.
constexpr int64_t kLinkerBytes = 4 << 20;

void check(llvm::Error error) {
  if (error) bug("cannot load native code: {}", llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> value) {
  check(value.takeError());
  return std::move(*value);
}

/// With one protection for code and constants, neighbouring objects merge into one memory mapping.
class SingleSegment : public orc::LinkGraphLinkingLayer::Plugin {
 public:
  void modifyPassConfig(orc::MaterializationResponsibility&, llvm::jitlink::LinkGraph&,
                        llvm::jitlink::PassConfiguration& passes) override {
    passes.PostPrunePasses.emplace_back([this](llvm::jitlink::LinkGraph& graph) {
      for (const auto* symbol : graph.defined_symbols()) {
        if (symbol->hasName() && *symbol->getName() == kEntrySymbol)
          entry_bytes = static_cast<int64_t>(symbol->getSize());
      }
      for (auto& section : graph.sections())
        section.setMemProt(llvm::BitmaskEnumDetail::operator|(orc::MemProt::Read, orc::MemProt::Exec));
      return llvm::Error::success();
    });
  }
  llvm::Error notifyFailed(orc::MaterializationResponsibility&) override { return llvm::Error::success(); }
  llvm::Error notifyRemovingResources(orc::JITDylib&, orc::ResourceKey) override { return llvm::Error::success(); }
  void notifyTransferringResources(orc::JITDylib&, orc::ResourceKey, orc::ResourceKey) override {}

  int64_t entry_bytes = 0;  ///< Of the object linked last.
};

struct Linker {
  Linker() {
    layer.addPlugin(plugin);
    orc::SymbolMap symbols;
    const auto add = [&](const char* name, auto* function) {
      symbols[session.intern(name)] = {orc::ExecutorAddr::fromPtr(function), llvm::JITSymbolFlags::Exported};
    };
    add(kRareSymbol, kernel::patch_rare_lanes);
    add("memcpy", memcpy);
    add("memmove", memmove);
    add("memset", memset);
    // A processor without these as instructions calls them. They are exact, so the bits stay the same.
    add("fmaf", fmaf);
    add("floorf", floorf);
    add("ceilf", ceilf);
    add("rintf", rintf);
    add("fma", static_cast<double (*)(double, double, double)>(fma));
    add("floor", static_cast<double (*)(double)>(floor));
    add("ceil", static_cast<double (*)(double)>(ceil));
    add("rint", static_cast<double (*)(double)>(rint));
    check(helpers.define(orc::absoluteSymbols(std::move(symbols))));
  }

  orc::ExecutionSession session{checked(orc::SelfExecutorProcessControl::Create())};
  orc::ObjectLinkingLayer layer{
      session, checked(orc::MapperJITLinkMemoryManager::CreateWithMapper<orc::InProcessMemoryMapper>(kSlabBytes))};
  orc::JITDylib& helpers = session.createBareJITDylib("helpers");
  std::shared_ptr<SingleSegment> plugin = std::make_shared<SingleSegment>();
  uint64_t loaded = 0;
  ForkSafeMutex mutex;
};

Linker& linker() {
  static auto* instance = new Linker;
  return *instance;
}

}  // namespace

LoadedCode::LoadedCode(const std::string& object) try {
  require_headroom(kLinkerBytes + 8 * length(object));
  Linker& shared = linker();
  const std::lock_guard lock(shared.mutex);
  orc::JITDylib& library = shared.session.createBareJITDylib(std::to_string(shared.loaded++));
  try {
    library.addToLinkOrder(shared.helpers);
    check(shared.layer.add(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
    entry_ = checked(shared.session.lookup({&library}, kEntrySymbol)).getAddress().toPtr<void*>();
  } catch (const Error&) {
    llvm::consumeError(shared.session.removeJITDylib(library));
    throw;
  }
  library_ = &library;
  entry_bytes_ = shared.plugin->entry_bytes;
} catch (const std::bad_alloc&) {
  give_up_llvm();
}

LoadedCode::~LoadedCode() {
  Linker& shared = linker();
  const std::lock_guard lock(shared.mutex);
  if (is_llvm_given_up() || !has_headroom(kLinkerBytes)) return;
  llvm::consumeError(shared.session.removeJITDylib(*static_cast<orc::JITDylib*>(library_)));
}

}  // namespace hotforge::native
