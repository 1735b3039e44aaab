// Prints a digest of the results of each random program. A change that is to keep the bits leaves this output as it is.

#include <cmath>

#include "harness/random_program.h"
#include "support/settings.h"

namespace hotforge::tests {
namespace {

Digest digest_of(const Arrays& results) {
  Hasher hasher;
  for (const Array& result : results) {
    const ir::DType part = ir::real_type(result.type.dtype);
    // The sign and payload of a NaN are not promised.
    for (int64_t i = 0; i < result.type.bytes() / ir::byte_size(part); ++i)
      hasher.add(ir::is_float(part) && std::isnan(ir::decode(part, result.bits(i))) ? ~uint64_t{0} : result.bits(i));
  }
  return hasher.finish();
}

void record(int64_t programs) {
  runtime::Options options = runtime::Options::from_environment();
  options.tier = runtime::Tier::Interpreter;
  for (int64_t seed = 0; seed < programs; ++seed) {
    const Trial trial = random_trial(seed);
    fmt::print("{} {}\n", seed, digest_of(run(trial.program, options, trial.inputs)).to_string());
  }
}

}  // namespace
}  // namespace hotforge::tests

int main(int count, char** arguments) try {
  hotforge::tests::record(hotforge::parse_count("the number of programs", count > 1 ? arguments[1] : "3000", 1 << 30));
} catch (const std::exception& error) {
  std::fprintf(stderr, "record_bits: %s\n", error.what());
  return 1;
}
