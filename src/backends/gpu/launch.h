#pragma once

#include <unordered_map>

#include "backends/gpu/piece.h"

namespace hotforge::gpu {

/// Steps that run in order. One step may spread over many blocks; several, or control flow, get a single block.
using Strand = std::vector<const kernel::Step*>;

/// Writes kernels, each of which runs independent strands side by side.
class LaunchWriter {
 public:
  LaunchWriter(const kernel::Plan& plan, const std::vector<int64_t>& constant_offsets, const Target& target)
      : plan_(plan), constant_offsets_(constant_offsets), target_(target) {}

  Launch write(const std::vector<Strand>& strands);

  /// For a block of kBlockThreads.
  const Piece& piece(const kernel::Step& step);

  /// The memory that holds an address: -1 for the arena, -2 for the small constants, or else its own storage. With the
  /// offset from the start of that.
  std::pair<int32_t, int64_t> locate(const Address& address) const;

 private:
  class Entry;

  const kernel::Plan& plan_;
  const std::vector<int64_t>& constant_offsets_;
  const Target& target_;
  std::unordered_map<const kernel::Step*, Piece> pieces_;
};

/// Calls `visit` with the step, and with those inside it if it is control flow.
template <class Visit>
void for_each_launched(const kernel::Step& step, const Visit& visit) {
  visit(step);
  if (step.kind == kernel::Step::Kind::Group) return;
  for (const kernel::Steps& block : step.blocks) {
    for (const kernel::Step& inner : block) for_each_launched(inner, visit);
  }
}

constexpr bool is_control_flow(kernel::Step::Kind kind) {
  return kind == kernel::Step::Kind::While || kind == kernel::Step::Kind::Case;
}

}  // namespace hotforge::gpu
