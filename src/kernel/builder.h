#pragma once

#include <optional>

#include "kernel/kernel.h"
#include "kernel/number.h"

namespace hotforge::kernel {

/// The type that a kernel holds a value of a graph type in. Narrow types are only carried, as their encodings.
DType register_type(DType dtype);

struct Range {
  int64_t low = 0;
  int64_t high = 0;  ///< Included.
};

/// Builds a kernel. Each value is made once, in the outermost loop where its operands exist.
class Builder : public Emitter {
 public:
  Builder();

  const Instruction& operator[](Reg reg) const { return kernel_[reg]; }
  const Kernel& kernel() const { return kernel_; }
  int32_t add_buffer(int64_t bytes);

  Reg constant(DType type, uint64_t bits);
  Reg integer(int64_t value) { return constant(DType::I64, value); }
  Reg compute(Op op, DType result, Reg a, Reg b = kNoReg, Reg c = kNoReg);
  /// For an op whose result has the type of its operands, or is a comparison.
  Reg apply(Op op, Reg a, Reg b);
  Reg select(Reg test, Reg a, Reg b) { return compute(Op::Select, kernel_[a].type, test, a, b); }
  /// Between any two real graph types.
  Reg convert(Reg x, DType from, DType to);

  Range range(const Affine& x) const;
  Affine divide(const Affine& x, int64_t divisor);
  Affine modulo(const Affine& x, int64_t divisor);
  /// An integer from the data, clamped to [0, high].
  Affine clamped(Reg value, int64_t high);
  /// Whether low <= x < high.
  Reg within(const Affine& x, int64_t low, int64_t high);
  Reg value_of(const Affine& x);
  /// Undoes divisions whose quotient and remainder are both present.
  Affine recombined(Affine x) const;
  /// What a Quotient or Remainder divides.
  const Affine& dividend(Reg reg) const { return facts_[reg].dividend; }

  /// A `pinned` load stays where it is, for a buffer that the kernel also writes.
  Reg load(int32_t buffer, DType type, const Affine& address, bool pinned = false);
  void store(int32_t buffer, const Affine& address, Reg value);
  void update(int32_t buffer, const Affine& address, Op combiner, Reg value, Reg condition);

  /// These open a loop and return its counter.
  Affine open_loop(int64_t extent, bool vector);
  Affine open_loop(Reg begin, Reg end, Range counter, int64_t most_trips, bool vector);
  /// The loop over the range that the kernel is called for.
  Affine open_range_loop(int64_t extent, bool vector);
  void close_loop();

  Reg carry(Reg initial);
  void set_next(Reg carry, Reg next) { kernel_.instructions[carry].args[1] = next; }
  Reg fold(Op op, int32_t lanes, Reg a, Reg b = kNoReg);
  Reg exit(Reg carry_or_fold);

  /// Removes dead code and fills in the estimates and the digest.
  Kernel finish();

  Handle emit_constant(DType type, uint64_t bits) override { return constant(type, bits); }
  Handle emit(Op op, DType result, DType type, Handle a, Handle b, Handle c) override;

 private:
  /// What index algebra knows of a register.
  struct Facts {
    Range range;
    Affine dividend;
  };

  Reg add(Instruction instruction);
  Reg append(Instruction instruction, int32_t scope);
  Reg simplified(Op op, DType result, Reg a, Reg b, Reg c);
  Reg value_as(const Affine& x, DType type);
  Affine division_term(Kind kind, const Affine& x, int64_t divisor);
  Instruction access(Kind kind, int32_t buffer, DType type, const Affine& address);
  bool is_lane_term(Reg reg) const { return kernel_[reg].varying && kernel_[reg].kind != Kind::Counter; }
  bool in_vector_loop() const;
  std::optional<uint64_t> constant_bits(Reg reg) const;

  Kernel kernel_;
  std::vector<Facts> facts_;
  std::vector<int32_t> open_{0};
  IdTable table_;
};

}  // namespace hotforge::kernel
