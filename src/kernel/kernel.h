#pragma once

#include <array>
#include <string>
#include <vector>

#include "kernel/scalar.h"
#include "support/hash.h"

/// Kernel IR: nested loops over flat buffers, in SSA form.
///
/// A loop is serial or a vector loop, whose iterations a back end may run any number at a time. Vector loops do not
/// nest, but may hold serial loops. A value that depends on a vector loop's counter is varying; the rest are uniform.
namespace hotforge::kernel {

using Reg = int32_t;
constexpr Reg kNoReg = -1;

struct Term {
  Reg reg;
  int64_t scale;
  bool operator==(const Term&) const = default;
};

/// A constant plus multiples of integer registers, sorted by register.
struct Affine {
  int64_t constant = 0;
  SmallVector<Term, 2> terms;

  Affine(int64_t value = 0) : constant(value) {}
  static Affine of(Reg reg);
  bool is_constant() const { return terms.empty(); }
  int64_t scale_of(Reg reg) const;
  bool operator==(const Affine&) const = default;
};

Affine operator+(const Affine& a, const Affine& b);
Affine operator*(Affine a, int64_t factor);
inline Affine operator-(const Affine& a, const Affine& b) { return a + b * -1; }

enum class Kind : uint8_t {
  Constant,  ///< `immediate` holds the encoding.
  Bound,     ///< The begin (immediate 0) or end (1) of the range that the kernel is called for.
  Counter,   ///< Of the loop `scope`.
  Index,     ///< The value of `address`.
  Quotient,  ///< args[0] / immediate, where args[0] is not negative.
  Remainder,
  Compute,  ///< An elementwise `op`.
  Load,     ///< buffer[address + args[0]], the offset being optional.
  Store,    ///< buffer[address + args[0]] = args[1]. Lanes write different elements.
  Update,   ///< Like Store where args[2] holds, but combining by `op` (Select replaces), one lane after another.
  Loop,     ///< Runs the loop `immediate`.
  Carry,    ///< In a serial loop: args[0] at first, then the previous iteration's args[1].
  Fold,     ///< In a vector loop: combines args[0] by `op`; for Fma, sums args[0] * args[1]. See Loop::lanes.
  Exit,     ///< After its loop, the final value of the Carry or Fold args[0].
};

struct Instruction {
  Kind kind = Kind::Constant;
  Op op = Op::Parameter;
  DType type = DType::Bool;
  bool varying = false;
  /// The address of a Load may be outside its buffer. It then gives some value and does not fault.
  bool guarded = false;
  int32_t scope = 0;
  int32_t buffer = -1;
  std::array<Reg, 3> args = {kNoReg, kNoReg, kNoReg};
  int64_t immediate = 0;
  /// In elements. Its terms are uniform i64 values and perhaps the vector loop's counter.
  Affine address;

  bool operator==(const Instruction&) const = default;
};

struct Loop {
  Reg counter = kNoReg;
  Reg begin = kNoReg;
  Reg end = kNoReg;
  int64_t most_trips = 1;
  bool vector = false;
  /// A Fold keeps this many accumulators. Iteration begin + i goes to accumulator i % lanes, and at the end the upper
  /// half is combined into the lower until one is left. This fixes the order of a sum for every back end.
  int32_t lanes = 0;
  /// On a GPU, neighbouring threads take neighbouring points of the range, rather than neighbouring lanes.
  bool lanes_apart = false;
  std::vector<Reg> carries;
  std::vector<Reg> body;
};

struct Buffer {
  int64_t bytes = 0;
  bool reads = false;
  bool writes = false;
};

/// Called as `kernel(buffers, begin, end)` for any part of [0, extent). The parts are independent.
struct Kernel {
  std::vector<Instruction> instructions;
  std::vector<Loop> loops;  ///< Loop 0 is the kernel's body, run once.
  std::vector<Buffer> buffers;
  int64_t extent = 1;
  /// Estimates for the whole extent: vector instructions in native code, and dispatches in the interpreter.
  double cost = 0;
  double dispatches = 0;
  /// Roughly how many native instructions it compiles to.
  int64_t size = 0;
  Digest digest;

  const Instruction& operator[](Reg reg) const { return instructions[reg]; }
};

/// Calls `visit` with each register that the instruction reads.
template <class Visit>
void for_each_input(const Kernel& kernel, const Instruction& instruction, Visit visit) {
  for (const Reg arg : instruction.args) {
    if (arg != kNoReg) visit(arg);
  }
  for (const Term& term : instruction.address.terms) visit(term.reg);
  if (instruction.kind == Kind::Loop) {
    visit(kernel.loops[instruction.immediate].begin);
    visit(kernel.loops[instruction.immediate].end);
  }
}

/// The combiner that a Fold's accumulators are merged with.
constexpr Op merging_op(Op fold) { return fold == Op::Fma ? Op::Add : fold; }

/// Fills in what follows from the instructions: the buffers' uses, the estimates and the digest.
void summarise(Kernel& kernel);

std::string print(const Kernel& kernel);
/// Reads what `print` wrote, perhaps edited, for a kernel with these buffers. An error names the line.
Kernel parse(std::string_view text, const std::vector<Buffer>& buffers);

}  // namespace hotforge::kernel
