#include <bit>

#include "ir/numerics.h"
#include "ir/packing.h"
#include "ir/view.h"
#include "passes/inference.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

using namespace numerics::products;

/// Up to this many rows, a product packs its right operand itself, a part at a time that stays in the cache. No bit
/// depends on it.
constexpr int64_t kMostRowsUnpacked = 32;
constexpr int64_t kMostNarrowRowsUnpacked = 96;

struct Operand {
  Value value;
  Dims batch;
  Dims contracted;
  Dims free;
  int64_t free_size;
};

class ProductLowering {
 public:
  ProductLowering(Builder& b, const Node& node, const PassOptions& options)
      : b_(b),
        node_(node),
        target_(options.target),
        packs_constants_(options.weights != nullptr),
        lhs_(operand(0)),
        rhs_(operand(1)),
        depth_(product(pick(b.dims(lhs_.value), lhs_.contracted))) {}

  Value run() {
    if (node_.type.dtype == DType::Bool || depth_ == 1) return as_fold();
    if (target_.is_gpu()) return for_gpu();
    if (Operand* matrix = tall_matrix()) return as_fold_along_depth(*matrix);
    if (is_better_as_fold()) return as_fold();
    // Integers of 16 bits or fewer, which wrap alike in 32.
    if (!ir::sum_type(b_.dtype(lhs_.value), b_.dtype(rhs_.value))) {
      const Value lhs = b_.convert(lhs_.value, DType::I32);
      return b_.convert(b_.add_like(node_, {lhs, b_.convert(rhs_.value, DType::I32)}, {DType::I32, {}}),
                        node_.type.dtype);
    }
    if (rhs_.free_size == 1 && lhs_.free_size > 1 && can_swap()) return transposed();
    // A small result over a long depth gives threads nothing to share, unless the depth is cut.
    if (!packs_constants_ && depth_ >= kLongDepth && node_.type.elements() <= kSmallResult &&
        product(sizes(lhs_, lhs_.batch)) == 1) {
      if (const Value split = split_depth(std::min(kMostPieces, depth_ / kLeastPieceDepth)); split != kNoValue)
        return split;
    }
    if (is_better_transposed()) return transposed();
    return is_packed_first() ? packed() : kNoValue;
  }

 private:
  bool can_swap() const { return ir::sum_type(b_.dtype(rhs_.value), b_.dtype(lhs_.value)).has_value(); }

  bool runs_along_depth(const Operand& x) const {
    return ir::deepest_view(b_.graph(), x.value).pick(x.contracted).is_contiguous();
  }

  /// Whether to transpose the result and the left operand is less work than to transpose the right one. Attention's
  /// weights are often the right operand, and on the left they need never leave the cache.
  bool is_better_transposed() const {
    const int64_t rows = lhs_.free_size;
    const int64_t columns = rhs_.free_size;
    return rows >= kNarrowSide && can_swap() && runs_along_depth(rhs_) && !is_invariant(rhs_) &&
           5 * rows * (depth_ + columns) < 4 * depth_ * columns;
  }

  bool is_small() const {
    const int64_t results = lhs_.free_size * rhs_.free_size;
    return (std::min(lhs_.free_size, rhs_.free_size) <= kNarrowSide && depth_ <= kNarrowDepth) || results == 1 ||
           results * depth_ <= kTiny;
  }

  bool is_better_as_fold() const {
    // In a model only the side of the weights decides, so that a row has the same bits in any batch.
    if (packs_constants_) {
      const bool weights_first = is_constant(b_.graph(), lhs_.value) && !is_constant(b_.graph(), rhs_.value);
      const int64_t side = (weights_first ? lhs_ : rhs_).free_size;
      return side == 1 || (side <= kNarrowSide && depth_ <= kNarrowDepth);
    }
    if (is_small()) return true;
    // Two or three lines would leave most lanes of a tile idle, where a fold has them along the depth.
    const auto [fewer, more] = std::minmax(lhs_.free_size, rhs_.free_size);
    if (more > kNarrowSide && fewer > 1 && fewer < kNarrowSide)
      return depth_ >= kLongNarrowDepth && runs_along_depth(lhs_) && runs_along_depth(rhs_);
    if (fewer > 1) return false;
    // A vector times a matrix: packing pays only if it can leave a loop.
    const Operand& matrix = rhs_.free_size > 1 ? rhs_ : lhs_;
    // A fold down narrow columns would use a fraction of each cache line that it fetches.
    if (&matrix == &rhs_ && ir::packs_in_words(b_.dtype(rhs_.value)) && !runs_along_depth(rhs_) &&
        depth_ * rhs_.free_size >= kStreamedMatrix)
      return false;
    return !is_invariant(matrix) || depth_ * matrix.free_size < kLargeMatrix ||
           matrix.free_size < kFewestPackedColumns || (&matrix == &lhs_ && !can_swap());
  }

  /// The data of a regression, by which a loop multiplies a residual. Its few columns would make only a few chains of
  /// FMAs, and each FMA would wait for the last.
  Operand* tall_matrix() {
    Operand& matrix = rhs_.free_size > 1 ? rhs_ : lhs_;
    const bool is_tall = std::min(lhs_.free_size, rhs_.free_size) == 1 && matrix.free_size > 1 &&
                         matrix.free_size <= kMostTallColumns && depth_ >= kLongNarrowDepth &&
                         depth_ * matrix.free_size < kStreamedMatrix;
    const DType dtype = b_.dtype(matrix.value);
    return is_tall && !packs_constants_ && (dtype == DType::F32 || dtype == DType::F64) && !runs_along_depth(matrix) &&
                   is_invariant(matrix)
               ? &matrix
               : nullptr;
  }

  /// In panels of one column the matrix is transposed, which no later pass looks through.
  Value as_fold_along_depth(Operand& x) {
    const Value packed = b_.add(Op::Pack, {x.value}, {x.batch, x.contracted, {1}});
    const int64_t batch = length(x.batch);
    const int64_t kept = batch + length(x.free);
    x = {b_.reshape(packed, sizes(x, join(x.batch, x.free, x.contracted))), sequence(0, batch),
         sequence(kept, b_.rank(x.value)), sequence(batch, kept), x.free_size};
    return as_fold();
  }

  Operand operand(int side) const {
    const Value value = node_.operands[side];
    const Dims& batch = node_.list(ir::dot::kLhsBatch + side);
    const Dims& contracted = node_.list(ir::dot::kLhsContract + side);
    const Dims free = other_axes(b_.rank(value), join(batch, contracted));
    return {value, batch, contracted, free, product(pick(b_.dims(value), free))};
  }

  /// Only `narrow_products` leaves operands or a result of another type.
  DType sum_type() const { return ir::is_narrow_float(node_.type.dtype) ? DType::F32 : node_.type.dtype; }

  Dims sizes(const Operand& x, const Dims& axes) const { return pick(b_.dims(x.value), axes); }

  /// A few rows then wait for memory whatever the layout of the weights, and packing would only double them.
  bool streams_through_loop() const {
    int64_t bytes = 0;
    for (Value value = b_.first_invariant; value < b_.graph().parameter_count; ++value) bytes += b_.type(value).bytes();
    return !packs_constants_ && lhs_.free_size <= kFewRows && bytes > kCachedBytes;
  }

  bool is_invariant(const Operand& x) const {
    const ir::View view = ir::deepest_view(b_.graph(), x.value);
    if (b_[view.base].op == Op::Parameter) return view.base >= b_.first_invariant && !streams_through_loop();
    // A vector waits for memory whatever the layout of so many weights, so a second copy would gain little.
    const bool streams =
        lhs_.free_size == 1 && depth_ * x.free_size >= kStreamedMatrix && view.pick(x.contracted).is_contiguous();
    return packs_constants_ && !streams && is_constant(b_.graph(), x.value);
  }

  /// A transpose would be stored for a fold to read. That of a model's weights is stored once, and is meant.
  void look_through_transpose(Operand& x) const {
    if (packs_constants_ && x.free_size * depth_ < kStreamedMatrix && is_constant(b_.graph(), x.value)) return;
    const ir::View view = ir::deepest_view(b_.graph(), x.value);
    Dims order = sequence(0, b_.rank(x.value));
    std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return view.axes.strides[axis]; });
    if (view.axes.is_contiguous() || !view.pick(order).is_contiguous() ||
        b_.type(view.base).elements() != view.axes.elements())
      return;
    const Dims places = inverse_permutation(order);
    x = {b_.reshape(view.base, pick(view.axes.sizes, order)), pick(places, x.batch), pick(places, x.contracted),
         pick(places, x.free), x.free_size};
  }

  Value as_fold() {
    for (Operand* x : {&lhs_, &rhs_}) look_through_transpose(*x);
    // The axes follow the larger operand's memory, so that it is read in order and its producer can fuse.
    const int64_t batch = length(lhs_.batch);
    const int64_t kept = node_.type.rank();
    const Dims dims = join(node_.type.dims, sizes(lhs_, lhs_.contracted));
    const auto places = [&](const Operand& x, int64_t first_free) {
      const Dims targets =
          join(sequence(0, batch), sequence(first_free, first_free + length(x.free)), sequence(kept, length(dims)));
      return pick(targets, inverse_permutation(join(x.batch, x.free, x.contracted)));
    };
    const Dims lhs_places = places(lhs_, batch);
    const Dims rhs_places = places(rhs_, batch + length(lhs_.free));
    Dims order = rhs_.free_size == 1 ? lhs_places : lhs_.free_size == 1 ? rhs_places : sequence(0, length(dims));
    order = join(other_axes(length(dims), order), order);
    const Dims position = inverse_permutation(order);
    const Expr x{&b_, b_.broadcast(b_.convert(lhs_.value, sum_type()), pick(dims, order), pick(position, lhs_places))};
    const Expr terms =
        x * x.wrap(b_.broadcast(b_.convert(rhs_.value, sum_type()), pick(dims, order), pick(position, rhs_places)));
    const Dims reduced = sublist(position, kept, length(dims));
    const Dims remaining = pick(order, other_axes(length(dims), reduced));
    const Value total = depth_ == 1 ? b_.reshape(terms, pick(dims, remaining)) : b_.fold(Op::Add, terms, reduced);
    return b_.convert(b_.transpose(total, inverse_permutation(remaining)), node_.type.dtype);
  }

  /// A block takes a tile of about a thousand results, so a few tiles share out their depth as well.
  Value for_gpu() {
    const bool of_bytes = ir::byte_size(b_.dtype(lhs_.value)) == 1 && sum_type() == DType::I32;
    if ((!ir::is_float(node_.type.dtype) && !of_bytes) || is_small()) return as_fold();
    if (std::min(lhs_.free_size, rhs_.free_size) <= 2 || lhs_.free_size * rhs_.free_size <= 64) return as_fold();
    const int64_t pieces = std::min(kGpuResultsToFill / node_.type.elements(), depth_ / kGpuLeastPieceDepth);
    if (const Value split = pieces >= 4 ? split_depth(pieces) : kNoValue; split != kNoValue) return split;
    ir::Attributes attributes = *node_.attributes;
    attributes.in_gpu_form = true;
    attributes.allows_tf32 &= target_.matrix_units;
    return b_.add(Op::Dot, node_.operands, std::move(attributes), node_.type);
  }

  /// Into at most this many pieces.
  Value split_depth(int64_t pieces) const {
    const auto first =
        std::ranges::find_if(lhs_.contracted, [&](int64_t axis) { return b_.dims(lhs_.value)[axis] > 1; }) -
        lhs_.contracted.begin();
    const int64_t size = b_.dims(lhs_.value)[lhs_.contracted[first]];
    while (size % pieces != 0) --pieces;
    if (pieces == 1) return kNoValue;
    Values operands;
    std::vector<Dims> lists(4);
    for (const Operand* x : {&lhs_, &rhs_}) {
      const int64_t cut = x->contracted[first];
      Dims dims = b_.dims(x->value);
      dims[cut] /= pieces;
      dims.insert(dims.begin() + cut, pieces);
      const Dims moved = other_axes(length(dims), {cut});
      lists[ir::dot::kLhsBatch + operands.size()] = join({cut}, pick(moved, x->batch));
      lists[ir::dot::kLhsContract + operands.size()] = pick(moved, x->contracted);
      operands.push_back(b_.reshape(x->value, dims));
    }
    const Value parts =
        b_.add(Op::Dot, operands, ir::Attributes{.lists = lists, .allows_tf32 = node_.attributes->allows_tf32},
               {sum_type(), {}});
    return b_.convert(b_.reshape(b_.fold(Op::Add, parts, {0}), node_.type.dims), node_.type.dtype);
  }

  /// Otherwise the product reads the right operand where it is.
  bool is_packed_first() const {
    const ir::View view = ir::deepest_view(b_.graph(), rhs_.value);
    const bool narrow = ir::packs_in_words(b_.dtype(rhs_.value));
    if (!narrow && view.pick(rhs_.free).is_contiguous() && view.pick(rhs_.contracted).merged().sizes.size() <= 1) {
      const int64_t row_bytes = rhs_.free_size * ir::byte_size(node_.type.dtype);
      const bool dense = view.pick(join(rhs_.contracted, rhs_.free)).is_contiguous();
      if ((dense && row_bytes <= 256) || row_bytes * depth_ <= (16 << 10)) return false;
      return lhs_.free_size > kMostRowsUnpacked || is_invariant(rhs_);
    }
    // A convolution's patches are never stored.
    const bool overlaps = depth_ * rhs_.free_size > 2 * b_.type(view.base).elements() / distinct_matrices(view);
    return !overlaps && (is_invariant(rhs_) || lhs_.free_size > (narrow ? kMostNarrowRowsUnpacked : kMostRowsUnpacked));
  }

  int64_t distinct_matrices(const ir::View& view) const {
    int64_t count = 1;
    for (const int64_t axis : rhs_.batch) count *= view.axes.strides[axis] != 0 ? view.axes.sizes[axis] : 1;
    return count;
  }

  /// The same sums, with the operands exchanged.
  Value transposed() const {
    const int64_t batch = length(lhs_.batch);
    const int64_t middle = batch + length(rhs_.free);
    const Value swapped = b_.add(Op::Dot, {rhs_.value, lhs_.value},
                                 {rhs_.batch, lhs_.batch, rhs_.contracted, lhs_.contracted}, node_.type);
    if (rhs_.free_size == 1) return b_.reshape(swapped, node_.type.dims);
    return b_.transpose(swapped,
                        join(sequence(0, batch), sequence(middle, node_.type.rank()), sequence(batch, middle)));
  }

  Value packed() const {
    const int64_t lanes = vector_bytes(target_.isa) / ir::byte_size(node_.type.dtype);
    const int64_t panel =
        ir::packs_in_words(b_.dtype(rhs_.value))
            ? ir::kNarrowPanel
            : std::min(round_up(rhs_.free_size, lanes), lanes * product_tile_vectors(vector_bytes(target_.isa)));
    const Value packed = b_.add(Op::Pack, {rhs_.value}, {rhs_.batch, rhs_.contracted, {panel}});
    const Type type{node_.type.dtype, join(sizes(lhs_, lhs_.batch), sizes(lhs_, lhs_.free), sizes(rhs_, rhs_.free))};
    return b_.reshape(b_.add(Op::PackedDot, {lhs_.value, packed}, {lhs_.batch, lhs_.contracted}, type),
                      node_.type.dims);
  }

  Builder& b_;
  const Node& node_;
  const Target& target_;
  bool packs_constants_;
  Operand lhs_;
  Operand rhs_;
  int64_t depth_;
};

/// Chunks bound the rounding error of a long sum, and are what threads share.
Value split_fold(Builder& b, const Node& node, const Target& machine) {
  using namespace numerics::folds;
  const Dims& dims = b.dims(node.operands[0]);
  const Dims& axes = node.list(ir::fold::kAxes);
  const bool along_rows = product(sublist(dims, axes.back() + 1, length(dims))) == 1;
  const int64_t target = !along_rows ? kColumnChunk : machine.is_gpu() ? kGpuRowChunk : kRowChunk;
  if (node.number(ir::fold::kChunk) > 0 || product(pick(dims, axes)) < (along_rows ? 2 : 4) * target) return kNoValue;
  int64_t cut = length(axes) - 1;
  int64_t inner = 1;
  while (inner * dims[axes[cut]] <= target) inner *= dims[axes[cut--]];
  const auto combiner = static_cast<Op>(node.number(ir::fold::kCombiner));
  const Value partial = b.fold(combiner, node.operands[0], sublist(axes, cut, length(axes)), target / inner);
  return b.fold(combiner, partial, sublist(axes, 0, cut + 1));
}

/// Many updates to a small array go to several private copies of it, which threads share and a fold combines.
Value split_scatter(Builder& b, const Node& node) {
  using namespace ir::indexing;
  using namespace numerics::scatters;
  const std::optional<Op> combiner = ir::combiner_of(node.region());
  if (!combiner || !node.list(kOperandBatch).empty() || contains(node.list(kWindowAxes), 0) ||
      node.number(kVectorAxis) == 0)
    return kNoValue;
  const Type& type = node.results()[0];
  const Type& updates = b.type(node.operands[2]);
  if (updates.elements() < kManyUpdates) return kNoValue;
  int64_t copies = std::clamp<int64_t>(
      static_cast<int64_t>(std::bit_floor<uint64_t>(updates.elements() / (kUpdatesPerElement * type.elements()))), 1,
      kMostCopies);
  while (updates.dims[0] % copies != 0) --copies;
  if (copies == 1) return kNoValue;
  const auto cut = [&](Value x) {
    return b.reshape(x, join({copies, b.dims(x)[0] / copies}, sublist(b.dims(x), 1, b.rank(x))));
  };
  ir::Attributes attributes = *node.attributes;
  for (Dims& axes : attributes.lists) {
    for (int64_t& axis : axes) ++axis;
  }
  attributes.lists[kOperandBatch] = attributes.lists[kIndexBatch] = {0};
  const Values operands = {b.identity(*combiner, {type.dtype, join({copies}, type.dims)}), cut(node.operands[1]),
                           cut(node.operands[2])};
  return b.tuple({b.add(
      *combiner, {node.operands[0],
                  b.fold(*combiner, b.result(b.add(Op::Scatter, operands, std::move(attributes), {}), 0), {0})})});
}

}  // namespace

PassStats lower_products(Graph& graph, const PassOptions& options) {
  return rewrite(graph, [&](Builder& b, const Node& node) {
    const bool gpu = options.target.is_gpu();
    if (node.op == Op::Dot && node.attributes->in_gpu_form)
      return gpu ? kNoValue : b.add(Op::Dot, node.operands, node.attributes->lists, node.type);
    if (node.op == Op::Dot) return ProductLowering(b, node, options).run();
    if (node.op == Op::Scatter && !gpu) return split_scatter(b, node);
    return node.op == Op::Fold ? split_fold(b, node, options.target) : kNoValue;
  });
}

}  // namespace hotforge::passes
