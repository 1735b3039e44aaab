#include "backends/interpreter/interpreter.h"

#include <bit>
#include <cstring>
#include <utility>

#include "support/memory.h"

namespace hotforge::interpreter {
namespace {

using ir::DType;
using ir::Op;
using kernel::Instruction;
using kernel::Kernel;
using kernel::Kind;
using kernel::kNoReg;
using kernel::Loop;
using kernel::Reg;

/// Long enough to hide a dispatch, and short enough for dozens of registers to stay in the first-level cache.
constexpr int64_t kTileLanes = 256;

HOTFORGE_INLINE void run_actions(const std::vector<Action>& actions, State& state) {
  for (const Action& action : actions) action.run(action, state);
}

template <bool kVector>
void run_loop(const Action& loop, State& state) {
  int64_t& counter = *Action::at<int64_t>(state, loop.out);
  const int64_t end = *Action::at<int64_t>(state, loop.in[1]);
  for (int64_t i = *Action::at<int64_t>(state, loop.in[0]); i < end; i += kVector ? loop.size : 1) {
    counter = i;
    if (kVector) state.lanes = std::min(loop.size, end - i);
    run_actions(loop.body, state);
  }
}

class Assembler {
 public:
  Assembler(const Kernel& kernel, Isa isa, std::vector<uint64_t>& preset)
      : kernel_(kernel), isa_(isa), registers_(kernel.instructions.size()) {
    preset.assign(2, 0);
    const auto add_preset = [&](uint64_t bits) {
      preset.push_back(bits);
      return static_cast<Slot>(8 * (preset.size() - 1));
    };
    for (Reg reg = 0; reg < length(registers_); ++reg) {
      const Instruction& in = kernel[reg];
      if (in.kind == Kind::Constant) registers_[reg].slot = add_preset(in.immediate);
      if (in.kind == Kind::Bound) registers_[reg].slot = static_cast<Slot>(8 * in.immediate);
      if (in.kind == Kind::Fold)
        registers_[reg].splat = add_preset(ir::identity_bits(kernel::merging_op(in.op), in.type));
      note_uses(reg);
    }
    top_ = 8 * length(preset);
    for (const Loop& loop : kernel.loops) {
      if (loop.vector)
        tile_ = std::max<int64_t>({tile_, loop.lanes, std::min(kTileLanes, round_up(loop.most_trips, kLaneMultiple))});
    }
  }

  std::vector<Action> assemble(const Loop& loop) {
    std::vector<Action> actions;
    actions.reserve(loop.body.size() + 2);
    for (const Reg reg : loop.carries) splat_if_needed(reg, actions);
    if (loop.counter != kNoReg) splat_if_needed(loop.counter, actions);
    for (const Reg reg : loop.body) {
      const Instruction& in = kernel_[reg];
      if (in.kind == Kind::Loop) {
        add_loop(kernel_.loops[in.immediate], actions);
      } else if (in.kind != Kind::Constant && in.kind != Kind::Bound) {
        add_instruction(reg, actions);
      }
      splat_if_needed(reg, actions);
    }
    return actions;
  }

  int64_t register_bytes() const { return top_; }

 private:
  struct Register {
    Slot slot = kNoSlot;
    Slot splat = kNoSlot;  ///< A uniform value in every lane. For a Fold, its identity.
    bool needs_splat = false;
    bool outlives_scope = false;
    int32_t uses = 0;
  };

  void note_uses(Reg reg) {
    const Instruction& in = kernel_[reg];
    for (const Reg arg : in.args) {
      if (arg == kNoReg) continue;
      Register& used = registers_[arg];
      ++used.uses;
      used.needs_splat |= in.varying && !kernel_[arg].varying;
      used.outlives_scope |=
          in.scope != kernel_[arg].scope || in.kind == Kind::Carry || kernel_[arg].kind == Kind::Carry;
    }
  }

  Slot allocate(DType type, bool varying) {
    std::vector<Slot>& free = free_[std::countr_zero<uint64_t>(ir::byte_size(type))];
    if (varying && !free.empty()) {
      const Slot slot = free.back();
      free.pop_back();
      return slot;
    }
    return allocate_new(type, varying);
  }

  /// For a value that must survive the iterations of a loop, which rerun the code that used a recycled slot.
  Slot allocate_new(DType type, bool varying) {
    const int64_t start = varying ? round_up(top_, kAlignment) : top_;
    top_ = start + (varying ? tile_ * ir::byte_size(type) : 8);
    return static_cast<Slot>(start);
  }

  Slot operand(Reg reg, bool varying) const {
    return varying && !kernel_[reg].varying ? registers_[reg].splat : registers_[reg].slot;
  }

  void splat_if_needed(Reg reg, std::vector<Action>& actions) {
    Register& value = registers_[reg];
    if (!value.needs_splat) return;
    value.splat = allocate_new(kernel_[reg].type, true);
    actions.push_back(
        {.run = splat_handler(isa_, kernel_[reg].type), .out = value.splat, .in = {value.slot}, .size = tile_});
  }

  Action copy(const Instruction& like, Slot to, Slot from) const {
    return {.run = compute_handler(isa_, Op::Bitcast, like.type, like.type, like.varying), .out = to, .in = {from}};
  }

  void add_loop(const Loop& loop, std::vector<Action>& actions) {
    registers_[loop.counter].slot = allocate_new(DType::I64, false);
    for (const Reg reg : loop.carries) {
      const Instruction& carry = kernel_[reg];
      registers_[reg].slot = allocate_new(carry.type, carry.varying);
      actions.push_back(copy(carry, registers_[reg].slot, operand(carry.args[0], carry.varying)));
    }
    for (const Reg reg : loop.body) {
      if (kernel_[reg].kind != Kind::Fold) continue;
      registers_[reg].slot = allocate_new(kernel_[reg].type, true);
      actions.push_back({.run = splat_handler(isa_, kernel_[reg].type),
                         .out = registers_[reg].slot,
                         .in = {registers_[reg].splat},
                         .size = loop.lanes});
    }
    std::vector<Action> body = assemble(loop);
    std::vector<Action> handovers;
    for (const Reg reg : loop.carries) {
      const Instruction& carry = kernel_[reg];
      Slot next = operand(carry.args[1], carry.varying);
      if (kernel_[carry.args[1]].kind == Kind::Carry) {
        const Slot saved = allocate_new(carry.type, carry.varying);
        body.push_back(copy(carry, saved, std::exchange(next, saved)));
      }
      handovers.push_back(copy(carry, registers_[reg].slot, next));
    }
    append(body, handovers);
    actions.push_back({.run = loop.vector ? run_loop<true> : run_loop<false>,
                       .out = registers_[loop.counter].slot,
                       .in = {registers_[loop.begin].slot, registers_[loop.end].slot},
                       .size = tile_,
                       .body = std::move(body)});
  }

  void add_instruction(Reg reg, std::vector<Action>& actions) {
    const Instruction& in = kernel_[reg];
    Register& result = registers_[reg];
    if (in.kind == Kind::Exit && kernel_[in.args[0]].kind == Kind::Carry) {
      result.slot = registers_[in.args[0]].slot;
      result.outlives_scope = true;
      return;
    }
    if (in.kind != Kind::Store && in.kind != Kind::Update && in.kind != Kind::Fold) {
      result.slot = result.outlives_scope ? allocate_new(in.type, in.varying) : allocate(in.type, in.varying);
    }
    Action& action = actions.emplace_back(
        Action{.out = result.slot, .buffer = in.buffer, .constant = in.address.constant, .size = in.immediate});
    Reg last = kNoReg;
    for (size_t i = 0; i < in.args.size(); ++i) {
      if (in.args[i] != kNoReg) action.in[i] = operand(last = in.args[i], in.varying);
    }
    for (const auto [term, scale] : in.address.terms) {
      action.terms.push_back({registers_[term].slot, scale});
      if (kernel_[term].varying) action.stride = scale;
    }
    if (in.kind == Kind::Compute) {
      action.run = compute_handler(isa_, in.op, in.type, kernel_[last].type, in.varying);
    } else if (in.kind == Kind::Exit) {
      action.run = fold_exit_handler(kernel::merging_op(kernel_[last].op), in.type);
      action.size = kernel_.loops[kernel_[last].scope].lanes;
    } else {
      action.run = access_handler(isa_, in);
      action.wide_offsets = in.args[0] != kNoReg && kernel_[in.args[0]].type == DType::I64;
      if (in.buffer >= 0) action.size = kernel_.buffers[in.buffer].bytes / ir::byte_size(in.type);
      if (in.kind == Kind::Fold) action.size = kernel_.loops[in.scope].lanes;
    }
    for (const Reg arg : in.args) {
      if (arg == kNoReg || --registers_[arg].uses > 0 || registers_[arg].outlives_scope || !kernel_[arg].varying)
        continue;
      free_[std::countr_zero<uint64_t>(ir::byte_size(kernel_[arg].type))].push_back(registers_[arg].slot);
    }
  }

  const Kernel& kernel_;
  Isa isa_;
  std::vector<Register> registers_;
  std::array<std::vector<Slot>, 4> free_;  ///< By element size.
  int64_t top_ = 0;
  int64_t tile_ = kLaneMultiple;
};

}  // namespace

Program::Program(const Kernel& kernel, Isa isa) {
  Assembler assembler(kernel, isa, preset_);
  actions_ = assembler.assemble(kernel.loops[0]);
  register_bytes_ = assembler.register_bytes();
}

void Program::run(void* const* buffers, int64_t begin, int64_t end) const {
  thread_local Scratch scratch;
  State state{scratch.get<std::byte>(register_bytes_), buffers};
  auto* words = Action::at<uint64_t>(state, 0);
  std::memcpy(words, preset_.data(), preset_.size() * sizeof(uint64_t));
  words[0] = begin;
  words[1] = end;
  run_actions(actions_, state);
}

}  // namespace hotforge::interpreter
