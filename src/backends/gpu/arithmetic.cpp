#include "backends/gpu/arithmetic.h"

#include <cmath>

#include "kernel/math.h"

namespace hotforge::gpu {
namespace {

using ir::DType;
using ir::Op;

std::string on_floats(Op op, DType type, std::string_view a, std::string_view b, std::string_view c) {
  switch (op) {
    case Op::Add: return fmt::format("{} + {}", a, b);
    case Op::Sub: return fmt::format("{} - {}", a, b);
    case Op::Mul: return fmt::format("{} * {}", a, b);
    case Op::Div: return fmt::format("{} / {}", a, b);
    case Op::Rem: return fmt::format("fmod({}, {})", a, b);
    case Op::Neg:
      return fmt::format("as_f{0}(as_u{0}({1}) ^ (u{0})1 << {2})", ir::info(type).bits, a, ir::info(type).bits - 1);
    case Op::Abs: return fmt::format("fabs({})", a);
    case Op::Sqrt: return fmt::format("sqrt({})", a);
    case Op::Floor: return fmt::format("floor({})", a);
    case Op::Ceil: return fmt::format("ceil({})", a);
    case Op::RoundEven: return fmt::format("rint({})", a);
    case Op::Fma: return fmt::format("fma({}, {}, {})", a, b, c);
    default: bug("{} is not an op on floats", ir::info(op).name);
  }
}

std::string on_booleans(Op op, std::string_view a, std::string_view b) {
  if (op == Op::Not) return fmt::format("!{}", a);
  const bool both = op == Op::And || op == Op::Mul || op == Op::Min;
  return fmt::format("{} {} {}", a, both ? "&" : op == Op::Xor ? "!=" : "|", b);
}

std::string on_integers(Op op, DType type, std::string_view a, std::string_view b) {
  const int bits = ir::info(type).bits;
  const std::string widen = bits >= 32 ? fmt::format("(u{})", bits) : fmt::format("(u32)(u{})", bits);
  const std::string x = widen + std::string(a);
  const std::string y = widen + std::string(b);
  const bool is_signed = ir::is_signed(type);
  switch (op) {
    case Op::Add: return fmt::format("{} + {}", x, y);
    case Op::Sub: return fmt::format("{} - {}", x, y);
    case Op::Mul: return fmt::format("{} * {}", x, y);
    case Op::And: return fmt::format("{} & {}", a, b);
    case Op::Or: return fmt::format("{} | {}", a, b);
    case Op::Xor: return fmt::format("{} ^ {}", a, b);
    case Op::Div:
      if (!is_signed) return fmt::format("{1} == 0 ? ~{2}0 : {0} / {1}", a, b, widen);
      return fmt::format("{1} == 0 ? -1 : {1} == -1 ? (i{3})(0 - {2}) : {0} / {1}", a, b, x, bits);
    case Op::Rem:
      return fmt::format("{1} == 0 ? {0} : {2}{0} % {1}", a, b, is_signed ? fmt::format("{} == -1 ? 0 : ", b) : "");
    case Op::Max: return fmt::format("{0} > {1} ? {0} : {1}", a, b);
    case Op::Min: return fmt::format("{0} < {1} ? {0} : {1}", a, b);
    case Op::Shl: return fmt::format("{1} < {2} ? {0} << {1} : 0", x, y, bits);
    case Op::ShrLogical: return fmt::format("{1} < {2} ? {0} >> {1} : 0", x, y, bits);
    case Op::ShrArithmetic: return fmt::format("(i{2}){0} >> ({1} < {2} ? {1} : {3})", a, y, bits, bits - 1);
    case Op::Rotl: return fmt::format("{0} << {1} % {2} | {0} >> (0 - {1}) % {2}", x, y, bits);
    case Op::Neg: return fmt::format("0 - {}", x);
    case Op::Abs: return is_signed ? fmt::format("{0} < 0 ? 0 - {1} : {1}", a, x) : x;
    case Op::Not: return fmt::format("~{}", x);
    case Op::Popcount: return fmt::format("POPCOUNT((u64){})", x);
    case Op::Clz: return fmt::format("CLZ((u64){}) - {}", x, 64 - bits);
    default: bug("{} is not an op on integers", ir::info(op).name);
  }
}

std::string converted(DType to, DType from, std::string_view x) {
  if (to == DType::Bool) return fmt::format("{} != 0", x);
  if (!ir::is_float(from) || ir::is_float(to)) return fmt::format("({}){}", type_name(to), x);
  const double above = std::ldexp(1, ir::info(to).bits - static_cast<int>(ir::is_signed(to)));
  return fmt::format("{0} >= {1} ? {2} : {0} > {3} ? ({4}){0} : {0} == {0} ? {5} : 0", x,
                     literal(from, ir::encode(from, above)), literal(to, ir::highest_bits(to)),
                     literal(from, ir::encode(from, ir::is_signed(to) ? -above : 0)), type_name(to),
                     literal(to, ir::lowest_bits(to)));
}

std::string reinterpreted(DType to, DType from, std::string_view x) {
  const int bits = ir::info(to).bits;
  if (ir::is_float(to) == ir::is_float(from)) return fmt::format("({}){}", type_name(to), x);
  return ir::is_float(to) ? fmt::format("as_f{0}((u{0}){1})", bits, x)
                          : fmt::format("({})as_u{}({})", type_name(to), bits, x);
}

class MathWriter : public kernel::Emitter {
 public:
  Handle define(DType type, const std::string& value) {
    writer.line("const {} t{} = {};", type_name(type), count_, value);
    return count_++;
  }
  Handle emit_constant(DType type, uint64_t bits) override { return define(type, literal(type, bits)); }
  Handle emit(Op op, DType result, DType type, Handle a, Handle b, Handle c) override {
    return define(result, expression(writer, op, result, type, name(a), name(b), name(c)));
  }
  static std::string name(Handle handle) { return fmt::format("t{}", handle); }

  Writer writer;

 private:
  Handle count_ = 0;
};

/// NaN wins, and -0 is below +0.
FunctionPointer extreme_function(Op op, DType type) {
  Writer out;
  if (type == DType::F32)
    out.line("#ifdef HAS_EXTREMES_F32\nreturn {}_f32(x, y);\n#endif", op == Op::Max ? "max" : "min");
  out.line("return x == y ? as_f{0}(as_u{0}(x) {1} as_u{0}(y)) : (x {2} y) | (x != x) ? x : y;", ir::info(type).bits,
           op == Op::Max ? '&' : '|', op == Op::Max ? '>' : '<');
  return out.finish(ir::info(op).name, fmt::format("DEVICE {0} $({0} x, {0} y) {{\n", type_name(type)));
}

FunctionPointer math_function(Op op, DType type) {
  MathWriter out;
  // The functions count on subnormals being flushed, which a GPU may not do.
  const std::string least = literal(type, uint64_t{1} << ir::info(type).mantissa_bits);
  const auto flushed = [&](char x) {
    return out.define(type, fmt::format("fabs({0}) < {1} ? {0} * 0 : {0}", x, least));
  };
  const bool binary = ir::info(op).arity == 2;
  const auto x = flushed('x');
  const kernel::math::Expansion expansion = kernel::math::expand(out, op, type, x, binary ? flushed('y') : x);
  if (kernel::math::has_rare_path(op)) {
    out.writer.line("if ({}) return {}(x);", MathWriter::name(expansion.is_rare),
                    op == Op::Sin   ? "sin"
                    : op == Op::Cos ? "cos"
                                    : "tan");
  }
  out.writer.line("return {};", MathWriter::name(expansion.value));
  return out.writer.finish(ir::info(op).name, fmt::format("DEVICE {0} $({0} x{1}) {{\n", type_name(type),
                                                          binary ? fmt::format(", {} y", type_name(type)) : ""));
}

}  // namespace

std::string_view type_name(DType type) {
  if (type == DType::Bool) return "bool";
  if (!ir::is_unsigned(type)) return ir::info(type).name;
  constexpr std::array<std::string_view, 4> kUnsigned = {"u8", "u16", "u32", "u64"};
  return kUnsigned[std::countr_zero<uint64_t>(ir::byte_size(type))];
}

std::string_view memory_type_name(DType type) { return type_name(type == DType::Bool ? DType::U8 : type); }

std::string vector_type(DType type, int64_t count) {
  constexpr std::array kIntegers = {"uchar", "ushort", "uint", "ulong"};
  const char* element = type == DType::F32   ? "float"
                        : type == DType::F64 ? "double"
                                             : kIntegers[std::countr_zero<uint64_t>(ir::byte_size(type))];
  return fmt::format("{}{}", element, count);
}

std::string literal(DType type, uint64_t bits) {
  if (type == DType::Bool) return bits != 0 ? "true" : "false";
  const int width = ir::info(type).bits;
  if (ir::is_integer(type)) {
    const int64_t value = ir::integer_value(type, bits);
    if (value > -INT32_MAX && value <= INT32_MAX) return fmt::format("({}){}", type_name(type), value);
    return fmt::format("({}){:#x}ul", type_name(type), static_cast<uint64_t>(value));
  }
  const double value = ir::decode(type, bits);
  const bool plain =
      bits == 0 || (type == DType::F32 ? std::isnormal(static_cast<float>(value)) : std::isnormal(value));
  if (!plain) return fmt::format("as_f{0}((u{0}){1:#x}ul)", width, bits);
  return type == DType::F32 ? fmt::format("{:.8e}f", value) : fmt::format("{:.16e}", value);
}

std::string expression(Writer& writer, Op op, DType result, DType type, std::string_view a, std::string_view b,
                       std::string_view c) {
  if (op == Op::Select) return fmt::format("{} ? {} : {}", a, b, c);
  if (op == Op::Convert) return converted(result, type, a);
  if (op == Op::Bitcast) return reinterpreted(result, type, a);
  if (ir::is_comparison(op)) {
    constexpr std::array kSigns = {"==", "!=", "<", "<="};
    return fmt::format("{} {} {}", a, kSigns[static_cast<int>(op) - static_cast<int>(Op::Eq)], b);
  }
  if (type == DType::Bool) return on_booleans(op, a, b);
  if (!ir::is_float(type)) return fmt::format("({})({})", type_name(type), on_integers(op, type, a, b));
  const bool is_extreme = op == Op::Max || op == Op::Min;
  if (!is_extreme && (op == Op::Rem || !kernel::math::is_function(op))) return on_floats(op, type, a, b, c);
  static thread_local std::array<std::array<FunctionPointer, 2>, ir::kOps.size()> written;
  FunctionPointer& function = written[static_cast<int>(op)][static_cast<int>(type == DType::F64)];
  if (!function) function = is_extreme ? extreme_function(op, type) : math_function(op, type);
  return ir::info(op).arity == 2 ? fmt::format("{}({}, {})", writer.use(function), a, b)
                                 : fmt::format("{}({})", writer.use(function), a);
}

}  // namespace hotforge::gpu
