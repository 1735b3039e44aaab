// The C functions that the library exports. The hotforge_python_ functions are private to the Python package.

#include "aot/library.h"
#include "cli/cli.h"
#include "import/import.h"
#include "inspect/profile.h"
#include "library/ffi.h"
#include "pjrt/objects.h"
#include "pjrt/profiler.h"
#include "pjrt/views.h"
#include "runtime/disk_cache.h"
#include "runtime/program_cache.h"

namespace {

namespace runtime = hotforge::runtime;
namespace ffi = hotforge::library::ffi;

/// Returns null, or the error's message, which lasts until this thread's next error.
template <class Body>
const char* guarded(Body body) noexcept {
  thread_local std::array<char, 512> message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message[std::string_view(error.what()).copy(message.data(), message.size() - 1)] = 0;
    return message.data();
  }
}

struct Strings {
  const char* const* data;
  const size_t* sizes;
  size_t count;
};

std::vector<std::string> list_of(Strings strings) {
  std::vector<std::string> list;
  for (size_t i = 0; i < strings.count; ++i) list.emplace_back(strings.data[i], strings.sizes[i]);
  return list;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const PJRT_Api* GetPjrtApi() { return hotforge::pjrt::api(); }  // NOLINT(readability-identifier-naming)

int hotforge_main(int count, const char* const* arguments) { return hotforge::cli::main(count, arguments); }

/// `call` returns false to give up.
const char* hotforge_python_explain(bool (*call)(), void (*receive)(const char* text, const char* graphviz)) {
  return guarded([&] {
    const auto programs = hotforge::inspect::profile([&] { hotforge::require(call(), "the function failed"); });
    receive(to_text(programs).c_str(), to_graphviz(programs).c_str());
  });
}

/// `isa` may be null, and `threads` 0.
const char* hotforge_python_compile_library(const char* text, size_t size, Strings constants, Strings inputs,
                                            Strings outputs, const char* path, const char* isa, int threads) {
  return guarded([&] {
    const hotforge::aot::Destination destination(path);
    runtime::Options options = runtime::Options::from_environment();
    if (isa != nullptr) options.isa = hotforge::aot::isa_named(isa);
    if (threads > 0) options.threads = threads;
    hotforge::aot::write_library(hotforge::import::read_program({text, size}).graph, list_of(constants),
                                 {list_of(inputs), list_of(outputs)}, options, destination);
  });
}

const char* hotforge_python_offer_profiler(size_t table_bytes) {
  return guarded([&] { hotforge::pjrt::offer_profiler(table_bytes); });
}

const char* hotforge_python_want_program_text(bool wanted) {
  return guarded([&] { hotforge::pjrt::want_program_text(wanted); });
}

const char* hotforge_python_forbid_copies_of_views(bool forbidden) {
  return guarded([&] { hotforge::pjrt::forbid_copies_of_views(forbidden); });
}

/// In the order of the fields of hotforge.CacheStats.
const char* hotforge_python_cache_stats(int64_t* out) {
  return guarded([&] {
    const runtime::CacheStats programs = runtime::ProgramCache::instance().stats();
    const runtime::CodeStats code = runtime::code_stats();
    std::ranges::copy(
        std::array{programs.entries, programs.capacity, programs.bytes + code.native_bytes, programs.hits,
                   programs.misses, code.entries, code.native, code.compiles, code.disk_hits, code.pending},
        out);
  });
}

const char* hotforge_python_clear_cache(bool disk) {
  return guarded([&] {
    runtime::ProgramCache::instance().clear();
    runtime::forget_shared_code();
    if (disk) runtime::DiskCache(runtime::Options::from_environment().cache_dir).clear();
  });
}

const char* hotforge_python_has_left_job(bool* out) {
  return guarded([&] { *out = hotforge::devices::Cluster::has_disconnected(); });
}

const char* hotforge_python_register_target(const char* name, const ffi::Handlers* handlers) {
  return guarded([&] { ffi::register_target(name, *handlers); });
}

const char* hotforge_python_register_type(int64_t* id, const ffi::TypeInfo* info) {
  return guarded([&] { ffi::register_type(*id, info); });
}
}
#pragma GCC visibility pop
