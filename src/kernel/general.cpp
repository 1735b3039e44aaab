// Takes the sizes out of a kernel: trip counts, strides, offsets, divisors, bounds and the constants that may come from
// a size, such as a mean's divisor. For the row sums of an f32[40, 100],
//
//   for r0 in begin..end:                      s0 = sizes[0]  s1 = sizes[1]
//     vector r1 in 0..100:          becomes    for r0 in begin..end:
//       fold add b0[100 * r0 + r1]               r2 = r0 * s1
//                                                vector r1 in 0..s0:
//                                                  fold add b0[r2 + r1]
//
// What decides the order of a sum, such as the lanes of a fold, stays. So do small numbers, from which the back end
// gains by unrolling and shuffling. Each use of a number gets an argument of its own, so that two sizes which happen
// to be equal do not make another kernel.

#include "kernel/general.h"

#include <bit>
#include <map>

namespace hotforge::kernel {
namespace {

/// The taps along one axis of a filter, and one vector of AVX2.
constexpr int64_t kLongestFixedLoop = 9;
/// The back end moves whole vectors for lanes up to this far apart.
constexpr int64_t kLargestFixedNumber = 4;
/// Stands for any number of trips.
constexpr int64_t kManyTrips = 1 << 20;

/// Guesses in nanoseconds, which only decide when a size gets code of its own.
constexpr double kInstructionTime = 0.3;
constexpr double kOpenLoopTime = 3;
constexpr double kUnseenOverhead = 0.03 * kInstructionTime;

bool is_small(int64_t number) { return number >= -kLargestFixedNumber && number <= kLargestFixedNumber; }

/// Whether the op is about as fast on an argument as on a constant.
bool takes_any_number(const Instruction& in) {
  if (in.kind != Kind::Compute) return in.kind == Kind::Store || in.kind == Kind::Update || in.kind == Kind::Fold;
  if (in.op == Op::Div) return ir::is_float(in.type);
  if (in.op == Op::Min || in.op == Op::Max) return !ir::is_float(in.type);
  return in.op == Op::Add || in.op == Op::Sub || in.op == Op::Mul || in.op == Op::Fma || in.op == Op::Select ||
         in.op == Op::Convert || ir::is_comparison(in.op);
}

class Generaliser {
 public:
  explicit Generaliser(const Kernel& source)
      : source_(source),
        renamed_(source.instructions.size(), kNoReg),
        float_arguments_(source.instructions.size(), kNoReg),
        runs_(source.loops.size(), 1) {
    kernel().instructions.reserve(2 * source.instructions.size());
    kernel().extent = 0;
    kernel().loops.resize(source.loops.size());
    kernel().buffers.resize(source.buffers.size() + 1);
  }

  GeneralKernel run() {
    copy_body(0);
    summarise(kernel());
    if (!general_.sizes.empty()) general_.overhead += kUnseenOverhead * source_.cost;
    return std::move(general_);
  }

 private:
  Kernel& kernel() { return general_.kernel; }

  Reg append(Instruction in) {
    const auto reg = static_cast<Reg>(kernel().instructions.size());
    Loop& loop = kernel().loops[in.scope];
    if (in.kind != Kind::Counter) (in.kind == Kind::Carry ? loop.carries : loop.body).push_back(reg);
    kernel().instructions.push_back(std::move(in));
    return reg;
  }

  /// An instruction that the source lacks, in the outermost loop where its inputs exist.
  Reg add(Instruction in) {
    for_each_input(kernel(), in, [&](Reg input) {
      in.scope = std::max(in.scope, kernel()[input].scope);
      in.varying |= kernel()[input].varying;
    });
    // What a short loop adds is unrolled, and then leaves the loops around it.
    if (kernel().loops[in.scope].most_trips == kManyTrips) general_.overhead += kInstructionTime * runs_[in.scope];
    return append(std::move(in));
  }

  Reg compute(Op op, DType type, Reg a, Reg b = kNoReg) {
    return add({.kind = Kind::Compute, .op = op, .type = type, .args = {a, b, kNoReg}});
  }

  Reg converted(Reg x, DType type) { return kernel()[x].type == type ? x : compute(Op::Convert, type, x); }

  Reg constant(DType type, int64_t bits) {
    const auto [entry, is_new] = constants_.try_emplace({type, bits});
    if (is_new) entry->second = append({.type = type, .immediate = bits});
    return entry->second;
  }

  Reg argument(DType type, int64_t bits) {
    const int64_t place = length(general_.sizes) * static_cast<int64_t>(sizeof(int64_t)) / ir::byte_size(type);
    general_.sizes.push_back(bits);
    return add(
        {.kind = Kind::Load, .type = type, .buffer = static_cast<int32_t>(source_.buffers.size()), .address = place});
  }

  Reg operand(Reg reg, bool may_vary) {
    if (reg == kNoReg || source_[reg].kind != Kind::Constant) return reg == kNoReg ? kNoReg : renamed_[reg];
    const Instruction& in = source_[reg];
    const bool is_float = ir::is_float(in.type);
    if (!may_vary || ir::byte_size(in.type) < 4 ||
        (is_float ? in.immediate == 0 : is_small(ir::integer_value(in.type, in.immediate))))
      return constant(in.type, in.immediate);
    if (!is_float) return argument(in.type, in.immediate);
    // Floats are seldom equal by chance, and a polynomial may be used many times.
    if (float_arguments_[reg] == kNoReg) float_arguments_[reg] = argument(in.type, in.immediate);
    return float_arguments_[reg];
  }

  /// `term.reg * term.scale`, in every lane if that is a vector loop's counter.
  Reg scaled(const Term& term, DType type) {
    const auto [entry, is_new] = products_.try_emplace({term.reg, term.scale, type});
    if (!is_new) return entry->second;
    Reg value = operand(term.reg, false);
    if (source_[term.reg].varying) value = add({.kind = Kind::Index, .type = type, .address = Affine::of(value)});
    return entry->second = compute(Op::Mul, type, value, argument(type, term.scale));
  }

  /// Fills in the address. A long stride between lanes cannot be part of it, and is returned as a value of `lane_type`.
  Reg copy_address(const Affine& from, Affine& to, DType lane_type) {
    Reg lanes = kNoReg;
    to = is_small(from.constant) ? Affine(from.constant) : Affine::of(argument(DType::I64, from.constant));
    for (const Term& term : from.terms) {
      if (is_small(term.scale)) {
        to = to + Affine::of(operand(term.reg, false)) * term.scale;
      } else if (source_[term.reg].varying) {
        lanes = scaled(term, lane_type);
      } else {
        to = to + Affine::of(scaled(term, DType::I64));
      }
    }
    // The back end adds the terms in order, and what does not change should come first.
    std::ranges::stable_sort(to.terms, {}, [&](const Term& term) { return kernel()[term.reg].scope; });
    return lanes;
  }

  /// No value of the source's register is further from 0.
  double magnitude(Reg reg) const {
    const Instruction& in = source_[reg];
    switch (in.kind) {
      case Kind::Constant: return std::abs(static_cast<double>(ir::integer_value(in.type, in.immediate)));
      case Kind::Bound: return static_cast<double>(source_.extent);
      case Kind::Counter:
        return std::max(magnitude(source_.loops[in.scope].begin), magnitude(source_.loops[in.scope].end));
      case Kind::Quotient: return magnitude(in.args[0]) / static_cast<double>(in.immediate);
      case Kind::Remainder: return static_cast<double>(in.immediate);
      case Kind::Index: {
        double most = std::abs(static_cast<double>(in.address.constant));
        for (const auto [term, scale] : in.address.terms)
          most += magnitude(term) * std::abs(static_cast<double>(scale));
        return most;
      }
      default: return static_cast<double>(in.type == DType::I32 ? INT32_MAX : INT64_MAX);
    }
  }

  /// A number below 2^31 is divided exactly by a multiplication and a shift (Granlund and Montgomery, 1994).
  Reg quotient(const Instruction& in) {
    const auto [entry, is_new] = quotients_.try_emplace({in.args[0], in.immediate});
    if (!is_new) return entry->second;
    Reg x = converted(operand(in.args[0], false), DType::I64);
    if (in.immediate > INT32_MAX || (in.type != DType::I32 && magnitude(in.args[0]) > INT32_MAX))
      return entry->second = converted(compute(Op::Div, DType::I64, x, argument(DType::I64, in.immediate)), in.type);
    const int64_t shift = 31 + std::bit_width<uint64_t>(in.immediate - 1);
    x = compute(Op::Mul, DType::I64, x, argument(DType::I64, ceil_div(int64_t{1} << shift, in.immediate)));
    return entry->second = converted(compute(Op::ShrLogical, DType::I64, x, argument(DType::I64, shift)), in.type);
  }

  Reg divide(const Instruction& in) {
    const Reg whole = quotient(in);
    if (in.kind == Kind::Quotient) return whole;
    const Reg taken = compute(Op::Mul, in.type, whole, argument(in.type, in.immediate));
    return compute(Op::Sub, in.type, operand(in.args[0], false), taken);
  }

  Reg copy(const Instruction& from) {
    if ((from.kind == Kind::Quotient || from.kind == Kind::Remainder) && !is_small(from.immediate)) return divide(from);
    Instruction in = from;
    for (Reg& arg : in.args) arg = operand(arg, takes_any_number(from));
    if (in.kind == Kind::Index) {
      const Reg lanes = copy_address(from.address, in.address, in.type);
      if (lanes == kNoReg) return append(std::move(in));
      return compute(Op::Add, in.type, lanes, add({.kind = Kind::Index, .type = in.type, .address = in.address}));
    }
    if (in.buffer < 0) return append(std::move(in));
    if (const Reg lanes = copy_address(from.address, in.address, DType::I64); lanes != kNoReg) {
      in.args[0] =
          in.args[0] == kNoReg ? lanes : compute(Op::Add, DType::I64, lanes, converted(in.args[0], DType::I64));
      general_.overhead += 8 * kInstructionTime * runs_[in.scope];
    }
    if (in.guarded) {
      const auto [entry, is_new] = limits_.try_emplace({in.type, in.buffer});
      if (is_new) entry->second = argument(DType::I64, source_.buffers[in.buffer].bytes / ir::byte_size(in.type));
      in.args[1] = entry->second;
    }
    return append(std::move(in));
  }

  void copy_loop(int32_t number, int32_t outer) {
    const Loop& from = source_.loops[number];
    const bool is_range = source_[from.end].kind == Kind::Bound;
    const bool is_open = is_range || from.most_trips > kLongestFixedLoop;
    Loop& loop = kernel().loops[number];
    loop.begin = operand(from.begin, is_open);
    loop.end = operand(from.end, is_open);
    loop.most_trips = is_open ? kManyTrips : from.most_trips;
    loop.vector = from.vector;
    loop.lanes = from.lanes;
    loop.lanes_apart = from.lanes_apart;
    if (is_open && !is_range) general_.overhead += kOpenLoopTime * runs_[outer];
    runs_[number] = runs_[outer] * static_cast<double>(from.vector ? ceil_div(from.most_trips, 8) : from.most_trips);
    loop.counter = renamed_[from.counter] = append(source_[from.counter]);
    for (const Reg reg : from.carries) {
      Instruction carry = source_[reg];
      carry.args = {operand(carry.args[0], false), kNoReg, kNoReg};
      renamed_[reg] = append(std::move(carry));
    }
    copy_body(number);
    for (const Reg reg : from.carries) {
      const Reg next = operand(source_[reg].args[1], false);
      kernel().instructions[renamed_[reg]].args[1] = next;
    }
  }

  void copy_body(int32_t number) {
    for (const Reg reg : source_.loops[number].body) {
      const Instruction& in = source_[reg];
      if (in.kind == Kind::Loop) copy_loop(static_cast<int32_t>(in.immediate), number);
      if (in.kind != Kind::Constant) renamed_[reg] = copy(in);
    }
  }

  const Kernel& source_;
  GeneralKernel general_;
  std::vector<Reg> renamed_;
  std::vector<Reg> float_arguments_;
  std::vector<double> runs_;  ///< Of each loop's body.
  std::map<std::pair<DType, int64_t>, Reg> constants_;
  std::map<std::pair<DType, int32_t>, Reg> limits_;
  std::map<std::tuple<Reg, int64_t, DType>, Reg> products_;
  std::map<std::pair<Reg, int64_t>, Reg> quotients_;
};

}  // namespace

GeneralKernel generalise(const Kernel& kernel) { return Generaliser(kernel).run(); }

}  // namespace hotforge::kernel
