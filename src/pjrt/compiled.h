#pragma once

#include "pjrt/objects.h"
#include "pjrt/pace.h"
#include "pjrt/protos.h"

namespace hotforge::pjrt {

struct Compiled {
  /// The arrays that PJRT hands out pointers into.
  struct Signature {
    Signature(std::vector<ir::Type> list, const std::vector<partition::Distribution>& distributions,
              int64_t partitions);

    std::vector<ir::Type> types;
    std::vector<PJRT_Buffer_Type> element_types;
    std::vector<int64_t> dims;
    std::vector<size_t> ranks;
    std::vector<PJRT_Layouts_MemoryLayout> layouts;
    std::vector<PJRT_Layouts_MemoryLayout*> layout_pointers;
    /// Empty with one partition.
    std::vector<std::string> shardings;
    std::vector<const char*> sharding_pointers;
    std::vector<size_t> sharding_sizes;
  };

  /// `runtime_options` are those of one device.
  Compiled(partition::Partitioned partitioned, std::string_view source_bytes, std::string_view options_bytes,
           const runtime::Options& runtime_options, bool offers_program);

  std::string name;
  std::string source;
  std::string compile_options;
  std::string fingerprint;
  bool offers_optimized_program;
  ir::DeviceCount devices;
  /// Of one device's shards.
  Signature parameters;
  Signature outputs;
  std::vector<bool> donated;
  std::vector<std::string> memory_kinds;
  std::vector<const char*> memory_kind_pointers;
  std::vector<size_t> memory_kind_sizes;
  std::shared_ptr<const runtime::Executable> executable;
  std::optional<Pace> pace;

  mutable std::once_flag analysed;
  mutable std::vector<PJRT_NamedValue> costs;
};

}  // namespace hotforge::pjrt
