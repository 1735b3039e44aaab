#pragma once

#include <vector>

#include "kernel/kernel.h"
#include "support/cpu.h"

/// The precompiled loops that the interpreter dispatches to, each over one tile of values.
namespace hotforge::interpreter {

/// Tiles are padded to a multiple of this many lanes, so that arithmetic needs no tail.
constexpr int64_t kLaneMultiple = 16;

struct State {
  std::byte* registers;
  void* const* buffers;
  int64_t lanes = 1;  ///< In the current tile.
};

/// A byte offset into the registers.
using Slot = uint32_t;
constexpr Slot kNoSlot = ~Slot{0};

struct Action;
using Handler = void (*)(const Action&, State&);

struct Action {
  struct Term {
    Slot slot;
    int64_t scale;
  };

  Handler run = nullptr;
  Slot out = kNoSlot;
  std::array<Slot, 3> in = {kNoSlot, kNoSlot, kNoSlot};
  int32_t buffer = -1;
  bool wide_offsets = false;
  /// An address is `constant` plus the terms, plus `stride` for each lane.
  int64_t constant = 0;
  int64_t stride = 0;
  SmallVector<Term, 2> terms;
  /// The buffer's length, a divisor, or a number of lanes.
  int64_t size = 0;
  std::vector<Action> body;

  template <class T>
  HOTFORGE_INLINE static T* at(const State& state, Slot slot) {
    return reinterpret_cast<T*>(state.registers + slot);
  }
};

/// `type` is that of the last operand.
Handler compute_handler(Isa isa, ir::Op op, ir::DType result, ir::DType type, bool varying);

/// For an instruction that indexes, moves or folds.
Handler access_handler(Isa isa, const kernel::Instruction& instruction);
Handler fold_exit_handler(ir::Op op, ir::DType type);
/// Fills `size` lanes of `out` with the value in[0].
Handler splat_handler(Isa isa, ir::DType type);

template <class Code>
Handler handler_for(Isa isa) {
  return Multiversioned<Code, const Action&, State&>::for_isa(isa);
}

/// Booleans are bytes here, since the padding of a tile may hold any bits.
template <class T>
using Lane = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

/// Calls `body` with each lane of the padded tile, or with lane 0 alone.
template <bool kVarying, class Body>
HOTFORGE_INLINE void for_each_lane(const State& state, Body body) {
  if constexpr (kVarying) {
    const int64_t lanes = (state.lanes + kLaneMultiple - 1) & -kLaneMultiple;
    __builtin_assume(lanes > 0);
#pragma clang loop vectorize(assume_safety) vectorize_width(kLaneMultiple) interleave(disable) unroll(disable)
    for (int64_t i = 0; i < lanes; ++i) body(i);
  } else {
    body(0);
  }
}

}  // namespace hotforge::interpreter
