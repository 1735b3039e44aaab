#include <complex>
#include <numbers>

#include "harness/tensor.h"

namespace hotforge::tests {
namespace {

using ir::DType;
using ir::Node;
using ir::Op;
using Complex = std::complex<long double>;

Tensor converted(Tensor x, DType dtype) {
  for (Element& element : x.elements) element = convert(x.type.dtype, dtype, element);
  x.type.dtype = dtype;
  return x;
}

/// The offset of each index over `axes`, with the other axes at 0.
std::vector<int64_t> offsets_over(const Tensor& x, const Dims& axes) {
  std::vector<int64_t> offsets;
  for_each_index(pick(x.type.dims, axes),
                 [&](const Dims& index) { offsets.push_back(x.offset(placed(Dims(x.type.rank()), axes, index))); });
  return offsets;
}

Tensor dot(const Node& node, const Tensor& lhs, const Tensor& rhs) {
  using namespace ir::dot;
  const auto free = [&](const Tensor& x, int side) {
    return offsets_over(x,
                        other_axes(x.type.rank(), join(node.list(kLhsBatch + side), node.list(kLhsContract + side))));
  };
  const std::array batch = {offsets_over(lhs, node.list(kLhsBatch)), offsets_over(rhs, node.list(kRhsBatch))};
  const std::array depth = {offsets_over(lhs, node.list(kLhsContract)), offsets_over(rhs, node.list(kRhsContract))};
  const std::vector<int64_t> rows = free(lhs, 0);
  const std::vector<int64_t> columns = free(rhs, 1);
  Tensor result = tabulate({node.type.dtype, {length(batch[0]), length(rows), length(columns)}}, [&](const Dims& at) {
    Total total(Op::Add, node.type.dtype);
    for (size_t k = 0; k < depth[0].size(); ++k) {
      total.add_product(lhs.elements[batch[0][at[0]] + rows[at[1]] + depth[0][k]],
                        rhs.elements[batch[1][at[0]] + columns[at[2]] + depth[1][k]]);
    }
    return total.result();
  });
  result.type = node.type;
  return result;
}

Tensor convolution(const Node& node, const Tensor& input, const Tensor& kernel) {
  using namespace ir::conv;
  const Dims sizes = pick(kernel.type.dims, node.list(kKernel));
  const int64_t last = length(sizes) - 1;
  const int64_t batch = node.type.dims[node.list(kOutput)[0]];
  return tabulate(node.type, [&](const Dims& index) {
    const Dims out = pick(index, node.list(kOutput));
    const auto group = [&](int groups) { return out[last] / (sizes[last] / node.number(groups)); };
    Total total(Op::Add, node.type.dtype);
    // The zeros of a dilated input need not be multiplied, which shows only with a weight that is not finite.
    bool is_open = false;
    for_each_index(placed(sizes, {last}, {1}), [&](Dims tap) {
      Dims at = out;
      at[0] += group(kBatchGroups) * batch;
      at[last] = group(kFeatureGroups) * sizes[0] + tap[0];
      for (int64_t i = 0; i < last - 1; ++i) {
        const int64_t step = node.list(kReversal)[i] != 0 ? sizes[i + 1] - 1 - tap[i + 1] : tap[i + 1];
        const int64_t place =
            out[i + 1] * node.list(kStrides)[i] + step * node.list(kRhsDilation)[i] - node.list(kPadding)[2 * i];
        at[i + 1] = place % node.list(kLhsDilation)[i] == 0 ? place / node.list(kLhsDilation)[i] : -1;
      }
      tap[last] = out[last];
      at = placed(at, node.list(kInput), at);
      const Element& weight = kernel[placed(tap, node.list(kKernel), tap)];
      is_open |=
          !input.has(at) && !all_equal(node.list(kLhsDilation), 1) && !(weight.re.is_finite() && weight.im.is_finite());
      total.add_product(input.has(at) ? input[at] : Element{}, weight);
    });
    return is_open ? Element::any() : total.result();
  });
}

/// The discrete Fourier transform along one axis of `dims`, by its definition.
void transform_axis(std::vector<Complex>& values, const Dims& dims, int64_t axis, bool inverse) {
  const int64_t size = dims[axis];
  const int64_t stride = row_major_strides(dims)[axis];
  std::vector<Complex> roots;
  for (int64_t k = 0; k < size; ++k)
    roots.push_back(
        std::polar(inverse ? 1.0L / size : 1, (inverse ? 2 : -2) * std::numbers::pi_v<long double> * k / size));
  const std::vector<Complex> old = values;
  for (int64_t at = 0; at < length(values); ++at) {
    const int64_t k = at / stride % size;
    values[at] = 0;
    for (int64_t j = 0; j < size; ++j) values[at] += old[at + (j - k) * stride] * roots[j * k % size];
  }
}

Tensor fft(const Node& node, const Tensor& x) {
  const Dims& lengths = node.list(ir::fft::kLength);
  const int64_t kind = node.number(ir::fft::kType);
  const bool inverse = kind == ir::kInverseFft || kind == ir::kInverseRealFft;
  const DType part = ir::real_type(x.type.dtype);
  const int64_t points = product(lengths);
  const int64_t size = lengths.back();
  const int64_t given = x.type.dims.back();
  const int64_t wanted = node.type.dims.back();
  Tensor result(node.type, Element::any());
  if (result.elements.empty()) return result;
  for (int64_t first = 0; first < x.type.elements() / given; first += points / size) {
    std::vector<Complex> values(points);
    long double margin = 1e-30;
    for (int64_t i = 0; i < points / size * given; ++i) {
      const Element& z = x.elements[first * given + i];
      values[i / given * size + i % given] = {z.re.low, z.im.low};
      margin += z.re.is_finite() && z.im.is_finite()
                    ? z.re.high - z.re.low + z.im.high - z.im.low +
                          4 * epsilon(part) * std::log2(points + 2) * (z.re.largest() + z.im.largest())
                    : INFINITY;
    }
    if (!(margin < 1e15)) continue;
    for (int64_t axis = 0; axis < length(lengths); ++axis) {
      for (int64_t i = 0; axis == length(lengths) - 1 && i < points; ++i) {
        if (i % size >= given) values[i] = std::conj(values[i - i % size + size - i % size]);
      }
      transform_axis(values, lengths, axis, inverse);
    }
    margin *= inverse ? 2.0L / points : 1;
    const auto around = [&](long double value) { return rounded(part, value - margin, value + margin); };
    for (int64_t i = 0; i < points / size * wanted; ++i) {
      const Complex z = values[i / wanted * size + i % wanted];
      result.elements[first * wanted + i] = {around(z.real()),
                                             kind == ir::kInverseRealFft ? Range{} : around(z.imag())};
    }
  }
  return result;
}

/// One matrix of a batch.
struct Matrix {
  Element* first;
  int64_t rows, columns;
  bool transposed = false;

  Matrix(Tensor& x, int64_t index) : rows(x.type.dims[x.type.rank() - 2]), columns(x.type.dims.back()) {
    first = x.elements.data() + index * rows * columns;
  }
  Element& operator()(int64_t row, int64_t column) const {
    return transposed ? first[column * columns + row] : first[row * columns + column];
  }
};

int64_t matrices(const Tensor& x) { return product(sublist(x.type.dims, 0, x.type.rank() - 2)); }
Element conjugate(Element z) { return z.is_any() ? z : Element{z.re, {-z.im.high, -z.im.low}}; }

/// `start` less the sum of `left(k) * right(k)` for k from `begin` to `end`.
template <class Left, class Right>
Element eliminated(DType dtype, const Element& start, int64_t begin, int64_t end, Left left, Right right) {
  Total total(Op::Add, dtype);
  total.add(start);
  for (int64_t k = begin; k < end; ++k) total.add_product(compute(Op::Neg, dtype, left(k)), right(k));
  const Element result = total.result();
  return result.re.is_finite() && result.im.is_finite() ? result : Element::any();
}

/// With room for a product with the reciprocal.
Element divided(DType dtype, const Element& x, const Element& y) {
  const Element z = compute(Op::Div, dtype, x, y);
  if (ir::is_complex(dtype)) return z;
  return {widened(dtype, z.re, 3 * epsilon(dtype) * z.re.largest() + 1e-30)};
}

Tensor triangular_solve(const Node& node, Tensor factors, Tensor result) {
  using namespace ir::solve;
  const DType dtype = result.type.dtype;
  if (node.number(kTranspose) == ir::kAdjoint && ir::is_complex(dtype))
    std::ranges::transform(factors.elements, factors.elements.begin(), conjugate);
  for (int64_t index = 0; index < matrices(result); ++index) {
    // x a = b is a' x' = b'.
    Matrix a(factors, index), x(result, index);
    x.transposed = node.number(kLeftSide) == 0;
    a.transposed = x.transposed != (node.number(kTranspose) != ir::kNoTranspose);
    const bool forward = (node.number(kLower) != 0) != a.transposed;
    for_each_index({a.rows, x.transposed ? x.rows : x.columns}, [&](const Dims& at) {
      const int64_t i = forward ? at[0] : a.rows - 1 - at[0];
      const Element rest = eliminated(
          dtype, x(i, at[1]), forward ? 0 : i + 1, forward ? i : a.rows, [&](int64_t k) { return a(i, k); },
          [&](int64_t k) { return x(k, at[1]); });
      x(i, at[1]) = node.number(kUnitDiagonal) != 0 ? rest : divided(dtype, rest, a(i, i));
    });
  }
  return result;
}

/// The other triangle is left open, as in the specification.
Tensor cholesky(const Node& node, Tensor result) {
  const DType dtype = result.type.dtype;
  for (int64_t index = 0; index < matrices(result); ++index) {
    Matrix l(result, index);
    l.transposed = node.number() == 0;
    for_each_index({l.rows, l.rows}, [&](const Dims& at) {
      const int64_t i = at[0], j = at[1];
      if (j > i) return void(l(i, j) = Element::any());
      const Element rest = eliminated(
          dtype, l(i, j), 0, j, [&](int64_t k) { return l(i, k); }, [&](int64_t k) { return conjugate(l(j, k)); });
      const Range root = compute(Op::Sqrt, ir::real_type(dtype), rest.re);
      l(i, j) = i > j ? divided(dtype, rest, l(j, j))
                      : Element{widened(ir::real_type(dtype), root, 3 * epsilon(ir::real_type(dtype)) * root.largest()),
                                {-0.0, 0.0}};
    });
  }
  return result;
}

/// The row whose element of column `j` is clearly the largest from the diagonal down, or -1.
int64_t clear_pivot(const Matrix& a, int64_t j) {
  for (int64_t row = j; row < a.rows; ++row) {
    bool wins = !a(row, j).is_any();
    for (int64_t other = j; wins && other < a.rows; ++other) {
      const Element& z = a(other, j);
      wins = other == row || (!z.is_any() && z.re.largest() + z.im.largest() < a(row, j).re.smallest());
    }
    if (wins) return row;
  }
  return -1;
}

Tensors lu(const Node& node, const Tensor& x) {
  const DType dtype = x.type.dtype;
  Tensors results = {x, Tensor(node.results()[1]), Tensor(node.results()[2])};
  for (int64_t index = 0; index < matrices(x); ++index) {
    const Matrix a(results[0], index);
    const int64_t steps = std::min(a.rows, a.columns);
    Element* order = results[2].elements.data() + index * a.rows;
    for (int64_t i = 0; i < a.rows; ++i) order[i] = Element::integer(DType::I32, i);
    for (int64_t j = 0; j < a.columns; ++j) {
      for (int64_t i = 0; i < a.rows; ++i) {
        a(i, j) = eliminated(
            dtype, a(i, j), 0, std::min(i, j), [&](int64_t k) { return a(i, k); }, [&](int64_t k) { return a(k, j); });
      }
      if (j >= steps) continue;
      const int64_t pivot = clear_pivot(a, j);
      if (pivot < 0) {
        for (Tensor& result : results) std::ranges::fill(result.elements, Element::any());
        return results;
      }
      results[1].elements[index * steps + j] = Element::integer(DType::I32, pivot);
      std::swap(order[j], order[pivot]);
      for (int64_t column = 0; column < a.columns; ++column) std::swap(a(j, column), a(pivot, column));
      for (int64_t i = j + 1; i < a.rows; ++i) a(i, j) = divided(dtype, a(i, j), a(j, j));
    }
  }
  return results;
}

}  // namespace

Tensors evaluate_linear(const Node& node, const Operands& operands) {
  const auto as_result = [&](int index) { return converted(*operands[index], node.type.dtype); };
  switch (node.op) {
    case Op::Dot: return {dot(node, as_result(0), as_result(1))};
    case Op::Convolution: return {convolution(node, as_result(0), as_result(1))};
    case Op::Fft: return {fft(node, *operands[0])};
    case Op::TriangularSolve: return {triangular_solve(node, *operands[0], *operands[1])};
    case Op::Cholesky: return {cholesky(node, *operands[0])};
    default: return lu(node, *operands[0]);
  }
}

}  // namespace hotforge::tests
