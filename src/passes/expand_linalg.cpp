// The routines take one form of each op. Small matrices are unrolled instead, so that they fuse into their kernel or
// loop.

#include <cmath>

#include "ir/numerics.h"
#include "passes/expand.h"

namespace hotforge::passes {
namespace {

constexpr int64_t kLargestUnrolled = 6;
constexpr int64_t kLargestUnrolledLu = 4;

using Grid = std::vector<std::vector<Expr>>;

Value transposed(Builder& b, Value x) { return b.move_axis(x, b.rank(x) - 1, b.rank(x) - 2); }

bool is_small(const Type& type, int64_t limit) {
  return ir::is_float(type.dtype) && std::max(type.dims.back(), type.dims[type.rank() - 2]) <= limit;
}

/// Each entry keeps the batch axes, and two of size 1.
Grid entries_of(Builder& b, Value matrix) {
  const int64_t last = b.rank(matrix) - 1;
  Grid grid(b.dims(matrix)[last - 1]);
  for (int64_t i = 0; i < length(grid); ++i) {
    const Value row = b.slice_axis(matrix, last - 1, i, i + 1);
    for (int64_t j = 0; j < b.dims(matrix)[last]; ++j) grid[i].push_back({&b, b.slice_axis(row, last, j, j + 1)});
  }
  return grid;
}

Value assemble(Builder& b, const Grid& grid, const Dims& dims) {
  Values entries;
  for (const auto& row : grid) entries.insert(entries.end(), row.begin(), row.end());
  return b.reshape(b.concatenate(entries, b.rank(entries[0]) - 1), dims);
}

Value unrolled_cholesky(Builder& b, const Node& node) {
  Grid u = entries_of(b, node.operands[0]);
  const int64_t size = length(u);
  for (int64_t k = 0; k < size; ++k) {
    u[k][k] = sqrt(u[k][k]);
    for (int64_t j = k + 1; j < size; ++j) {
      u[k][j] = u[k][j] / u[k][k];
      for (int64_t i = k + 1; i <= j; ++i) u[i][j] = u[i][j] - u[k][i] * u[k][j];
    }
  }
  // A failure anywhere reaches the last pivot.
  const Expr positive = u.back().back() > 0;
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j < size; ++j) u[i][j] = j < i ? u[i][j].like(0) : select(positive, u[i][j], NAN);
  }
  return assemble(b, u, node.type.dims);
}

Value unrolled_solve(Builder& b, const Node& node) {
  const Grid a = entries_of(b, node.operands[0]);
  const int64_t size = length(a);
  const int64_t axis = node.type.rank() - 2;
  const auto place = [&](int64_t step) { return node.number(ir::solve::kLower) != 0 ? step : size - 1 - step; };
  Values rows(size);
  for (int64_t step = 0; step < size; ++step) {
    const int64_t i = place(step);
    Expr row{&b, b.slice_axis(node.operands[1], axis, i, i + 1)};
    const auto factor = [&](int64_t j) {
      return row.wrap(b.broadcast(a[i][j], row.type().dims, sequence(0, axis + 2)));
    };
    for (int64_t earlier = 0; earlier < step; ++earlier)
      row = row - factor(place(earlier)) * row.wrap(rows[place(earlier)]);
    rows[i] = node.number(ir::solve::kUnitDiagonal) != 0 ? row : row / factor(i);
  }
  return b.concatenate(rows, axis);
}

/// With one right-hand side a solve only streams the triangle through memory. Most of that is in the block beside the
/// diagonal, whose product needs no transposed copy, and is shared by threads.
Value solve_by_halves(Builder& b, const Node& node) {
  using namespace ir::solve;
  const int64_t row_axis = node.type.rank() - 2;
  const int64_t size = node.type.dims[row_axis];
  const bool transposed = node.number(kTranspose) != ir::kNoTranspose;
  using Part = std::pair<int64_t, int64_t>;
  Part early{0, round_up(size / 2, 16)};
  Part late{early.second, size};
  const bool forwards = (node.number(kLower) != 0) != transposed;
  if (!forwards) std::swap(early, late);
  const auto rows = [&](Value x, Part part) { return b.slice_axis(x, row_axis, part.first, part.second); };
  const auto block = [&](Part down, Part across) {
    return b.slice_axis(rows(node.operands[0], down), row_axis + 1, across.first, across.second);
  };
  const Value first = b.add_like(node, {block(early, early), rows(node.operands[1], early)}, {});
  const Dims batch = sequence(0, row_axis);
  const Value known = b.add(Op::Dot, {transposed ? block(early, late) : block(late, early), first},
                            {batch, batch, {transposed ? row_axis : row_axis + 1}, {row_axis}}, {node.type.dtype, {}});
  const Value second = b.add_like(node, {block(late, late), b.add(Op::Sub, {rows(node.operands[1], late), known})}, {});
  return b.concatenate(forwards ? Values{first, second} : Values{second, first}, row_axis);
}

Value unrolled_lu(Builder& b, const Node& node) {
  Grid a = entries_of(b, node.operands[0]);
  const int64_t rows = length(a);
  const int64_t columns = length(a[0]);
  const auto number = [&](int64_t value) {
    return a[0][0].wrap(b.splat(a[0][0].type().with(DType::I32), static_cast<double>(value)));
  };
  // An extra column carries each row's first position through the swaps.
  for (int64_t i = 0; i < rows; ++i) a[i].push_back(number(i));
  Grid swaps(1);
  for (int64_t k = 0; k < std::min(rows, columns); ++k) {
    Expr best = number(k);
    Expr heaviest = abs(a[k][k]);
    for (int64_t i = k + 1; i < rows; ++i) {
      const Expr heavier = abs(a[i][k]) > heaviest;
      best = select(heavier, number(i), best);
      heaviest = select(heavier, abs(a[i][k]), heaviest);
    }
    swaps[0].push_back(best);
    const std::vector<Expr> displaced = a[k];
    for (int64_t i = k + 1; i < rows; ++i) {
      for (int64_t j = 0; j <= columns; ++j) {
        a[k][j] = select(eq(best, i), a[i][j], a[k][j]);
        a[i][j] = select(eq(best, i), displaced[j], a[i][j]);
      }
    }
    for (int64_t i = k + 1; i < rows; ++i) {
      a[i][k] = select(eq(a[k][k], 0), a[i][k], a[i][k] / a[k][k]);
      for (int64_t j = k + 1; j < columns; ++j) a[i][j] = a[i][j] - a[i][k] * a[k][j];
    }
  }
  Grid order(1);
  for (std::vector<Expr>& row : a) {
    order[0].push_back(row.back());
    row.pop_back();
  }
  return b.tuple({assemble(b, a, node.results()[0].dims), assemble(b, swaps, node.results()[1].dims),
                  assemble(b, order, node.results()[2].dims)});
}

}  // namespace

Value expand_cholesky(Builder& b, const Node& node) {
  if (node.number() != 0)
    return transposed(b, b.add(Op::Cholesky, {transposed(b, node.operands[0])}, std::vector<Dims>{{0}}));
  return is_small(node.type, kLargestUnrolled) ? unrolled_cholesky(b, node) : kNoValue;
}

Value expand_triangular_solve(Builder& b, const Node& node) {
  using namespace ir::solve;
  Value a = node.operands[0];
  const bool left = node.number(kLeftSide) != 0;
  if (left && node.type.dims.back() == 1 && b.dims(a).back() > numerics::factorisation::kLargestWholeTriangle &&
      ir::is_float(node.type.dtype))
    return solve_by_halves(b, node);
  if (left && node.number(kTranspose) == ir::kNoTranspose)
    return is_small(b.type(a), kLargestUnrolled) ? unrolled_solve(b, node) : kNoValue;
  if (node.number(kTranspose) == ir::kAdjoint && ir::is_complex(node.type.dtype)) {
    const Parts parts = parts_of(b, a);
    a = b.add(Op::Complex, {parts.re, -parts.im});
  }
  // x a = b is transpose(a) transpose(x) = transpose(b).
  const bool flip = left == (node.number(kTranspose) != ir::kNoTranspose);
  const auto lower = static_cast<int64_t>((node.number(kLower) != 0) != flip);
  const Value x = b.add(Op::TriangularSolve,
                        {flip ? transposed(b, a) : a, left ? node.operands[1] : transposed(b, node.operands[1])},
                        {{1}, {lower}, node.list(kUnitDiagonal), {ir::kNoTranspose}});
  return left ? x : transposed(b, x);
}

Value expand_lu(Builder& b, const Node& node) {
  const std::vector<Type>& types = node.results();
  if (types[0].elements() == 0)
    return b.tuple({node.operands[0], b.splat(types[1], 0), b.iota(types[2], types[2].rank() - 1)});
  return is_small(types[0], kLargestUnrolledLu) ? unrolled_lu(b, node) : kNoValue;
}

}  // namespace hotforge::passes
