// Prints the largest error of each math function, and fails if one is past its bound.
//   check_math STRIDE SAMPLES [FUNCTION...]
// A unary f32 function gets every STRIDE-th encoding, against the C library in f64. The rest get SAMPLES arguments,
// against MPFR.

#define MPFR_USE_NO_MACRO
#include <mpfr.h>

#include <cfloat>
#include <map>
#include <utility>

#include "harness/exact_math.h"
#include "harness/math_samples.h"

namespace hotforge::tests {
namespace {

using ir::DType;
using ir::Op;

struct Worst {
  double ulps = 0, x = 0, y = 0;

  void note(double error, double at_x, double at_y = 0) {
    if (error > ulps) *this = {error, at_x, at_y};
  }
};

/// erf_inv, from a close guess: one step of Newton's method doubles its digits.
double refined_inverse_erf(double y, double guess) {
  if (!(std::abs(y) < 1) || y == 0 || !std::isfinite(guess)) return inverse_erf(y);
  const double size = std::abs(guess);
  const double miss = std::abs(y) < 0.5 ? std::abs(y) - std::erf(size) : std::erfc(size) - (1 - std::abs(y));
  return std::copysign(size + miss * std::exp(size * size) / M_2_SQRTPI, y);
}

/// Whether a batch lies where the function has settled on a limit, or is undefined. It is monotonic, so the ends
/// decide.
bool is_settled(Op op, std::span<const float> x, std::span<const float> got) {
  if (op == Op::Sin || op == Op::Cos || op == Op::Tan || std::isnan(x[0]) != std::isnan(x.back())) return false;
  const auto same = [](float a, float b) {
    return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) || (a != a && b != b);
  };
  return same(got[0], static_cast<float>(exact_value<double>(op, x[0]))) &&
         same(got[0], static_cast<float>(exact_value<double>(op, x.back()))) &&
         std::ranges::all_of(got, [&](float y) { return same(y, got[0]); });
}

Worst check_encodings(Op op, uint64_t stride) {
  constexpr int64_t kHalf = 1 << 13;
  constexpr uint64_t kEnd = uint64_t{1} << 31;
  const runtime::Executable executable(math_program(op, {DType::F32, {2 * kHalf}}), {.tier = runtime::Tier::Native});
  const Allocation memory(2 * kHalf * sizeof(float));
  auto* x = memory.as<float>();
  const bool odd = contains(std::array{Op::Cbrt, Op::Sin, Op::Tan, Op::Tanh, Op::Erf}, op);
  Worst worst;
  std::vector<double> exact(kHalf);
  for (uint64_t first = 0; first < kEnd; first += kHalf * stride) {
    for (int64_t i = 0; i < kHalf; ++i) {
      const auto value = std::bit_cast<float>(static_cast<uint32_t>(std::min(first + i * stride, kEnd - 1)));
      // Arithmetic sees a subnormal as zero.
      x[i] = value < FLT_MIN ? 0 : value;
      x[kHalf + i] = -x[i];
    }
    Allocation result;
    executable.run(std::array<runtime::Argument, 2>{{{x}, {x}}}, {&result, 1});
    bool has_positives = false;
    for (const int64_t half : {int64_t{0}, kHalf}) {
      const std::span<const float> in(x + half, kHalf), got(result.as<float>() + half, kHalf);
      if (is_settled(op, in, got)) continue;
      const bool mirror = std::exchange(has_positives, true) && (odd || op == Op::Cos);
      for (int64_t i = 0; i < kHalf; ++i) {
        exact[i] = mirror             ? (odd ? -exact[i] : exact[i])
                   : op == Op::ErfInv ? refined_inverse_erf(in[i], got[i])
                                      : exact_value<double>(op, in[i]);
        // Most results are plainly no worse than the worst so far.
        const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(exact[i]) & 0x7ff0'0000'0000'0000);
        if (!(std::abs(got[i] - exact[i]) < std::max(worst.ulps, 0.49) * FLT_EPSILON * binade))
          worst.note(error_in_ulps(DType::F32, got[i], exact[i]), in[i]);
      }
    }
  }
  return worst;
}

class Mpfr {
 public:
  Mpfr() { mpfr_inits2(96, x_, y_, z_, nullptr); }
  ~Mpfr() { mpfr_clears(x_, y_, z_, nullptr); }
  Mpfr(const Mpfr&) = delete;
  Mpfr& operator=(const Mpfr&) = delete;

  long double exact(Op op, double x, double y, double got) {
    static const std::map<Op, int (*)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t)> unary = {
        {Op::Sqrt, mpfr_sqrt},   {Op::Cbrt, mpfr_cbrt}, {Op::Exp, mpfr_exp},   {Op::Expm1, mpfr_expm1},
        {Op::Log, mpfr_log},     {Op::Sin, mpfr_sin},   {Op::Cos, mpfr_cos},   {Op::Tan, mpfr_tan},
        {Op::Log1p, mpfr_log1p}, {Op::Erf, mpfr_erf},   {Op::Erfc, mpfr_erfc}, {Op::Tanh, mpfr_tanh},
        {Op::Exp2, mpfr_exp2},   {Op::Log2, mpfr_log2}, {Op::Asin, mpfr_asin}, {Op::Acos, mpfr_acos},
        {Op::Atan, mpfr_atan}};
    mpfr_set_d(x_, x, MPFR_RNDN);
    mpfr_set_d(y_, y, MPFR_RNDN);
    if (unary.contains(op)) {
      unary.at(op)(z_, x_, MPFR_RNDN);
    } else if (op == Op::ErfInv) {
      if (!(std::abs(x) < 1) || x == 0 || !std::isfinite(got)) return inverse_erf(x);
      mpfr_set_d(y_, got, MPFR_RNDN);
      mpfr_erf(z_, y_, MPFR_RNDN);
      mpfr_sub(z_, x_, z_, MPFR_RNDN);
      return got + mpfr_get_ld(z_, MPFR_RNDN) * std::exp(got * got) / M_2_SQRTPI;
    } else if (op == Op::Rsqrt) {
      mpfr_sqrt(z_, x_, MPFR_RNDN);
      mpfr_ui_div(z_, 1, z_, MPFR_RNDN);
    } else if (op == Op::Logistic) {
      mpfr_neg(z_, x_, MPFR_RNDN);
      mpfr_exp(z_, z_, MPFR_RNDN);
      mpfr_add_ui(z_, z_, 1, MPFR_RNDN);
      mpfr_ui_div(z_, 1, z_, MPFR_RNDN);
    } else {
      (op == Op::Pow ? mpfr_pow : op == Op::Rem ? mpfr_fmod : mpfr_atan2)(z_, x_, y_, MPFR_RNDN);
    }
    return mpfr_get_ld(z_, MPFR_RNDN);
  }

 private:
  mpfr_t x_, y_, z_;
};

Worst check_samples(const MathFunction& function, DType dtype, int64_t samples) {
  const ir::Type type{dtype, {samples}};
  Random random(2);
  const Arrays inputs = math_samples(function, type, random);
  const Array got = run(math_program(function.op, type), {.tier = runtime::Tier::Native}, inputs)[0];
  Mpfr mpfr;
  Worst worst;
  for (int64_t i = 0; i < samples; ++i) {
    const double x = inputs[0][i], y = inputs[1][i];
    worst.note(error_in_ulps(dtype, got[i], mpfr.exact(function.op, x, y, got[i])), x, y);
  }
  return worst;
}

}  // namespace
}  // namespace hotforge::tests

int main(int count, char** arguments) {
  using namespace hotforge;
  using namespace hotforge::tests;
  if (count < 3) return fmt::print(stderr, "usage: check_math STRIDE SAMPLES [FUNCTION...]\n"), 2;
  const std::vector<std::string_view> names(arguments + 3, arguments + count);
  int status = 0;
  for (const MathFunction& function : kMathFunctions) {
    const ir::OpInfo& op = ir::info(function.op);
    if (!names.empty() && !contains(names, op.name)) continue;
    for (const DType dtype : {DType::F32, DType::F64}) {
      const Worst worst = dtype == DType::F32 && op.arity == 1
                              ? check_encodings(function.op, std::stoull(arguments[1]))
                              : check_samples(function, dtype, std::stoll(arguments[2]));
      const bool passes = worst.ulps <= allowed_ulps(function.op);
      fmt::print("{:<22} {} {:5.2f} ulp at {}{}{}\n", op.name, dtype, worst.ulps, worst.x,
                 op.arity == 2 ? fmt::format(", {}", worst.y) : "", passes ? "" : ", PAST THE BOUND");
      std::fflush(stdout);
      status |= passes ? 0 : 1;
    }
  }
  return status;
}
