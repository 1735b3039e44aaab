#include "harness/math_samples.h"

#include "ir/builder.h"

namespace hotforge::tests {
namespace {

using ir::DType;

Array arguments(const ir::Type& type, double scale, int which, Random& random) {
  const std::vector<double> specials = {0.0, -0.0, 1,        -1,        2,   -2,   0.5,   -0.5,
                                        3,   -3,   INFINITY, -INFINITY, NAN, 1e30, -1e30, 1e-30};
  const double least_normal = ir::decode(type.dtype, uint64_t{1} << ir::info(type.dtype).mantissa_bits);
  Array array{type, {}};
  for (size_t i = 0; i < type.elements(); ++i) {
    const double unit = std::uniform_real_distribution<double>(-1, 1)(random);
    const std::array draws = {ir::decode(type.dtype, ir::truncate_bits(type.dtype, random())),
                              unit * scale,
                              unit * 2,
                              std::ldexp(unit * scale, -static_cast<int>(random() % 30)),
                              1 - std::ldexp(unit, -static_cast<int>(random() % 54)),
                              std::round(unit * scale) * M_PI_2};
    const double value = i < specials.size() * specials.size()
                             ? specials[(which == 0 ? i : i / specials.size()) % specials.size()]
                             : draws[random() % draws.size()];
    const uint64_t bits = ir::encode(type.dtype, std::abs(value) < least_normal ? std::copysign(0, value) : value);
    array.bytes.append(reinterpret_cast<const char*>(&bits), ir::byte_size(type.dtype));
  }
  return array;
}

}  // namespace

ir::Program math_program(ir::Op op, const ir::Type& type) {
  ir::Builder b({type, type});
  const ir::Value result = b.add(op, sublist(b.parameters(), 0, ir::info(op).arity));
  return {.graph = b.finish({result})};
}

Arrays math_samples(const MathFunction& function, const ir::Type& type, Random& random) {
  return {arguments(type, function.scale, 0, random), arguments(type, function.scale, 1, random)};
}

double error_in_ulps(DType dtype, double got, long double exact) {
  const ir::DTypeInfo& format = ir::info(dtype);
  const double nearest = ir::decode(dtype, ir::encode(dtype, static_cast<double>(exact)));
  if (std::isnan(got) || std::isnan(nearest)) return std::isnan(got) == std::isnan(nearest) ? 0 : INFINITY;
  if (std::isinf(nearest) || exact == 0)
    return got == nearest && std::signbit(got) == std::signbit(nearest) ? 0 : INFINITY;
  // Subnormals flush, and so may a result within rounding of them.
  if (got == 0 && std::abs(exact) < std::ldexp(1.001L, 1 - format.bias)) return 0;
  return static_cast<double>(std::abs(got - exact) / std::ldexp(1.0L, std::ilogb(exact) - format.mantissa_bits));
}

}  // namespace hotforge::tests
