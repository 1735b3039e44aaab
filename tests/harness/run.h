#pragma once

#include <cstring>
#include <random>

#include "runtime/executable.h"

namespace hotforge::tests {

using Random = std::mt19937_64;

struct Array {
  ir::Type type;
  std::string bytes;

  uint64_t bits(int64_t index) const;
  double operator[](int64_t index) const { return ir::decode(type.dtype, bits(index)); }
};
using Arrays = std::vector<Array>;

/// Small whole numbers, whose sums and products are exact in any order.
Array whole_numbers(const ir::Type& type, Random& random);
/// Any values, with zeros of both signs, subnormals, infinities and NaN among them.
Array wild_numbers(const ir::Type& type, Random& random);
Arrays inputs_for(const ir::Graph& graph, Array (*make)(const ir::Type&, Random&), Random& random);

Arrays run(const runtime::Executable& executable, const Arrays& inputs, kernel::HostChannels* host = nullptr);
inline Arrays run(const ir::Program& program, const runtime::Options& options, const Arrays& inputs) {
  return run(runtime::Executable(program, options), inputs);
}

enum class Match : uint8_t { Bits, Values };
/// Empty if they match. Any NaN matches any other.
std::string difference(const Arrays& got, const Arrays& want, Match match);

}  // namespace hotforge::tests
