// cuBLASLt, whose matrices are column-major, and the element types.

#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "stand_in.h"

namespace stand_in {
namespace {

struct Matrix {
  int type;
  uint64_t rows;
  uint64_t columns;
  int64_t leading;
  int32_t batch = 1;
  int64_t batch_stride = 0;

  size_t element_bytes() const { return type == kI8 ? 1 : type == kF16 || type == kBF16 ? 2 : type == kF64 ? 8 : 4; }
  void* at(const void* data, int64_t matrix, uint64_t row, uint64_t column) const {
    return const_cast<char*>(static_cast<const char*>(data)) +
           (matrix * batch_stride + column * leading + row) * element_bytes();
  }

  /// Its columns, or else its rows, one after another.
  std::vector<double> lines(const void* data, int64_t matrix, bool of_rows) const {
    std::vector<double> all(rows * columns);
    for (uint64_t j = 0; j < columns; ++j) {
      for (uint64_t i = 0; i < rows; ++i)
        all[of_rows ? i * columns + j : j * rows + i] = decode(type, at(data, matrix, i, j));
    }
    return all;
  }
};

struct Operation {
  int compute;
  int scale_type;
  int32_t transposed[2] = {};
};

template <class T>
T read(const void* element) {
  T value{};
  return *static_cast<T*>(std::memcpy(&value, element, sizeof(T)));
}

template <class T>
void write(T value, void* element) {
  std::memcpy(element, &value, sizeof(T));
}

}  // namespace

double decode(int type, const void* element) {
  switch (type) {
    case kI8: return read<int8_t>(element);
    case kI32: return read<int32_t>(element);
    case kF16: return read<_Float16>(element);
    case kBF16: return std::bit_cast<float>(uint32_t{read<uint16_t>(element)} << 16);
    case kF32: return read<float>(element);
    default: return read<double>(element);
  }
}

void encode(int type, double value, void* element) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  switch (type) {
    case kI32: return write(static_cast<int32_t>(static_cast<int64_t>(value)), element);
    case kF16: return write(static_cast<_Float16>(value), element);
    case kBF16: return write<uint16_t>(std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16, element);
    case kF32: return write(bits, element);
    default: return write(value, element);
  }
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
Status cublasLtCreate(Handle*) { return expect_context(), fails(__func__) ? 1 : 0; }
Status cublasLtMatmulDescCreate(Operation** operation, int compute, int scale) {
  expect(scale == (compute == kComputeF64   ? kF64
                   : compute == kComputeI32 ? kI32
                                            : kF32),
         "the scale has the wrong type");
  return *operation = new Operation{compute, scale}, 0;
}
Status cublasLtMatmulDescSetAttribute(Operation* operation, int which, const void* value, size_t size) {
  expect(size == sizeof(int32_t), "a transpose flag is an int32_t");
  return std::memcpy(&operation->transposed[which == kTransposeB ? 1 : 0], value, size), 0;
}
Status cublasLtMatrixLayoutCreate(Matrix** layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
  expect(leading >= static_cast<int64_t>(rows), "the leading dimension must cover a column");
  return *layout = new Matrix{type, rows, columns, leading}, 0;
}
Status cublasLtMatrixLayoutSetAttribute(Matrix* matrix, int which, const void* value, size_t size) {
  const bool count = which == kBatchCount;
  expect(size == (count ? sizeof(int32_t) : sizeof(int64_t)), "a layout attribute has the wrong size");
  return std::memcpy(count ? static_cast<void*>(&matrix->batch) : &matrix->batch_stride, value, size), 0;
}
Status cublasLtMatmulPreferenceCreate(Handle*) { return 0; }
Status cublasLtMatmulPreferenceDestroy(Handle) { return 0; }
Status cublasLtMatmulPreferenceSetAttribute(Handle, int which, const void*, size_t size) {
  return expect(size == (which == kMaxWorkspace ? 8 : 4), "a preference has the wrong size"), 0;
}

/// Integers need the first operand transposed, the second not, and lines that start at multiples of four.
Status cublasLtMatmulAlgoGetHeuristic(Handle, Operation* operation, Matrix* a, Matrix* b, Handle, Handle, Handle, int,
                                      Handle, int* found) {
  const bool regular =
      operation->transposed[0] != 0 && operation->transposed[1] == 0 && a->leading % 4 == 0 && b->leading % 4 == 0;
  return *found = !fails(__func__) && a->type == b->type && (a->type != kI8 || regular) ? 1 : 0, 0;
}

Status cublasLtMatmul(Handle, Operation* operation, const void* alpha, const void* a, Matrix* x, const void* b,
                      Matrix* y, const void* beta, const void*, Handle, void* d, Matrix* z, const Algorithm*,
                      void* workspace, size_t workspace_bytes, Handle stream) {
  expect_context();
  if (fails(__func__)) return 13;
  expect(decode(operation->scale_type, alpha) == 1 && decode(operation->scale_type, beta) == 0,
         "the factors must be 1 and 0");
  expect_on_device(workspace, workspace_bytes);
  const bool x_transposed = operation->transposed[0] != 0;
  const bool y_transposed = operation->transposed[1] != 0;
  const uint64_t depth = x_transposed ? x->rows : x->columns;
  expect(depth == (y_transposed ? y->columns : y->rows) && x->batch == z->batch && y->batch == z->batch,
         "the shapes must match");
  enqueue(stream, [=] {
#pragma clang fp reassociate(on)
    for (int32_t matrix = 0; matrix < z->batch; ++matrix) {
      const std::vector<double> rows = x->lines(a, matrix, !x_transposed);
      const std::vector<double> columns = y->lines(b, matrix, y_transposed);
      for (uint64_t j = 0; j < z->columns; ++j) {
        for (uint64_t i = 0; i < z->rows; ++i) {
          double sum = 0;
          for (uint64_t k = 0; k < depth; ++k) sum += rows[i * depth + k] * columns[j * depth + k];
          encode(z->type, sum, z->at(d, matrix, i, j));
        }
      }
    }
  });
  return log("multiply " + std::to_string(operation->compute)), 0;
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
