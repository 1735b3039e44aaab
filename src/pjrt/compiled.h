#pragma once

#include "pjrt/objects.h"

namespace hotforge::pjrt {

struct Compiled {
  /// The arrays that PJRT hands out pointers into.
  struct Signature {
    explicit Signature(std::vector<ir::Type> list);

    std::vector<ir::Type> types;
    std::vector<PJRT_Buffer_Type> element_types;
    std::vector<int64_t> dims;
    std::vector<size_t> ranks;
    std::vector<PJRT_Layouts_MemoryLayout> layouts;
    std::vector<PJRT_Layouts_MemoryLayout*> layout_pointers;
  };

  Compiled(ir::Program program, std::string_view source_bytes, std::string_view options_bytes,
           const PJRT_Client* client);

  std::string name;
  std::string source;
  std::string compile_options;
  std::string fingerprint;
  bool offers_optimized_program;
  Signature parameters;
  Signature outputs;
  std::vector<bool> donated;
  std::vector<std::string> memory_kinds;
  std::vector<const char*> memory_kind_pointers;
  std::vector<size_t> memory_kind_sizes;
  std::shared_ptr<const runtime::Executable> executable;

  mutable std::once_flag analysed;
  mutable std::vector<PJRT_NamedValue> costs;
};

}  // namespace hotforge::pjrt
