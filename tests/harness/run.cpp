#include "harness/run.h"

#include <cmath>

namespace hotforge::tests {
namespace {

template <class Draw>
Array make_array(const ir::Type& type, Draw draw) {
  Array array{type, {}};
  const ir::DType dtype = ir::real_type(type.dtype);
  while (length(array.bytes) < type.bytes()) {
    const uint64_t bits = draw(dtype);
    array.bytes.append(reinterpret_cast<const char*>(&bits), ir::byte_size(dtype));
  }
  return array;
}

}  // namespace

uint64_t Array::bits(int64_t index) const {
  uint64_t element = 0;
  const int64_t size = ir::byte_size(ir::real_type(type.dtype));
  std::memcpy(&element, &bytes[index * size], size);
  return element;
}

Array whole_numbers(const ir::Type& type, Random& random) {
  return make_array(type, [&](ir::DType dtype) {
    return ir::encode(
        dtype, dtype == ir::DType::Bool ? static_cast<double>(random() % 2) : static_cast<double>(random() % 7) - 3);
  });
}

Array wild_numbers(const ir::Type& type, Random& random) {
  // Special values are rare in most programs, or every sum would be NaN.
  constexpr std::array<uint64_t, 8> kRarities = {1, 4, 4, 5000, 5000, 5000, 5000, 5000};
  const uint64_t rarity = kRarities[random() % kRarities.size()];
  return make_array(type, [&](ir::DType dtype) -> uint64_t {
    if (random() % rarity != 0)
      return ir::encode(dtype, std::normal_distribution<double>(0, ir::is_float(dtype) ? 2 : 9)(random) *
                                   static_cast<double>(dtype != ir::DType::Bool || random() % 2 == 0));
    const uint64_t sign = random() % 2 << (ir::info(dtype).bits - 1);
    const std::array<uint64_t, 6> specials = {
        0, 1, ir::highest_bits(dtype), ir::highest_bits(dtype) + 1, ir::highest_bits(dtype) - 1, random()};
    return ir::truncate_bits(dtype, specials[random() % specials.size()] ^ sign);
  });
}

Arrays inputs_for(const ir::Graph& graph, Array (*make)(const ir::Type&, Random&), Random& random) {
  Arrays inputs;
  for (const ir::Type& type : graph.parameter_types()) inputs.push_back(make(type, random));
  return inputs;
}

Arrays run(const runtime::Executable& executable, const Arrays& inputs, kernel::HostChannels* host) {
  std::vector<Allocation> memory(inputs.size());
  std::vector<runtime::Argument> arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    memory[i] = Allocation(length(inputs[i].bytes));
    inputs[i].bytes.copy(memory[i].as<char>(), inputs[i].bytes.size());
    arguments.push_back({memory[i].data(), i % 2 == 0 ? &memory[i] : nullptr});
  }
  const std::vector<ir::Type> types = executable.graph().types(executable.graph().results);
  std::vector<Allocation> results(types.size());
  executable.run(arguments, results, host);
  Arrays outputs;
  for (size_t i = 0; i < types.size(); ++i) {
    outputs.push_back({types[i], std::string(results[i].as<char>(), types[i].bytes())});
    // The pool would hand the right answer to a later run that failed to write it.
    std::memset(results[i].data(), 0x5a, types[i].bytes());
  }
  return outputs;
}

std::string difference(const Arrays& got, const Arrays& want, Match match) {
  if (got.size() != want.size()) return "the numbers of results differ";
  for (size_t result = 0; result < got.size(); ++result) {
    const Array& x = got[result];
    const Array& y = want[result];
    if (x.type != y.type) return fmt::format("result {} is {}, not {}", result, x.type, y.type);
    const ir::DType dtype = ir::real_type(x.type.dtype);
    for (int64_t i = 0; x.bytes != y.bytes && i < x.type.bytes() / ir::byte_size(dtype); ++i) {
      const double a = ir::decode(dtype, x.bits(i));
      const double b = ir::decode(dtype, y.bits(i));
      if (x.bits(i) == y.bits(i) ||
          (ir::is_float(dtype) && ((std::isnan(a) && std::isnan(b)) || (match == Match::Values && a == b))))
        continue;
      return fmt::format("element {} of result {} ({}) is {}, not {}", i, result, x.type, a, b);
    }
  }
  return "";
}

}  // namespace hotforge::tests
