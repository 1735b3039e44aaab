#pragma once

#include <cstdint>

#include "support/cpu.h"

namespace hotforge::library {

enum class Combine : uint8_t { Assign, Add, Subtract };

/// c (combine)= a b, on one thread. Each element of the product is one chain of FMAs along the depth, from zero, so
/// its bits do not depend on how the block is tiled.
template <class T>
struct Block {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// a[row, k] is at a + row_offsets[row] + depth_offsets[k]. Any layout fits that, a convolution's patches included.
  const T* a;
  const int64_t* row_offsets;
  const int64_t* depth_offsets;
  /// b[k, column] is at b + (column / panel) * panel_stride + k * b_stride + column % panel.
  const T* b;
  int64_t b_stride;
  int64_t panel;
  int64_t panel_stride;
  T* c;
  int64_t c_stride;
  Combine combine;
  /// Whether `b` may be read to the end of the last vector of each row.
  bool is_padded = false;
  /// If `b` is one panel: the next one, as large, which is fetched meanwhile.
  const T* next_b = nullptr;
};

template <class T>
using MultiplyFunction = void (*)(const Block<T>&);

template <class T>
MultiplyFunction<T> multiply_for(Isa isa);

}  // namespace hotforge::library
