#pragma once

#include "backends/gpu/slab.h"

namespace hotforge::gpu {

/// The product of two slabs, spread over the registers of a block: each thread has `sums[rows()][columns()]`.
///
/// With FMAs, the block is a grid of `down` by `across` threads. With the matrix units, it is such a grid of warps,
/// each of which has whole squares of 16 by 16.
class Tile {
 public:
  Tile(Slab lhs, Slab rhs, int64_t down, bool on_matrix_units);

  const Slab& lhs() const { return lhs_.slab; }
  const Slab& rhs() const { return rhs_.slab; }
  int64_t rows() const;
  int64_t columns() const;
  /// Where in the tile a thread's sums are, as expressions.
  std::string row(std::string_view i) const;
  std::string column(std::string_view j) const;
  /// The neighbouring lanes that have the same rows.
  int64_t lanes_across() const { return on_matrix_units_ ? 4 : rhs_.workers; }

  void write_zeros(Writer& out, std::string_view sums) const;
  /// Adds the product of the slabs at these addresses.
  void write_multiply(Writer& out, std::string_view sums, std::string_view lhs, std::string_view rhs) const;
  /// On the matrix units only: the left operand is the sums of an earlier tile, rounded to its type.
  void write_multiply_sums(Writer& out, std::string_view sums, std::string_view earlier, std::string_view rhs) const;

 private:
  struct Side {
    Slab slab;
    int64_t workers;
    std::string worker;  ///< The position of this thread or warp among them.
    int64_t each() const { return slab.width / workers; }
  };

  std::string fma_position(const Side& side, std::string_view index) const;
  std::string matrix_position(const Side& side, const std::string& square, const std::string& half,
                              const std::string& eighth) const;
  void write_factors(Writer& out, const Side& side, char name, std::string_view slab) const;
  void write_fragments(Writer& out, const Side& side, std::string_view name, std::string_view slab) const;
  void write_matrix_products(Writer& out, std::string_view sums, std::string_view rhs) const;

  bool on_matrix_units_;
  Side lhs_;
  Side rhs_;
};

}  // namespace hotforge::gpu
