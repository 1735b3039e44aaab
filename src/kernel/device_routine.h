#pragma once

#include <bit>
#include <variant>

#include "ir/view.h"
#include "kernel/kernel.h"
#include "kernel/routine.h"

/// The work on a GPU that kernel IR cannot express, because the threads of a block share it through their memory.
/// Buffers are inputs and then outputs.
namespace hotforge::kernel {

/// Threads in a block, unless a routine asks for another number.
constexpr int64_t kBlockThreads = 256;
/// Enough blocks to occupy a large GPU.
constexpr int64_t kManyBlocks = 128;

/// What one GPU offers. Every GPU offers the defaults, and they serve for source that is printed without one.
struct GpuLimits {
  int64_t threads = kBlockThreads;  ///< In a block.
  int64_t shared_bytes = 32 << 10;  ///< Of a block.
  int architecture = 0;             ///< CUDA's, as in 90 for sm_90.

  /// And the asynchronous copies that feed them. Every GPU that has them offers this much shared memory.
  bool has_matrix_units() const { return architecture >= 80 && shared_bytes >= 96 << 10; }
};

/// Teams and tiles are powers of two, so that they divide a block.
constexpr int64_t power_of_two_from(int64_t x) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(x)); }

/// out[batch, lhs.free, rhs.free] = sum over depth of lhs * rhs. The operands are both f32, f64, f16 or bf16, or are
/// 8-bit integers.
struct TiledProduct {
  struct Operand {
    ir::DType dtype;
    int64_t offset;
    ir::Axes batch;
    ir::Axes free;
    ir::Axes depth;
  };
  ir::DType dtype;  ///< Of the result: that of the sum, or of 16-bit operands.
  Operand lhs;
  Operand rhs;
  bool allows_tf32 = false;

  ir::DType sum_type() const { return ir::is_narrow_float(dtype) ? ir::DType::F32 : dtype; }
  bool suits_matrix_units() const { return allows_tf32 || ir::byte_size(lhs.dtype) < 4; }
  int64_t multiplications() const;
  /// Whether it is large, and of plain matrices, so that the vendor's BLAS does it better.
  bool suits_blas() const;
};

/// out[batch, rows, width] = softmax(score(queries keys', extras...)) values, in f32. Only for matrix units.
struct Attention {
  struct Extra {
    TiledProduct::Operand view;  ///< Its free axes are the rows, and its depth the keys.
    bool counts;                 ///< Each element is its own offset, so nothing is read.
  };
  TiledProduct::Operand queries;
  TiledProduct::Operand keys;
  TiledProduct::Operand values;  ///< Its depth is the keys.
  std::vector<Extra> extras;
  /// From one element of each buffer to one of the last.
  std::shared_ptr<const Kernel> score;
};

/// Copies a view, one of whose axes other than the last has stride 1.
struct TiledTranspose {
  int64_t element_bytes;
  int64_t offset;
  ir::Axes axes;
};

/// Along the middle axis of [outer, length, inner].
struct RunningFold {
  ir::DType dtype;
  ir::Op combiner;
  int64_t outer;
  int64_t length;
  int64_t inner;
  bool reverse;
};

/// One pass of a stable merge sort of each row. The first pass reads keys and sorts runs of `kSortedRun`. The others
/// read keys and positions and merge pairs of runs. All write keys and positions, but the last only positions.
struct SortPass {
  static constexpr int64_t kSortedRun = 1024;
  ir::DType dtype;
  int64_t rows;
  int64_t length;
  int64_t kept;  ///< Only this many of each run can reach the result.
  int64_t run;   ///< The length of the runs that it reads: 1 in the first pass.

  int64_t next_run() const { return run == 1 ? kSortedRun : 2 * run; }
  bool is_last() const { return next_run() >= length; }
};

/// Solves a x = b, where b is [batch, size, columns].
struct Substitution {
  ir::DType dtype;
  int64_t batch;
  int64_t size;
  int64_t columns;
  bool lower;
  bool unit_diagonal;
};

class DeviceRoutine : public Routine {
 public:
  using Work = std::variant<TiledProduct, Attention, TiledTranspose, RunningFold, SortPass, Substitution>;

  DeviceRoutine(Work what, std::string name) : work(std::move(what)), name_(std::move(name)) {}
  std::string name() const override { return name_; }
  void run(void* const*, int64_t, int64_t, const CallContext&) const override { bug("{} has no host code", name_); }

  Work work;

 private:
  std::string name_;
};

/// Null for a routine that runs on the host.
inline const DeviceRoutine* on_device(const Routine* routine) { return dynamic_cast<const DeviceRoutine*>(routine); }

/// Null for any other routine.
inline const TiledProduct* as_product(const Routine* routine) {
  return on_device(routine) != nullptr ? std::get_if<TiledProduct>(&on_device(routine)->work) : nullptr;
}

}  // namespace hotforge::kernel
