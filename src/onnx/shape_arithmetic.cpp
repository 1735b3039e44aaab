#include "onnx/shape_arithmetic.h"

#include <cstring>

namespace hotforge::onnx {
namespace {

using ir::DType;
using ir::Op;

constexpr int64_t kLongestList = 64;
/// Bounds the recursion.
constexpr int kLongestChain = 64;

bool is_list(const ir::Type& type) {
  return (type.dtype == DType::I64 || type.dtype == DType::I32 || type.dtype == DType::Bool) &&
         type.elements() <= kLongestList;
}

/// Empty for any other op, and for the corners of division. An op with one operand ignores `b`.
std::optional<int64_t> combine(Op op, int64_t a, int64_t b) {
  const auto wrapped = [](uint64_t bits) { return static_cast<int64_t>(bits); };
  switch (op) {
    case Op::Add: return wrapped(static_cast<uint64_t>(a) + b);
    case Op::Sub: return wrapped(static_cast<uint64_t>(a) - b);
    case Op::Mul: return wrapped(static_cast<uint64_t>(a) * b);
    case Op::Div: return b > 0 ? std::optional(a / b) : std::nullopt;
    case Op::Rem: return b > 0 ? std::optional(a % b) : std::nullopt;
    case Op::Neg: return wrapped(-static_cast<uint64_t>(a));
    case Op::Sign: return std::clamp<int64_t>(a, -1, 1);
    case Op::Max: return std::max(a, b);
    case Op::Min: return std::min(a, b);
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    default: return std::nullopt;
  }
}

/// The list in which element `index` is `source[offset + index . strides]`.
Dims strided(const Dims& source, const Dims& dims, int64_t offset, const Dims& strides) {
  Dims list;
  for (int64_t i = 0; i < product(dims); ++i) {
    int64_t position = offset;
    for (int64_t axis = length(dims) - 1, rest = i; axis >= 0; rest /= dims[axis--])
      position += rest % dims[axis] * strides[axis];
    list.push_back(source[position]);
  }
  return list;
}

std::optional<Dims> moved(const ir::Node& node, const Dims& source, const Dims& source_dims) {
  const Dims from = row_major_strides(source_dims);
  Dims strides(node.type.rank(), 0);
  int64_t offset = 0;
  for (int64_t axis = 0; axis < length(from); ++axis) {
    if (node.op == Op::Broadcast) {
      strides[node.list()[axis]] = source_dims[axis] == 1 ? 0 : from[axis];
    } else if (node.op == Op::Transpose) {
      strides[axis] = from[node.list()[axis]];
    } else if (node.op == Op::Slice) {
      offset += node.list(0)[axis] * from[axis];
      strides[axis] = node.type.dims[axis] > 1 ? node.list(2)[axis] * from[axis] : 0;
    } else {
      const bool flips = contains(node.list(), axis);
      offset += flips ? (source_dims[axis] - 1) * from[axis] : 0;
      strides[axis] = flips ? -from[axis] : from[axis];
    }
  }
  return strided(source, node.type.dims, offset, strides);
}

}  // namespace

std::shared_ptr<const ir::Literal> ShapeArithmetic::evaluate(const ir::Graph& graph, ir::Value value) {
  const Dims* list = find(graph, value, 0);
  if (list == nullptr) return nullptr;
  const int64_t size = ir::byte_size(graph.type(value).dtype);
  std::string bytes(list->size() * size, 0);
  for (size_t i = 0; i < list->size(); ++i) std::memcpy(&bytes[i * size], &(*list)[i], size);
  return std::make_shared<const ir::Literal>(bytes.data(), length(bytes));
}

const Dims* ShapeArithmetic::find(const ir::Graph& graph, ir::Value value, int depth) {
  if (depth > kLongestChain || !is_list(graph.type(value))) return nullptr;
  auto found = known_.find(value);
  if (found == known_.end()) found = known_.emplace(value, compute(graph, graph[value], depth)).first;
  return found->second ? &*found->second : nullptr;
}

std::optional<Dims> ShapeArithmetic::compute(const ir::Graph& graph, const ir::Node& node, int depth) {
  SmallVector<const Dims*, 4> operands;
  for (const ir::Value operand : node.operands) {
    if (operands.emplace_back(find(graph, operand, depth + 1)) == nullptr) return std::nullopt;
  }
  const DType dtype = node.type.dtype;
  Dims list;
  if (node.op == Op::Reshape) return *operands[0];
  if (node.op == Op::Broadcast || node.op == Op::Transpose || node.op == Op::Slice || node.op == Op::Reverse)
    return moved(node, *operands[0], graph.type(node.operands[0]).dims);
  if (node.op == Op::Concatenate && product(sublist(node.type.dims, 0, node.number())) == 1) {
    for (const Dims* piece : operands) append(list, *piece);
    return list;
  }
  const bool is_arithmetic = ir::has_trait(node.op, ir::kElementwise) && operands.size() <= 2 &&
                             graph.type(node.operands[0]).dtype != DType::Bool;
  if (!is_arithmetic && node.op != Op::Constant && node.op != Op::Convert && node.op != Op::Select) return std::nullopt;
  for (int64_t i = 0; i < node.type.elements(); ++i) {
    const auto element = [&](size_t operand) { return (*operands[operand])[operands[operand]->size() == 1 ? 0 : i]; };
    const std::optional<int64_t> number =
        node.op == Op::Constant  ? ir::integer_value(dtype, node.attributes->literal->bits(dtype, i))
        : node.op == Op::Convert ? element(0)
        : node.op == Op::Select  ? element(element(0) != 0 ? 1 : 2)
                                 : combine(node.op, element(0), element(operands.size() - 1));
    if (!number) return std::nullopt;
    list.push_back(dtype == DType::Bool ? static_cast<int>(*number != 0)
                                        : ir::integer_value(dtype, ir::truncate_bits(dtype, *number)));
  }
  return list;
}

}  // namespace hotforge::onnx
