// The Builder's arithmetic on indices, which keeps addresses affine wherever it can.

#include <numeric>

#include "kernel/builder.h"

namespace hotforge::kernel {
namespace {

bool fits_i32(Range range) { return range.low >= INT32_MIN && range.high <= INT32_MAX; }

/// x = whole * divisor + rest.
struct Split {
  Affine whole;
  Affine rest;
};

/// Moves every multiple of the divisor into `whole`, leaving a rest whose least value is in [0, divisor).
Split split(const Builder& builder, const Affine& x, int64_t divisor) {
  Split parts{0, x.constant};
  for (const Term& term : x.terms) {
    if (term.scale % divisor == 0) {
      parts.whole.terms.push_back({term.reg, term.scale / divisor});
    } else {
      parts.rest.terms.push_back(term);
    }
  }
  parts.whole.constant = floor_div(builder.range(parts.rest).low, divisor);
  parts.rest.constant -= parts.whole.constant * divisor;
  return parts;
}

/// The largest factor of the divisor that x splits at without a carry, or 1.
int64_t clean_factor(const Builder& builder, const Affine& x, int64_t divisor) {
  int64_t best = 1;
  for (const Term& term : x.terms) {
    const int64_t factor = std::gcd(term.scale, divisor);
    if (factor > best && builder.range(split(builder, x, factor).rest).high < factor) best = factor;
  }
  return best;
}

}  // namespace

Range Builder::range(const Affine& x) const {
  Range total{x.constant, x.constant};
  for (const auto [reg, scale] : x.terms) {
    const Range part = facts_[reg].range;
    total.low += scale * (scale > 0 ? part.low : part.high);
    total.high += scale * (scale > 0 ? part.high : part.low);
  }
  return total;
}

Affine Builder::division_term(Kind kind, const Affine& x, int64_t divisor) {
  if (x.terms.size() == 1 && x == Affine::of(x.terms[0].reg)) {
    const Reg inner = x.terms[0].reg;
    const Kind inner_kind = kernel_[inner].kind;
    const int64_t inner_divisor = kernel_[inner].immediate;
    const Affine source = facts_[inner].dividend;
    if (kind == Kind::Quotient && inner_kind == Kind::Quotient) return divide(source, inner_divisor * divisor);
    if (inner_kind == Kind::Remainder && inner_divisor % divisor == 0) {
      return kind == Kind::Remainder ? modulo(source, divisor)
                                     : modulo(divide(source, divisor), inner_divisor / divisor);
    }
  }
  const Reg operand = value_of(x);
  const Reg reg =
      add({.kind = kind, .type = kernel_[operand].type, .args = {operand, kNoReg, kNoReg}, .immediate = divisor});
  facts_[reg] = {{0, kind == Kind::Quotient ? range(x).high / divisor : divisor - 1}, x};
  return Affine::of(reg);
}

Affine Builder::divide(const Affine& x, int64_t divisor) {
  if (divisor == 1) return x;
  const auto [whole, rest] = split(*this, x, divisor);
  if (range(rest).high < divisor) return whole;
  if (const int64_t factor = clean_factor(*this, rest, divisor); factor > 1)
    return whole + divide(split(*this, rest, factor).whole, divisor / factor);
  return whole + division_term(Kind::Quotient, rest, divisor);
}

Affine Builder::modulo(const Affine& x, int64_t divisor) {
  if (divisor == 1) return {};
  Affine rest = split(*this, x, divisor).rest;
  if (range(rest).high < divisor) return rest;
  if (const int64_t factor = clean_factor(*this, rest, divisor); factor > 1) {
    const Split parts = split(*this, rest, factor);
    return modulo(parts.whole, divisor / factor) * factor + parts.rest;
  }
  return division_term(Kind::Remainder, rest, divisor);
}

Affine Builder::recombined(Affine x) const {
  for (bool changed = true; changed;) {
    changed = false;
    for (const auto [remainder, scale] : x.terms) {
      if (kernel_[remainder].kind != Kind::Remainder) continue;
      const int64_t divisor = kernel_[remainder].immediate;
      const Affine& source = facts_[remainder].dividend;
      // (y / a + z) / b was made as (y + a z) / (a b), less the whole part of that.
      const auto try_with = [&, remainder = remainder, scale = scale](const Affine& base, int64_t total) {
        return std::ranges::any_of(x.terms, [&](Term partner) {
          if (kernel_[partner.reg].kind != Kind::Quotient || kernel_[partner.reg].immediate != total ||
              partner.scale != scale * divisor)
            return false;
          const auto [whole, rest] = split(*this, base - facts_[partner.reg].dividend, total);
          if (rest != Affine()) return false;
          x = x + (source - Affine::of(remainder) - (Affine::of(partner.reg) + whole) * divisor) * scale;
          return true;
        });
      };
      const auto try_through = [&](Term inner) {
        if (kernel_[inner.reg].kind != Kind::Quotient || inner.scale != 1) return false;
        const int64_t first = kernel_[inner.reg].immediate;
        return try_with(facts_[inner.reg].dividend + (source - Affine::of(inner.reg)) * first, divisor * first);
      };
      if (!try_with(source, divisor) && std::ranges::none_of(source.terms, try_through)) continue;
      changed = true;
      break;
    }
  }
  return x;
}

Reg Builder::value_as(const Affine& x, DType type) {
  Affine direct = x.constant;
  Reg sum = kNoReg;
  for (const Term& term : x.terms) {
    if (!is_lane_term(term.reg)) {
      direct.terms.push_back(term);
      continue;
    }
    Reg part = compute(Op::Convert, type, term.reg);
    if (term.scale != 1) part = apply(Op::Mul, part, constant(type, term.scale));
    sum = sum == kNoReg ? part : apply(Op::Add, sum, part);
  }
  if (sum != kNoReg && direct == Affine()) return sum;
  const Reg base = direct.is_constant() ? constant(type, direct.constant)
                                        : add({.kind = Kind::Index, .type = type, .address = direct});
  return sum == kNoReg ? base : apply(Op::Add, sum, base);
}

Reg Builder::value_of(const Affine& x) {
  const Affine whole = recombined(x);
  const bool varying = std::ranges::any_of(whole.terms, [&](const Term& term) { return kernel_[term.reg].varying; });
  if (!varying && whole.terms.size() == 1 && whole == Affine::of(whole.terms[0].reg)) return whole.terms[0].reg;
  return value_as(whole, varying && fits_i32(range(x)) ? DType::I32 : DType::I64);
}

Reg Builder::within(const Affine& x, int64_t low, int64_t high) {
  const Range known = range(x);
  if (known.high < low || known.low >= high) return constant(DType::Bool, 0);
  if (known.low >= low && known.high < high) return constant(DType::Bool, 1);
  const Reg offset = value_of(x - low);
  const DType type = ir::unsigned_type(8 * ir::byte_size(kernel_[offset].type));
  return apply(Op::Lt, compute(Op::Bitcast, type, offset), constant(type, std::min(high, known.high + 1) - low));
}

Affine Builder::clamped(Reg value, int64_t high) {
  const DType type = kernel_[value].type;
  if (high == 0) return {};
  if (const std::optional<uint64_t> bits = constant_bits(value)) {
    return ir::is_signed(type) ? std::clamp<int64_t>(ir::integer_value(type, *bits), 0, high)
                               : static_cast<int64_t>(std::min<uint64_t>(*bits, high));
  }
  if (ir::is_signed(type)) value = apply(Op::Max, value, constant(type, 0));
  if (static_cast<uint64_t>(high) < ir::highest_bits(type)) value = apply(Op::Min, value, constant(type, high));
  value = compute(Op::Convert, kernel_[value].varying && high <= INT32_MAX ? DType::I32 : DType::I64, value);
  Range& known = facts_[value].range;
  known = {0, static_cast<int64_t>(std::min<uint64_t>(high, ir::highest_bits(type)))};
  return Affine::of(value);
}

}  // namespace hotforge::kernel
