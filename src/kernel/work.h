#pragma once

#include <bit>
#include <tuple>
#include <variant>

#include "ir/view.h"
#include "kernel/kernel.h"
#include "support/target.h"

/// What a routine is to do, as plain data. A routine is work that kernel IR cannot express: the CPU runs precompiled
/// code for it (library/), and a GPU source that is written by hand (backends/gpu/routines.h). Its buffers are its
/// inputs and then its outputs, and are row-major unless strides are given.
namespace hotforge::kernel {

/// Lists the members that a plan's text holds.
#define HOTFORGE_FIELDS(...)                                \
  static constexpr std::string_view kFields = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }           \
  auto fields() const { return std::tie(__VA_ARGS__); }

/// How the CPU's threads can share a routine. Like a kernel, it is called for any part of [0, extent).
struct WorkRange {
  int64_t extent = 1;
  /// Parts much shorter than this run inefficiently, and multiples of it run best.
  int64_t grain = 1;
  double cost = 0;  ///< In the unit of Kernel::cost.
  /// Whether it spreads even one point of the range over threads.
  bool spreads = false;
};

/// Of one long sort, scan or FFT, a thread takes at least this many elements: some tens of microseconds of work.
constexpr int64_t kLeastShare = 1 << 14;

/// Threads in a block, unless a routine asks for another number.
constexpr int64_t kBlockThreads = GpuLimits{}.threads;
/// Threads that run in step.
constexpr int64_t kWarp = 32;
/// Enough blocks to occupy a large GPU.
constexpr int64_t kManyBlocks = 128;

/// Teams and tiles are powers of two, so that they divide a block.
constexpr int64_t power_of_two_from(int64_t x) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(x)); }

/// out[batch, lhs.free, rhs.free] = sum over depth of lhs * rhs. The CPU takes the types that ir::sum_type names. On a
/// GPU both operands are f32, f64, f16, bf16 or 8-bit integers.
struct TiledProduct {
  struct Operand {
    ir::DType dtype;
    int64_t offset;
    ir::Axes batch;
    ir::Axes free;
    ir::Axes depth;
    HOTFORGE_FIELDS(dtype, offset, batch, free, depth)
  };
  /// As in ir::Op::ScaledDot, whose scales and zero points are then the third and fourth buffers.
  struct Codes {
    int64_t bits = 0;  ///< 0 if the right operand holds plain numbers.
    int64_t block = 0;
    bool one_zero = false;
    bool allows_bytes = false;
    HOTFORGE_FIELDS(bits, block, one_zero, allows_bytes)
  };
  ir::DType dtype;  ///< Of the result: that of the sum, or of 16-bit operands.
  Operand lhs;
  Operand rhs;
  bool allows_tf32 = false;
  /// Unless it is 0, the right operand is the result of a Packing, in panels this wide.
  int64_t panel = 0;
  /// If 0, the range runs over batch and rows. Otherwise over batch, units of columns, and this many bands of rows.
  int64_t bands = 0;
  Codes codes;

  static constexpr std::string_view kTag = "product";
  HOTFORGE_FIELDS(dtype, lhs, rhs, allows_tf32, panel, bands, codes)
  std::string name() const;
  WorkRange range() const;

  ir::DType sum_type() const { return ir::is_narrow_float(dtype) ? ir::DType::F32 : dtype; }
  bool suits_matrix_units() const { return allows_tf32 || ir::byte_size(lhs.dtype) < 4; }
  int64_t multiplications() const;
  /// Whether it is large, and of plain matrices, so that the vendor's BLAS does it better.
  bool suits_blas() const;
  bool is_narrow() const { return ir::byte_size(rhs.dtype) < 4; }
  /// Whether the CPU packs the right operand itself, a part at a time.
  bool packs_rhs() const;
  int64_t column_unit() const;
  /// Chooses `bands`, and returns the range for that many threads. No bit of the result depends on it.
  WorkRange cut_for(int threads);

  /// The part of the right operand that is kept in the second-level cache, and the rows that pass by it at a time.
  static constexpr int64_t kCachedBytes = 512 << 10;
  static constexpr int64_t kRowBlock = 192;
};

/// Lays a product's right operand out as ir::Op::Pack does.
struct Packing {
  TiledProduct::Operand source;
  int64_t panel;

  static constexpr std::string_view kTag = "pack";
  HOTFORGE_FIELDS(source, panel)
  std::string name() const;
  WorkRange range() const;
};

/// out[batch, rows, width] = softmax(score(queries keys', extras...)) values, in f32. Only for matrix units.
struct Attention {
  struct Extra {
    TiledProduct::Operand view;  ///< Its free axes are the rows, and its depth the keys.
    bool counts;                 ///< Each element is its own offset, so nothing is read.
    HOTFORGE_FIELDS(view, counts)
  };
  TiledProduct::Operand queries;
  TiledProduct::Operand keys;
  TiledProduct::Operand values;  ///< Its depth is the keys.
  std::vector<Extra> extras;
  /// From one element of each buffer to one of the last.
  std::shared_ptr<const Kernel> score;

  static constexpr std::string_view kTag = "attention";
  HOTFORGE_FIELDS(queries, keys, values, extras, score)
  std::string name() const;
  WorkRange range() const;
};

/// Copies a view, one of whose axes other than the last has stride 1. The range runs over the axes up to that one.
struct TiledTranspose {
  int64_t element_bytes;
  int64_t offset;
  ir::Axes axes;

  static constexpr std::string_view kTag = "transpose";
  HOTFORGE_FIELDS(element_bytes, offset, axes)
  std::string name() const;
  WorkRange range() const;
};

/// Fills what a pad adds to each of `count` arrays with the element in its first buffer. Kernels write the rest.
struct Margins {
  int64_t element_bytes;
  int64_t count;
  Dims sizes;
  Dims low;
  Dims high;

  static constexpr std::string_view kTag = "margins";
  HOTFORGE_FIELDS(element_bytes, count, sizes, low, high)
  std::string name() const;
  WorkRange range() const;
};

/// Along the middle axis of [outer, length, inner].
struct RunningFold {
  ir::DType dtype;
  ir::Op combiner;
  int64_t outer;
  int64_t length;
  int64_t inner;
  bool reverse;

  static constexpr std::string_view kTag = "scan";
  HOTFORGE_FIELDS(dtype, combiner, outer, length, inner, reverse)
  std::string name() const;
  WorkRange range() const;

  /// How many of the inner axis a point of the range takes.
  static constexpr int64_t kColumnBlock = 256;
};

/// The first `kept` positions of a stable sort of each row of u32 or u64 keys.
struct Sort {
  ir::DType dtype;
  int64_t rows;
  int64_t length;
  int64_t kept;

  static constexpr std::string_view kTag = "sort";
  HOTFORGE_FIELDS(dtype, rows, length, kept)
  std::string name() const;
  WorkRange range() const;

  /// Whether so few are kept that it pays to pick them out first.
  bool selects() const { return 16 * kept <= length; }
};

/// A GPU does a Sort as a merge sort, and this is one pass of it. The first pass reads keys and sorts runs of
/// `kSortedRun`. The others read keys and positions and merge pairs of runs. All write keys and positions, but the last
/// only positions.
struct SortPass {
  static constexpr int64_t kSortedRun = 1024;
  ir::DType dtype;
  int64_t rows;
  int64_t length;
  int64_t kept;  ///< Only this many of each run can reach the result.
  int64_t run;   ///< The length of the runs that it reads: 1 in the first pass.

  static constexpr std::string_view kTag = "sort-pass";
  HOTFORGE_FIELDS(dtype, rows, length, kept, run)
  std::string name() const;
  WorkRange range() const;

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

  static constexpr std::string_view kTag = "solve";
  HOTFORGE_FIELDS(dtype, batch, size, columns, lower, unit_diagonal)
  std::string name() const;
  WorkRange range() const;
};

/// Of each matrix of a batch. Reads and writes the upper triangle. One that is not positive definite gives NaN.
struct Cholesky {
  ir::DType dtype;
  int64_t batch;
  int64_t size;

  static constexpr std::string_view kTag = "cholesky";
  HOTFORGE_FIELDS(dtype, batch, size)
  std::string name() const;
  WorkRange range() const;
};

/// As ir::Op::Lu.
struct Lu {
  ir::DType dtype;
  int64_t batch;
  int64_t rows;
  int64_t columns;

  static constexpr std::string_view kTag = "lu";
  HOTFORGE_FIELDS(dtype, batch, rows, columns)
  std::string name() const;
  WorkRange range() const;
};

/// Along the axes before the last `inner_axes`, which have these `lengths`. A real transform has no inner axes.
struct Fourier {
  ir::FftType kind;
  ir::Type spectrum;  ///< Of the side that is complex.
  Dims lengths;
  int64_t inner_axes = 0;

  static constexpr std::string_view kTag = "fft";
  HOTFORGE_FIELDS(kind, spectrum, lengths, inner_axes)
  std::string name() const;
  WorkRange range() const;
};

/// A collective op, or DeviceId.
struct Exchange {
  ir::Op op;
  ir::Op combiner;
  ir::Type operand;
  Dims devices;  ///< The op's groups, or its sources.

  static constexpr std::string_view kTag = "exchange";
  HOTFORGE_FIELDS(op, combiner, operand, devices)
  std::string name() const;
  WorkRange range() const;
};

/// A transfer to or from the host, a check, or a target that was registered.
struct ForeignCall {
  std::shared_ptr<const ir::CallTarget> target;
  std::vector<ir::Type> operands;
  std::vector<ir::Type> results;

  static constexpr std::string_view kTag = "call";
  HOTFORGE_FIELDS(target, operands, results)
  std::string name() const;
  WorkRange range() const;

  bool is_transfer() const { return target->name == "hotforge.send" || target->name == "hotforge.recv"; }
};

using Work = std::variant<TiledProduct, Packing, Attention, TiledTranspose, Margins, RunningFold, Sort, SortPass,
                          Substitution, Cholesky, Lu, Fourier, Exchange, ForeignCall>;

std::string name_of(const Work& work);
WorkRange range_of(const Work& work);

/// Whether it runs other people's code, or meets other devices. Such steps keep their order and the caller's thread.
inline bool is_foreign(const Work& work) {
  return std::holds_alternative<Exchange>(work) || std::holds_alternative<ForeignCall>(work);
}

/// Whether a GPU has code for it. The host does the rest.
bool runs_on_gpu(const Work& work);

/// Null for any other work, or for none.
inline const TiledProduct* as_product(const Work* work) {
  return work != nullptr && runs_on_gpu(*work) ? std::get_if<TiledProduct>(work) : nullptr;
}

}  // namespace hotforge::kernel
