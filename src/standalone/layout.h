#pragma once

#include "exec/frame.h"

namespace hotforge::standalone {

/// The parts of a caller's workspace, in order: room to align it, the call's memory, a copy of each input that may have
/// to be normalised, and the memory of the steps.
struct Layout {
  Layout(const exec::Program& program, std::span<const ir::DType> input_types) : steps(program) {
    copies_at = steps_at = round_up(program.call_bytes(), kAlignment);
    for (const kernel::StorageId id : program.external()) {
      const kernel::Storage& storage = program.plan().storages[id];
      if (storage.kind == kernel::Storage::Kind::Parameter && ir::info(input_types[storage.index]).bits < 8)
        steps_at += round_up(storage.bytes, kAlignment);
    }
  }

  int64_t bytes() const { return kAlignment + steps_at + steps.bytes(); }

  exec::Workspace steps;
  int64_t copies_at;
  int64_t steps_at;
};

}  // namespace hotforge::standalone
