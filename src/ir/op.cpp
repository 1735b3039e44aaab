#include "ir/op.h"

#include <unordered_map>
#include <vector>

namespace hotforge::ir {

std::optional<Op> op_named(std::string_view name) {
  static const auto table = [] {
    std::unordered_map<std::string_view, Op> ops;
    for (size_t i = static_cast<size_t>(Op::Iota); i < kOps.size(); ++i) ops[kOps[i].name] = static_cast<Op>(i);
    return ops;
  }();
  const auto found = table.find(name);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

uint64_t identity_bits(Op combiner, DType dtype) {
  if (combiner == Op::Mul) return encode(dtype, 1);
  if (combiner == Op::Max) return lowest_bits(dtype);
  if (combiner == Op::Min) return highest_bits(dtype);
  return combiner == Op::And ? truncate_bits(dtype, ~uint64_t{0}) : 0;
}

std::span<const AttributeInfo> attributes_of(Op op) {
  static const auto table = [] {
    std::array<std::vector<AttributeInfo>, kOps.size()> rows;
    for (size_t i = 0; i < kOps.size(); ++i) {
      for (std::string_view rest = kOps[i].attributes; !rest.empty();) {
        const std::string_view word = rest.substr(0, rest.find(' '));
        rest.remove_prefix(std::min(rest.size(), word.size() + 1));
        using Kind = AttributeInfo::Kind;
        const Kind kind = word[0] == '#' ? Kind::Number : word[0] == '?' ? Kind::Boolean : Kind::List;
        rows[i].push_back({word.substr(kind == Kind::List ? 0 : 1), kind});
      }
    }
    return rows;
  }();
  return table[static_cast<int>(op)];
}

std::span<const std::string_view> enumerators_of(std::string_view attribute) {
  static constexpr std::array<std::string_view, 4> kFftTypes = {"FFT", "IFFT", "RFFT", "IRFFT"};
  static constexpr std::array<std::string_view, 4> kTransposes = {"TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE",
                                                                  "ADJOINT"};
  static constexpr std::array<std::string_view, 3> kAlgorithms = {"DEFAULT", "THREE_FRY", "PHILOX"};
  if (attribute == "fft_type") return kFftTypes;
  if (attribute == "transpose_a") return kTransposes;
  if (attribute == "rng_algorithm") return kAlgorithms;
  return {};
}

}  // namespace hotforge::ir
