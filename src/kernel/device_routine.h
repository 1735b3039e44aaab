#pragma once

#include <bit>
#include <variant>

#include "ir/view.h"
#include "kernel/routine.h"

/// The work on a GPU that kernel IR cannot express, because the threads of a block share it through their memory.
/// Buffers are inputs and then outputs.
namespace hotforge::kernel {

/// Threads in a block. Every GPU allows this many, and 32 KiB of shared memory.
constexpr int64_t kBlockThreads = 256;
constexpr int64_t kSharedBytes = 32 << 10;
/// Enough blocks to occupy a large GPU.
constexpr int64_t kManyBlocks = 128;

/// Teams and tiles are powers of two, so that they divide a block.
constexpr int64_t power_of_two_from(int64_t x) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(x)); }

/// out[batch, lhs.free, rhs.free] = sum over depth of lhs * rhs, in f32 or f64.
struct TiledProduct {
  struct Operand {
    int64_t offset;
    ir::Axes batch;
    ir::Axes free;
    ir::Axes depth;
  };
  ir::DType dtype;
  Operand lhs;
  Operand rhs;

  int64_t multiplications() const;
  /// Whether it is large, and of plain matrices, so that the vendor's BLAS does it better.
  bool suits_blas() const;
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
  using Work = std::variant<TiledProduct, TiledTranspose, RunningFold, SortPass, Substitution>;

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
