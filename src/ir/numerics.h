#pragma once

#include <cstdint>

/// The numbers that decide in which order floats are added, and so the bits of results. None may depend on the ISA, the
/// tier or the thread count, and a change to one belongs in CHANGELOG.md. They are choices for speed, so try a change
/// on the benchmark's workloads. The order also follows from the program's shapes, from what is fused, and from the op
/// table's costs.
namespace hotforge::numerics {

/// A product sums each block of its depth as one chain of FMAs, and then adds the blocks.
constexpr int64_t kDeepestProductBlock = 512;
/// Where a model allows its activations to be rounded to bytes, this many share a scale.
constexpr int64_t kRoundedRun = 32;

/// Which products become folds inside kernels, and which have their depth cut for threads to share.
namespace products {
/// Up to this many multiplications; or with up to this many rows or columns, and this depth.
constexpr int64_t kTiny = 1024;
constexpr int64_t kNarrowSide = 4;
constexpr int64_t kNarrowDepth = 8;
/// Or with fewer columns than that, from this depth on, if both operands run along it.
constexpr int64_t kLongNarrowDepth = 128;
/// Or a vector times a matrix that never changes, from that depth on, with up to this many columns.
constexpr int64_t kMostTallColumns = 64;
/// A vector times a matrix is a fold, unless the matrix never changes, and has this many elements and columns.
constexpr int64_t kLargeMatrix = 2048;
constexpr int64_t kFewestPackedColumns = 16;
/// From this many elements on it is a fold even then, if its rows run along the depth.
constexpr int64_t kStreamedMatrix = 1 << 20;
/// Up to this many rows count a loop's weights as never changing only if they fit in
/// this many bytes: the last-level cache of one group of cores on an EPYC.
constexpr int64_t kFewRows = 16;
constexpr int64_t kCachedBytes = 32 << 20;
/// A result this small, over this depth, is cut into pieces of at least that depth.
constexpr int64_t kSmallResult = 8192;
constexpr int64_t kLongDepth = 4096;
constexpr int64_t kLeastPieceDepth = 1024;
constexpr int64_t kMostPieces = 16;
/// The same on a GPU, where a block takes a tile of about a thousand results.
constexpr int64_t kGpuResultsToFill = 1 << 18;
constexpr int64_t kGpuLeastPieceDepth = 128;
}  // namespace products

/// Which arrays between products exist only a part at a time.
namespace large_values {
/// From this many bytes on, which is past the last-level cache, in parts of about this many.
constexpr int64_t kLeastBytes = 16 << 20;
constexpr int64_t kPartBytes = 4 << 20;
/// Under a mask that hides a corner, rows are cut into at most this many bands of at least this many rows.
constexpr int64_t kMostBands = 8;
constexpr int64_t kFewestBandRows = 128;
/// That pays from this size on, long before memory matters.
constexpr int64_t kLeastBandedBytes = 1 << 20;
}  // namespace large_values

namespace folds {
/// A long fold is summed in chunks of this length: along rows, there on a GPU, and down columns.
constexpr int64_t kRowChunk = 16384;
constexpr int64_t kGpuRowChunk = 4096;
constexpr int64_t kColumnChunk = 128;
/// Loops are chosen as if every machine had vectors of this many bytes.
constexpr int64_t kVectorBytes = 64;
/// An outer axis is vectorised only if it is cheaper than an inner one by this factor.
constexpr double kOuterAxisMargin = 1.15;
/// A fold of at least this many vectors has four vectors of accumulators, or two if its body costs more than the first
/// of these, or one if more than the second.
constexpr int64_t kLongFoldVectors = 8;
constexpr int64_t kLightBody = 12;
constexpr int64_t kHeavyBody = 60;
}  // namespace folds

/// A scatter of this many updates goes to up to so many private copies of its array, each with this many updates for
/// an element.
namespace scatters {
constexpr int64_t kManyUpdates = 1 << 16;
constexpr int64_t kMostCopies = 16;
constexpr int64_t kUpdatesPerElement = 8;
}  // namespace scatters

namespace factorisation {
/// Cholesky's diagonal block is eliminated row by row. So is a small triangle, and a larger one within each strip.
constexpr int64_t kBlock = 48;
constexpr int64_t kSmallTriangle = 128;
constexpr int64_t kStrip = 48;
/// The same for LU's columns.
constexpr int64_t kNarrow = 16;
/// The depth of one chain of FMAs in their products.
constexpr int64_t kDeepest = 256;
/// Up to this many right-hand sides are solved one at a time, with sums in vectors of this many bytes.
constexpr int64_t kFewColumns = 2;
constexpr int kDotBytes = 32;
/// From this many real matrices on, each takes one lane, up to these sides.
constexpr int64_t kLeastBatch = 4;
constexpr int64_t kLargestInLanes = 32;
constexpr int64_t kLargestLuInLanes = 16;
/// A larger triangle with one right-hand side is halved, and its off-diagonal block becomes a product.
constexpr int64_t kLargestWholeTriangle = 256;
}  // namespace factorisation

/// A length with a larger prime factor is transformed by Bluestein's method.
constexpr int kLargestFftRadix = 31;
/// A line is transformed as a matrix, by columns and then by rows, from the first length on if there are fewer lines
/// than this, and from the second on always.
constexpr int64_t kFewFftLines = 8;
constexpr int64_t kShortestFftMatrix = 256;
constexpr int64_t kLongestFftInLanes = 8192;

}  // namespace hotforge::numerics
