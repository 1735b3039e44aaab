#include "harness/reference.h"

#include <bit>

namespace hotforge::tests {
namespace {

using ir::DType;
using ir::Graph;
using ir::Node;
using ir::Op;

Tensor read_tensor(const ir::Type& type, const void* data) {
  Tensor tensor(type);
  for (int64_t i = 0; i < type.elements(); ++i)
    tensor.elements[i] = Element::read(type.dtype, static_cast<const char*>(data) + i * ir::byte_size(type.dtype));
  return tensor;
}

Tensors anything(const Node& node) {
  Tensors results;
  for (const ir::Type& type : node.results()) results.emplace_back(type, Element::any());
  return results;
}

template <class Define>
Tensor map_elements(const ir::Type& type, const Operands& operands, Define define) {
  Tensor result(type);
  Elements arguments(operands.size());
  for (size_t i = 0; i < result.elements.size(); ++i) {
    for (size_t j = 0; j < operands.size(); ++j) arguments[j] = operands[j]->elements[i];
    result.elements[i] = define(arguments);
  }
  return result;
}

/// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
Element threefry(const Elements& words, int half) {
  if (std::ranges::any_of(words, &Element::is_any)) return Element::any();
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array<uint64_t, 3> key = {words[0].bits, words[1].bits, words[0].bits ^ words[1].bits ^ 0x1bd11bda};
  uint32_t x = words[2].bits + key[0];
  uint32_t y = words[3].bits + key[1];
  for (int round = 1; round <= 20; ++round) {
    x += y;
    y = std::rotl(y, kRotations[(round - 1) % 8]) ^ x;
    if (round % 4 != 0) continue;
    x += key[round / 4 % 3];
    y += key[(round / 4 + 1) % 3] + round / 4;
  }
  return Element::integer(DType::U32, half == 0 ? x : y);
}

Tensor reinterpret(const Tensor& x, const ir::Type& type) {
  const DType dtype = x.type.dtype;
  std::string bytes;
  for (const Element& element : x.elements) {
    if (!element.re.is_point() || element.re.is_nan()) return Tensor(type, Element::any());
    const uint64_t bits = ir::is_float(dtype) ? ir::encode(dtype, element.re.low) : element.bits;
    bytes.append(reinterpret_cast<const char*>(&bits), ir::byte_size(dtype));
  }
  return read_tensor(type, bytes.data());
}

Tensors evaluate(const Graph& graph, const Tensors& arguments);

Tensors copies(const Operands& operands, size_t first) {
  Tensors tensors;
  for (size_t i = first; i < operands.size(); ++i) tensors.push_back(*operands[i]);
  return tensors;
}

Tensors loop(const Node& node, Tensors state) {
  for (;;) {
    const Element test = evaluate(node.region(0), state)[0].elements[0];
    if (test.is_any()) return anything(node);
    if (test.bits == 0) return sublist(state, 0, length(node.results()));
    std::ranges::move(evaluate(node.region(1), state), state.begin());
  }
}

Tensors evaluate_node(const Graph& graph, const Node& node, const Operands& operands) {
  if (ir::has_trait(node.op, ir::kElementwise))
    return {map_elements(node.type, operands, [&](const Elements& all) { return compute(graph, node, all); })};
  if (ir::has_trait(node.op, ir::kMovement)) return {evaluate_movement(node, operands)};
  switch (node.op) {
    case Op::Constant: return {read_tensor(node.type, node.attributes->literal->data())};
    case Op::Iota:
      return {tabulate(node.type, [&](const Dims& index) {
        return convert(DType::I64, node.type.dtype, Element::integer(DType::I64, index[node.number()]));
      })};
    case Op::Reinterpret: return {reinterpret(*operands[0], node.type)};
    case Op::Map:
      return {map_elements(node.type, operands, [&](const Elements& all) { return call(node.region(), all)[0]; })};
    case Op::Threefry:
      return {map_elements(node.results()[0], operands, [](const Elements& all) { return threefry(all, 0); }),
              map_elements(node.results()[1], operands, [](const Elements& all) { return threefry(all, 1); })};
    case Op::Scatter: return evaluate_scatter(node, operands);
    case Op::Dot:
    case Op::Convolution:
    case Op::Fft:
    case Op::Cholesky:
    case Op::TriangularSolve:
    case Op::Lu: return evaluate_linear(node, operands);
    case Op::Barrier: return copies(operands, 0);
    case Op::While: return loop(node, copies(operands, 0));
    case Op::Case: {
      const Element index = operands[0]->elements[0];
      if (index.is_any()) return anything(node);
      const uint64_t last = node.attributes->regions.size() - 1;
      return evaluate(node.region(static_cast<int64_t>(std::min(index.bits, last))), copies(operands, 1));
    }
    default: return evaluate_fold(node, operands);
  }
}

Tensors evaluate(const Graph& graph, const Tensors& arguments) {
  std::vector<bool> needed(graph.size());
  for (const ir::Value result : graph.results) needed[result] = true;
  for (ir::Value value = graph.size() - 1; value >= 0; --value) {
    for (const ir::Value operand : graph[value].operands) needed[operand] = needed[operand] || needed[value];
  }
  std::vector<Tensors> values(graph.size());
  for (ir::Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!needed[value]) continue;
    if (node.op == Op::Parameter || node.op == Op::Result) {
      values[value] = {node.op == Op::Result ? values[node.operands[0]][node.number()] : arguments[value]};
      continue;
    }
    Operands operands;
    for (const ir::Value operand : node.operands) operands.push_back(values[operand].data());
    values[value] = evaluate_node(graph, node, operands);
  }
  Tensors results;
  for (const ir::Value result : graph.results) results.push_back(values[result][0]);
  return results;
}

std::string to_string(DType dtype, const Element& x) {
  const auto part = [](Range range) {
    return range.is_point() ? fmt::format("{}", range.low) : fmt::format("[{}, {}]", range.low, range.high);
  };
  if (dtype <= DType::U64) return fmt::format("{}", ir::integer_value(dtype, x.bits));
  return ir::is_complex(dtype) ? fmt::format("{} + {} i", part(x.re), part(x.im)) : part(x.re);
}

}  // namespace

Elements call(const Graph& region, Elements arguments) {
  Elements operands;
  for (ir::Value value = region.parameter_count; value < region.size(); ++value) {
    const Node& node = region[value];
    operands.clear();
    for (const ir::Value operand : node.operands) operands.push_back(arguments[operand]);
    arguments.push_back(node.op == Op::Constant ? Element::read(node.type.dtype, node.attributes->literal->data())
                                                : compute(region, node, operands));
  }
  Elements results;
  for (const ir::Value result : region.results) results.push_back(arguments[result]);
  return results;
}

Tensors reference(const Graph& graph, const Arrays& inputs) {
  Tensors arguments;
  for (const Array& input : inputs) arguments.push_back(read_tensor(input.type, input.bytes.data()));
  return evaluate(graph, arguments);
}

std::string violation(const Arrays& got, const Tensors& want) {
  if (got.size() != want.size()) return "the numbers of results differ";
  for (size_t result = 0; result < got.size(); ++result) {
    const ir::Type& type = want[result].type;
    if (got[result].type != type) return fmt::format("result {} is {}, not {}", result, got[result].type, type);
    const Tensor actual = read_tensor(type, got[result].bytes.data());
    for (int64_t i = 0; i < type.elements(); ++i) {
      const Element& x = actual.elements[i];
      const Element& y = want[result].elements[i];
      if (type.dtype <= DType::U64 ? y.is_any() || x.bits == y.bits
                                   : y.re.holds(x.re.low) && (!ir::is_complex(type.dtype) || y.im.holds(x.im.low)))
        continue;
      return fmt::format("element {} of result {} ({}) is {}, not {}", i, result, type, to_string(type.dtype, x),
                         to_string(type.dtype, y));
    }
  }
  return "";
}

}  // namespace hotforge::tests
