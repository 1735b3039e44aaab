#include "ir/verify.h"

#include "ir/collectives.h"
#include "ir/packing.h"

namespace hotforge::ir {
namespace {

using Types = SmallVector<Type, 1>;

/// Arithmetic on sizes from a program, which must not wrap.
int64_t multiply_add(int64_t a, int64_t b, int64_t c) {
  const __int128 result = static_cast<__int128>(a) * b + c;
  require(result >= -kMaxElements && result <= kMaxElements, "a size overflows");
  return static_cast<int64_t>(result);
}

int64_t dilated(int64_t size, int64_t dilation) { return size == 0 ? 0 : multiply_add(size - 1, dilation, 1); }

void check_axes(const Dims& axes, int64_t rank, std::string_view what) {
  for (int64_t i = 0; i < length(axes); ++i) {
    require(axes[i] >= 0 && axes[i] < rank && index_of(axes, axes[i]) == i, "{} {} are not distinct axes below {}",
            what, axes, rank);
  }
}

void check_length(const Dims& list, int64_t expected, std::string_view what) {
  require(length(list) == expected, "{} {} should have {} entries", what, list, expected);
}

void check_positive(const Dims& list, int64_t expected, std::string_view what) {
  check_length(list, expected, what);
  for (const int64_t entry : list) require(entry > 0, "{} {} must be positive", what, list);
}

void check_permutation(const Dims& axes, int64_t rank, std::string_view what) {
  check_length(axes, rank, what);
  check_axes(axes, rank, what);
}

Dims window_counts(const Dims& dims, const Dims& sizes, const Dims& strides, const Dims& dilations) {
  check_length(sizes, length(dims), "window sizes");
  check_positive(strides, length(dims), "strides");
  check_positive(dilations, length(dims), "dilations");
  Dims counts;
  for (size_t i = 0; i < dims.size(); ++i) {
    require(sizes[i] >= 0, "window sizes {} are negative", sizes);
    counts.push_back(window_count(dims[i], sizes[i], strides[i], dilations[i]));
  }
  return counts;
}

Dims padded(Dims dims, const Dims& dilations, const Dims& padding) {
  check_positive(dilations, length(dims), "dilations");
  check_length(padding, 2 * length(dims), "padding");
  for (size_t i = 0; i < dims.size(); ++i)
    dims[i] = std::max<int64_t>(0, dilated(dims[i], dilations[i]) + padding[2 * i] + padding[2 * i + 1]);
  return dims;
}

class Checker {
 public:
  Checker(const Graph& graph, const Node& node) : graph_(graph), node_(node), count_(length(node.operands)) {}

  Types infer() const {
    check_against_table();
    if (has_trait(node_.op, kElementwise)) return {elementwise()};
    if (has_trait(node_.op, kMovement)) return {{in(0).dtype, movement()}};
    switch (node_.op) {
      case Op::Parameter: return {node_.type};
      case Op::Constant:
        require(
            node_.attributes && node_.attributes->literal && node_.attributes->literal->size() == node_.type.bytes(),
            "the data does not fit {}", node_.type);
        return {node_.type};
      case Op::Result: {
        const Node& source = graph_[node_.operands[0]];
        require(has_trait(source.op, kMultiple) && node_.number() >= 0 && node_.number() < length(source.results()),
                "there is no result {}", node_.number());
        return {source.results()[node_.number()]};
      }
      case Op::Tuple:
      case Op::Barrier: return operand_types(0, count_);
      case Op::Iota: check_axes(node_.list(), node_.type.rank(), "dimensions"); return {node_.type};
      case Op::Reinterpret:
        require(in(0).bytes() == node_.type.bytes(), "{} and {} differ in size", in(0), node_.type);
        return {node_.type};
      case Op::Scatter: return scatter();
      case Op::Reduce:
        check_axes(node_.list(), in(0).rank(), "dimensions");
        return reduction(pick(in(0).dims, other_axes(in(0).rank(), node_.list())));
      case Op::Fold: return {fold()};
      case Op::Scan:
        check_axes(node_.list(), in(0).rank(), "dimensions");
        check_combiner(node_.number(scan::kCombiner));
        return {in(0)};
      case Op::ReduceWindow:
        return reduction(
            window_counts(padded(in(0).dims, node_.list(window::kBaseDilations), node_.list(window::kPadding)),
                          node_.list(window::kSizes), node_.list(window::kStrides), node_.list(window::kDilations)));
      case Op::SelectAndScatter: return {select_and_scatter()};
      case Op::Map: return {map()};
      case Op::Sort: return sort();
      case Op::TopK: return {leading(in(0).dtype), leading(DType::I32)};
      case Op::ArgSort:
        require(in(0).dtype == DType::U32 || in(0).dtype == DType::U64, "keys must be ui32 or ui64, not {}", in(0));
        return {leading(DType::I32)};
      case Op::Dot: return {dot()};
      case Op::Pack: return {pack()};
      case Op::PackedDot: return {packed_dot()};
      case Op::ScaledDot: return {scaled_dot()};
      case Op::Winograd: return {winograd()};
      case Op::Attention: return {attention()};
      case Op::Convolution: return {convolution()};
      case Op::Fft: return {fft()};
      case Op::ColumnFft: return {column_fft()};
      case Op::Cholesky: check_square(in(0)); return {in(0)};
      case Op::TriangularSolve: return {triangular_solve()};
      case Op::Lu: return lu();
      case Op::Threefry:
        for (int i = 0; i < 4; ++i) check_type(in(i), in(0).with(DType::U32));
        return {in(0), in(0)};
      case Op::RandomBits:
        require(node_.results().size() == 2, "needs two results");
        return {in(0), node_.results()[1]};
      case Op::Annotate: return {Type{in(0).dtype, node_.type.dims}};
      case Op::DeviceId: return {Type{DType::U32, {}}};
      case Op::AllReduce:
      case Op::AllGather:
      case Op::AllToAll:
      case Op::Permute: return {collective()};
      case Op::While: return loop();
      case Op::Case: return branch();
      case Op::CustomCall: return custom_call();
      default: bug("no type rule for {}", info(node_.op).name);
    }
  }

 private:
  const Type& in(int64_t index) const {
    require(index < count_, "needs more than {} operands", count_);
    return graph_.type(node_.operands[index]);
  }

  Types operand_types(int64_t begin, int64_t end) const {
    Types types;
    for (int64_t i = begin; i < end; ++i) types.push_back(in(i));
    return types;
  }

  static void check_type(const Type& type, const Type& expected) {
    require(type == expected, "found {} where {} is needed", type, expected);
  }

  static void check_square(const Type& type) {
    require(type.rank() >= 2 && type.dims.back() == type.dims[type.rank() - 2], "{} is not a batch of square matrices",
            type);
  }

  void check_combiner(int64_t number) const {
    require(number >= 0 && number < length(kOps) && is_combiner(static_cast<Op>(number)) &&
                accepts(static_cast<Op>(number), in(0).dtype),
            "{} is not a combiner for {}", number, in(0));
  }

  void check_against_table() const {
    const OpInfo& row = info(node_.op);
    require(row.arity < 0 || row.arity == count_, "takes {} operands, not {}", row.arity, count_);
    const DType dtype = count_ > 0 ? in(0).dtype : node_.type.dtype;
    require(accepts(node_.op, dtype), "does not take {}", dtype);
    const auto attributes = attributes_of(node_.op);
    require(attributes.empty() || (node_.attributes && node_.attributes->lists.size() == attributes.size()),
            "lacks attributes");
    for (int i = 0; i < length(attributes); ++i) {
      if (attributes[i].kind != AttributeInfo::Kind::List) check_length(node_.list(i), 1, attributes[i].name);
      for (const int64_t entry : node_.list(i)) {
        require(entry >= -kMaxElements && entry <= kMaxElements, "{} {} is out of range", attributes[i].name, entry);
      }
    }
  }

  const Graph& region(int64_t index, const Types& parameters) const {
    require(node_.has_regions() && index < length(node_.attributes->regions), "lacks a region");
    const Graph& body = node_.region(index);
    require(body.parameter_count == length(parameters), "region {} takes {} values, not {}", index,
            body.parameter_count, parameters.size());
    for (Value i = 0; i < body.parameter_count; ++i) check_type(body.type(i), parameters[i]);
    return body;
  }

  void check_region(int64_t index, const Types& parameters, const Types& results) const {
    const Graph& body = region(index, parameters);
    require(body.results.size() == results.size(), "region {} returns {} values, not {}", index, body.results.size(),
            results.size());
    for (size_t i = 0; i < results.size(); ++i) check_type(body.type(body.results[i]), results[i]);
  }

  /// Checks the first `count` operands for one shape, and region 0 for combining their elements.
  Types check_combining_region(int64_t count) const {
    Types scalars;
    for (int64_t i = 0; i < count; ++i) {
      check_type(in(i), in(0).with(in(i).dtype));
      scalars.push_back({in(i).dtype, {}});
    }
    Types pairs = scalars;
    append(pairs, scalars);
    check_region(0, pairs, scalars);
    return scalars;
  }

  Type elementwise() const {
    const Type& last = in(count_ - 1);
    for (int64_t i = 0; i < count_; ++i)
      check_type(in(i), node_.op == Op::Select && i == 0 ? last.with(DType::Bool) : last);
    if (is_comparison(node_.op) || node_.op == Op::IsFinite) return last.with(DType::Bool);
    if (node_.op == Op::Abs || node_.op == Op::Real || node_.op == Op::Imag) return last.with(real_type(last.dtype));
    if (node_.op == Op::OrderKey) return last.with(unsigned_type(std::max(8, info(last.dtype).bits)));
    if (node_.op == Op::Complex) {
      require(!is_narrow_float(last.dtype), "does not take {}", last);
      return last.with(complex_type(last.dtype));
    }
    if (node_.op == Op::ReducePrecision) require(node_.number(0) >= 1 && node_.number(1) >= 0, "the format is invalid");
    if (node_.op == Op::Bitcast) {
      require(info(last.dtype).bits == info(node_.type.dtype).bits && !is_complex(last.dtype) &&
                  !is_complex(node_.type.dtype),
              "cannot read {} as {}", last, node_.type);
    }
    return node_.op == Op::Convert || node_.op == Op::Bitcast ? last.with(node_.type.dtype) : last;
  }

  void check_starts(int64_t first, const Dims& sizes) const {
    const Type& operand = in(0);
    require(count_ - first == operand.rank(), "{} needs {} start indices", operand, operand.rank());
    for (int64_t i = first; i < count_; ++i)
      require(in(i).rank() == 0 && is_integer(in(i).dtype), "{} is not an index", in(i));
    check_fits(sizes);
  }

  void check_fits(const Dims& sizes) const {
    check_length(sizes, in(0).rank(), "sizes");
    for (size_t i = 0; i < sizes.size(); ++i)
      require(sizes[i] >= 0 && sizes[i] <= in(0).dims[i], "a slice of {} does not fit in {}", sizes, in(0));
  }

  Dims movement() const {
    const Type& operand = in(0);
    const int64_t rank = operand.rank();
    Dims dims = operand.dims;
    switch (node_.op) {
      case Op::Reshape:
        require(operand.elements() == node_.type.elements(), "cannot reshape {} to {}", operand, node_.type.dims);
        return node_.type.dims;
      case Op::Broadcast:
        check_length(node_.list(), rank, "dimensions");
        check_axes(node_.list(), node_.type.rank(), "dimensions");
        for (int64_t i = 0; i < rank; ++i) {
          require(dims[i] == 1 || dims[i] == node_.type.dims[node_.list()[i]], "cannot broadcast {} to {} along {}",
                  operand, node_.type.dims, node_.list());
        }
        return node_.type.dims;
      case Op::Transpose: check_permutation(node_.list(), rank, "permutation"); return pick(dims, node_.list());
      case Op::Reverse: check_axes(node_.list(), rank, "dimensions"); return dims;
      case Op::Slice:
        check_length(node_.list(slice::kStart), rank, "start");
        check_length(node_.list(slice::kLimit), rank, "limit");
        check_positive(node_.list(slice::kStrides), rank, "strides");
        for (int64_t i = 0; i < rank; ++i) {
          const int64_t start = node_.list(slice::kStart)[i];
          const int64_t limit = node_.list(slice::kLimit)[i];
          require(0 <= start && start <= limit && limit <= dims[i], "[{}:{}] is outside axis {} of {}", start, limit, i,
                  operand);
          dims[i] = ceil_div(limit - start, node_.list(slice::kStrides)[i]);
        }
        return dims;
      case Op::Windows:
        return join(window_counts(dims, node_.list(window::kSizes), node_.list(window::kStrides),
                                  node_.list(window::kDilations)),
                    node_.list(window::kSizes));
      case Op::Pad:
        check_type(in(1), {operand.dtype, {}});
        for (int list = 0; list < 3; ++list) check_length(node_.list(list), rank, "padding");
        for (int64_t i = 0; i < rank; ++i) {
          require(node_.list(pad::kInterior)[i] >= 0, "interior padding is negative");
          dims[i] = dilated(dims[i], node_.list(pad::kInterior)[i] + 1) + node_.list(pad::kLow)[i] +
                    node_.list(pad::kHigh)[i];
        }
        return dims;
      case Op::Concatenate: {
        check_axes(node_.list(), rank, "dimensions");
        const int64_t axis = node_.number();
        const Dims others = other_axes(rank, {axis});
        for (int64_t i = 1; i < count_; ++i) {
          require(
              in(i).dtype == operand.dtype && in(i).rank() == rank && pick(in(i).dims, others) == pick(dims, others),
              "cannot join {} and {} along axis {}", operand, in(i), axis);
          dims[axis] = multiply_add(dims[axis], 1, in(i).dims[axis]);
        }
        return dims;
      }
      case Op::DynamicSlice: check_starts(1, node_.list()); return node_.list();
      case Op::DynamicUpdate:
        check_type(in(1), in(1).with(operand.dtype));
        check_starts(2, in(1).dims);
        return dims;
      case Op::Gather: return gather();
      default: bug("no shape rule for {}", info(node_.op).name);
    }
  }

  /// Checks the dimension numbers of a gather or scatter. Returns the sizes of the axes that enumerate the indices.
  Dims check_indexing(const Type& indices) const {
    using namespace indexing;
    const Type& operand = in(0);
    const int64_t vector_axis = node_.number(kVectorAxis);
    require(is_integer(indices.dtype), "{} cannot hold indices", indices);
    require(vector_axis >= 0 && vector_axis <= indices.rank(), "index_vector_dim {} is outside {}", vector_axis,
            indices);
    check_length(node_.list(kIndexMap), vector_axis < indices.rank() ? indices.dims[vector_axis] : 1, "index map");
    check_axes(join(node_.list(kIndexMap), node_.list(kOperandBatch)), operand.rank(),
               "indexed and batching dimensions");
    const Dims dropped = join(node_.list(kCollapsed), node_.list(kOperandBatch));
    check_axes(dropped, operand.rank(), "collapsed and batching dimensions");
    check_axes(node_.list(kIndexBatch), indices.rank(), "index batching dimensions");
    require(!contains(node_.list(kIndexBatch), vector_axis) &&
                pick(operand.dims, node_.list(kOperandBatch)) == pick(indices.dims, node_.list(kIndexBatch)),
            "the batching dimensions of {} and {} differ", operand, indices);
    const Dims batch = pick(indices.dims, other_axes(indices.rank(), {vector_axis}));
    const Dims& window = node_.list(kWindowAxes);
    check_length(window, operand.rank() - length(dropped), "window dimensions");
    check_axes(window, length(window) + length(batch), "window dimensions");
    require(std::is_sorted(window.begin(), window.end()), "window dimensions {} are not sorted", window);
    return batch;
  }

  Dims gather() const {
    using namespace indexing;
    const Dims batch = check_indexing(in(1));
    const Dims& sizes = node_.list(kSliceSizes);
    check_fits(sizes);
    for (const int64_t axis : node_.list(kCollapsed))
      require(sizes[axis] <= 1, "collapsed axis {} has slice size {}", axis, sizes[axis]);
    const Dims window = pick(sizes, other_axes(in(0).rank(), join(node_.list(kCollapsed), node_.list(kOperandBatch))));
    const Dims order =
        join(node_.list(kWindowAxes), other_axes(length(window) + length(batch), node_.list(kWindowAxes)));
    return pick(join(window, batch), inverse_permutation(order));
  }

  Types scatter() const {
    using namespace indexing;
    require(count_ >= 3 && count_ % 2 == 1, "needs inputs, indices and as many updates as inputs");
    const int64_t inputs = count_ / 2;
    check_combining_region(inputs);
    const Dims batch = check_indexing(in(inputs));
    const Type& updates = in(inputs + 1);
    const Dims& window = node_.list(kWindowAxes);
    require(updates.rank() == length(batch) + length(window) &&
                pick(updates.dims, other_axes(updates.rank(), window)) == batch,
            "updates {} do not match indices {}", updates, in(inputs));
    const Dims spanned = other_axes(in(0).rank(), join(node_.list(kCollapsed), node_.list(kOperandBatch)));
    for (size_t i = 0; i < window.size(); ++i)
      require(updates.dims[window[i]] <= in(0).dims[spanned[i]], "updates {} do not fit in {}", updates, in(0));
    for (int64_t i = 0; i < inputs; ++i) check_type(in(inputs + 1 + i), updates.with(in(i).dtype));
    return operand_types(0, inputs);
  }

  Types reduction(const Dims& dims) const {
    require(count_ % 2 == 0, "needs one initial value for each input");
    Types types = check_combining_region(count_ / 2);
    for (int64_t i = 0; i < count_ / 2; ++i) {
      check_type(in(count_ / 2 + i), types[i]);
      types[i].dims = dims;
    }
    return types;
  }

  Type fold() const {
    Dims axes = node_.list(fold::kAxes);
    Dims dims = in(0).dims;
    check_axes(axes, in(0).rank(), "dimensions");
    check_combiner(node_.number(fold::kCombiner));
    const int64_t chunk = node_.number(fold::kChunk);
    require(std::is_sorted(axes.begin(), axes.end()) && chunk >= 0 && (chunk == 0 || !axes.empty()),
            "dimensions or chunk are invalid");
    if (chunk > 0) {
      dims[axes[0]] = ceil_div(dims[axes[0]], chunk);
      axes.erase(axes.begin());
    }
    return {in(0).dtype, pick(dims, other_axes(in(0).rank(), axes))};
  }

  Type select_and_scatter() const {
    using namespace select_and_scatter;
    const Type scalar{in(0).dtype, {}};
    const Dims ones(in(0).rank(), 1);
    check_type(in(1), {scalar.dtype, window_counts(padded(in(0).dims, ones, node_.list(kPadding)), node_.list(kSizes),
                                                   node_.list(kStrides), ones)});
    check_type(in(2), scalar);
    check_region(0, {scalar, scalar}, {Type{}});
    check_region(1, {scalar, scalar}, {scalar});
    return in(0);
  }

  Type map() const {
    Types scalars;
    for (int64_t i = 0; i < count_; ++i) {
      check_type(in(i), in(0).with(in(i).dtype));
      scalars.push_back({in(i).dtype, {}});
    }
    check_region(0, scalars, {Type{node_.type.dtype, {}}});
    return in(0).with(node_.type.dtype);
  }

  Types sort() const {
    check_axes(node_.list(), in(0).rank(), "dimensions");
    Types pairs;
    for (int64_t i = 0; i < count_; ++i) {
      check_type(in(i), in(0).with(in(i).dtype));
      pairs.insert(pairs.end(), 2, Type{in(i).dtype, {}});
    }
    check_region(0, pairs, {Type{}});
    return operand_types(0, count_);
  }

  /// The first k elements of each row.
  Type leading(DType dtype) const {
    Dims dims = in(0).dims;
    require(!dims.empty() && node_.number() >= 0 && node_.number() <= dims.back(),
            "cannot take {} elements from rows of {}", node_.number(), in(0));
    if (dims.back() > INT32_MAX) unsupported("rows of {} are too long to sort", in(0));
    dims.back() = node_.number();
    return {dtype, dims};
  }

  Type dot() const {
    using namespace dot;
    const Type& lhs = in(0);
    const Type& rhs = in(1);
    const Dims lhs_used = join(node_.list(kLhsBatch), node_.list(kLhsContract));
    const Dims rhs_used = join(node_.list(kRhsBatch), node_.list(kRhsContract));
    check_axes(lhs_used, lhs.rank(), "lhs dimensions");
    check_axes(rhs_used, rhs.rank(), "rhs dimensions");
    require(node_.list(kLhsBatch).size() == node_.list(kRhsBatch).size() &&
                pick(lhs.dims, lhs_used) == pick(rhs.dims, rhs_used),
            "batch or contracted sizes differ: lhs {} on axes {}, rhs {} on axes {}", lhs, lhs_used, rhs, rhs_used);
    return {node_.type.dtype,
            join(pick(lhs.dims, node_.list(kLhsBatch)), pick(lhs.dims, other_axes(lhs.rank(), lhs_used)),
                 pick(rhs.dims, other_axes(rhs.rank(), rhs_used)))};
  }

  static Type packed(DType dtype, const Dims& batch, int64_t depth, int64_t columns, int64_t panel) {
    require(packs_in_words(dtype) ? panel == kNarrowPanel : packs_plainly(dtype) && panel > 0,
            "cannot pack {} in panels of {}", dtype, panel);
    const Dims inner =
        packs_in_words(dtype) ? Dims{packed_words(dtype, depth), panel * 4 / byte_size(dtype)} : Dims{depth, panel};
    return {dtype, join(batch, {ceil_div(columns, panel)}, inner)};
  }

  Type pack() const {
    const Dims used = join(node_.list(pack::kBatch), node_.list(pack::kContract));
    check_axes(used, in(0).rank(), "dimensions");
    const auto sizes = [&](const Dims& axes) { return pick(in(0).dims, axes); };
    return packed(in(0).dtype, sizes(node_.list(pack::kBatch)), product(sizes(node_.list(pack::kContract))),
                  product(sizes(other_axes(in(0).rank(), used))), node_.number(pack::kPanel));
  }

  /// Of a product by a packed operand, whose columns only the result's type tells.
  struct ProductShape {
    Dims batch;
    int64_t depth;
    int64_t columns;
    Dims result;
  };

  ProductShape product_shape() const {
    const Type& lhs = in(0);
    const Dims used = join(node_.list(pack::kBatch), node_.list(pack::kContract));
    check_axes(used, lhs.rank(), "dimensions");
    const Dims batch = pick(lhs.dims, node_.list(pack::kBatch));
    const Dims rows = join(batch, pick(lhs.dims, other_axes(lhs.rank(), used)));
    const Dims& dims = node_.type.dims;
    require(dims.size() >= rows.size() && in(1).rank() > 0, "{} cannot be the result", node_.type);
    const Dims columns = sublist(dims, length(rows), length(dims));
    return {batch, product(pick(lhs.dims, node_.list(pack::kContract))), product(columns), join(rows, columns)};
  }

  Type packed_dot() const {
    const auto [batch, depth, columns, result] = product_shape();
    const DType rhs = in(1).dtype;
    const std::optional<DType> sum = sum_type(in(0).dtype, rhs);
    require(sum.has_value(), "cannot multiply {} by {}", in(0), in(1));
    check_type(in(1), packed(rhs, batch, depth, columns, packs_in_words(rhs) ? kNarrowPanel : in(1).dims.back()));
    return {*sum, result};
  }

  Type scaled_dot() const {
    const auto [batch, depth, columns, result] = product_shape();
    const int64_t bits = node_.number(scaled::kBits);
    const int64_t block = node_.number(scaled::kBlock);
    require(batch.empty() && sum_type(in(0).dtype, DType::U8) == DType::F32 && fills_words(bits, depth, block),
            "cannot multiply {} by codes of {} bits in blocks of {}", in(0), bits, block);
    check_type(in(1), packed(DType::U8, {}, depth * bits / 8, columns, kNarrowPanel));
    const Type scales = packed(DType::F32, {}, ceil_div(depth, block), columns, kNarrowPanel);
    check_type(in(2), scales);
    check_type(in(3), in(3).rank() == 0 ? Type{DType::F32, {}} : scales);
    return {DType::F32, result};
  }

  Type winograd() const {
    constexpr int64_t kWidestVector = 16;
    const Dims& dims = node_.type.dims;
    check_length(node_.list(), 2, "padding");
    require(in(0).rank() == 4 && in(1).rank() == 4 && length(dims) == 4 && dims[0] == in(0).dims[0] &&
                in(0).dtype == DType::F32 && in(0).dims[3] >= kWidestVector && in(1).dims[3] > 0,
            "{} and {} cannot give {}", in(0), in(1), node_.type);
    check_type(in(1), {DType::F32, {16, ceil_div(dims[3], in(1).dims[3]), in(0).dims[3], in(1).dims[3]}});
    return {DType::F32, dims};
  }

  Type attention() const {
    const Type& q = in(0);
    const Type& v = in(2);
    const int64_t batch_rank = node_.number();
    require(q.dtype >= DType::F16 && q.dtype <= DType::F32, "does not take {}", q.dtype);
    require(batch_rank >= 0 && q.rank() >= batch_rank + 2 && v.rank() == batch_rank + 2,
            "queries {} and values {} do not have {} batch axes", q, v, batch_rank);
    const Dims batch = sublist(q.dims, 0, batch_rank);
    const Dims rows = sublist(q.dims, 0, q.rank() - 1);
    const int64_t keys = v.dims[batch_rank];
    check_type(in(1), {q.dtype, join(batch, {keys, q.dims.back()})});
    check_type(v, {q.dtype, join(batch, {keys, v.dims.back()})});
    const Type score{DType::F32, {}};
    Types scalars = {score};
    for (int64_t i = 3; i < count_; ++i) {
      check_type(in(i), {real_type(in(i).dtype), join(rows, {keys})});
      scalars.push_back({in(i).dtype, {}});
    }
    check_region(0, scalars, {score});
    return {DType::F32, join(rows, {v.dims.back()})};
  }

  Type convolution() const {
    using namespace conv;
    const int64_t rank = in(0).rank();
    require(rank >= 2 && in(1).rank() == rank, "{} and {} need one rank, of 2 or more", in(0), in(1));
    for (const int order : {kInput, kKernel, kOutput}) check_permutation(node_.list(order), rank, "dimension numbers");
    check_length(node_.list(kReversal), rank - 2, "window reversal");
    const Dims input = pick(in(0).dims, node_.list(kInput));
    const Dims kernel = pick(in(1).dims, node_.list(kKernel));
    const int64_t feature_groups = node_.number(kFeatureGroups);
    const int64_t batch_groups = node_.number(kBatchGroups);
    require(feature_groups > 0 && batch_groups > 0 && (feature_groups == 1 || batch_groups == 1) &&
                input[0] % batch_groups == 0 && input.back() == multiply_add(kernel[0], feature_groups, 0) &&
                kernel.back() % (feature_groups * batch_groups) == 0,
            "input {} and kernel {} do not fit {} feature groups and {} batch groups", in(0), in(1), feature_groups,
            batch_groups);
    const Dims spatial =
        window_counts(padded(sublist(input, 1, rank - 1), node_.list(kLhsDilation), node_.list(kPadding)),
                      sublist(kernel, 1, rank - 1), node_.list(kStrides), node_.list(kRhsDilation));
    return {node_.type.dtype,
            pick(join({input[0] / batch_groups}, spatial, {kernel.back()}), inverse_permutation(node_.list(kOutput)))};
  }

  /// A complex transform of the axes before the last few.
  Type column_fft() const {
    const int64_t kind = node_.number(fft::kType);
    const Dims& lengths = node_.list(fft::kLength);
    const int64_t inner = node_.number(fft::kInnerAxes);
    const int64_t rank = in(0).rank();
    require((kind == kFft || kind == kInverseFft) && !lengths.empty() && inner >= 0 &&
                inner <= rank - length(lengths) &&
                sublist(in(0).dims, rank - inner - length(lengths), rank - inner) == lengths,
            "cannot transform {} over {} before {} more axes", in(0), lengths, inner);
    return in(0);
  }

  Type fft() const {
    const int64_t kind = node_.number(fft::kType);
    const Dims& lengths = node_.list(fft::kLength);
    const Type& operand = in(0);
    require(kind >= kFft && kind <= kInverseRealFft && !lengths.empty() && length(lengths) <= operand.rank() &&
                !is_narrow_float(operand.dtype) && is_complex(operand.dtype) == (kind != kRealFft),
            "cannot transform {} over {}", operand, lengths);
    const Dims full = join(sublist(operand.dims, 0, operand.rank() - length(lengths)), lengths);
    Dims half = full;
    half.back() = half.back() == 0 ? 0 : half.back() / 2 + 1;
    require(operand.dims == (kind == kInverseRealFft ? half : full), "{} does not match lengths {}", operand, lengths);
    if (kind == kInverseRealFft) return {real_type(operand.dtype), full};
    return {complex_type(operand.dtype), kind == kRealFft ? half : full};
  }

  Type triangular_solve() const {
    const Type& a = in(0);
    const Type& b = in(1);
    check_square(a);
    const int64_t rank = a.rank();
    require(b.dtype == a.dtype && b.rank() == rank && sublist(a.dims, 0, rank - 2) == sublist(b.dims, 0, rank - 2) &&
                b.dims[rank - (node_.number(solve::kLeftSide) != 0 ? 2 : 1)] == a.dims.back(),
            "{} and {} do not match", a, b);
    require(node_.number(solve::kTranspose) >= kNoTranspose && node_.number(solve::kTranspose) <= kAdjoint,
            "transpose_a is invalid");
    return b;
  }

  Types lu() const {
    const Type& a = in(0);
    require(a.rank() >= 2, "{} is not a batch of matrices", a);
    const Dims batch = sublist(a.dims, 0, a.rank() - 2);
    const int64_t rows = a.dims[a.rank() - 2];
    return {a, Type{DType::I32, join(batch, {std::min(rows, a.dims.back())})}, Type{DType::I32, join(batch, {rows})}};
  }

  Type collective() const {
    const Dims& list = node_.list();
    if (node_.op == Op::Permute) {
      for (const int64_t source : list) require(source >= -1 && source < length(list), "there is no device {}", source);
      return in(0);
    }
    const std::vector<Dims> groups = split_groups(list);
    if (node_.op == Op::AllReduce) {
      const DType dtype = in(0).dtype;
      check_combiner(node_.number(1));
      require(!is_complex(dtype) && !is_narrow_float(dtype) && !is_narrow_integer(dtype), "does not take {}", dtype);
      return in(0);
    }
    const int64_t members = length(groups[0]);
    for (const Dims& group : groups) check_length(group, members, "the group");
    if (node_.op == Op::AllGather) return {in(0).dtype, join({members}, in(0).dims)};
    require(in(0).rank() > 0 && in(0).dims[0] == members, "{} lacks a row for each of {} devices", in(0), members);
    return in(0);
  }

  Types loop() const {
    const Types all = operand_types(0, count_);
    check_region(0, all, {Type{}});
    const Types carries = operand_types(0, length(region(1, all).results));
    check_region(1, all, carries);
    return carries;
  }

  Types branch() const {
    check_type(in(0), {DType::I32, {}});
    const Types all = operand_types(1, count_);
    const Graph& first = region(0, all);
    Types results;
    append(results, first.types(first.results));
    for (int64_t i = 1; i < length(node_.attributes->regions); ++i) check_region(i, all, results);
    return results;
  }

  Types custom_call() const {
    require(node_.attributes->target != nullptr, "lacks a target");
    for (const auto& [result, operand] : node_.attributes->target->aliases) {
      require(result >= 0 && result < length(node_.results()) && operand >= 0 &&
                  node_.results()[result].bytes() == in(operand).bytes(),
              "result {} cannot alias operand {}", result, operand);
    }
    Types all = operand_types(0, count_);
    append(all, node_.results());
    for (const int64_t token : node_.attributes->target->tokens)
      require(token >= 0 && token < length(all) && all[token].elements() == 0, "array {} is not a token", token);
    return {node_.results().begin(), node_.results().end()};
  }

  const Graph& graph_;
  const Node& node_;
  int64_t count_;
};

}  // namespace

int64_t window_count(int64_t size, int64_t window, int64_t stride, int64_t dilation) {
  const int64_t span = dilated(window, dilation);
  return size == 0 || span > size ? 0 : (size - span) / stride + 1;
}

SmallVector<Type, 1> infer_types(const Graph& graph, const Node& node) {
  check_limits(node.type);
  Types types = Checker(graph, node).infer();
  for (const Type& type : types) check_limits(type);
  return types;
}

void verify(const Graph& graph) {
  const auto is_value = [&](Value value, Value end) {
    return value >= 0 && value < end && !has_trait(graph[value].op, kMultiple);
  };
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    try {
      require((node.op == Op::Parameter) == (value < graph.parameter_count), "parameters must come first");
      for (const Value operand : node.operands) {
        require(node.op == Op::Result ? operand >= 0 && operand < value : is_value(operand, value),
                "operand {} is not an earlier value", operand);
      }
      const Types types = infer_types(graph, node);
      const bool same =
          has_trait(node.op, kMultiple) ? std::ranges::equal(types, node.results()) : types[0] == node.type;
      require(same, "the recorded type is not the inferred one");
      require(graph.has_effects || !has_effects(node), "its effects are not recorded");
      if (!node.has_regions()) continue;
      for (const Region& region : node.attributes->regions) verify(*region);
    } catch (const Error& error) {
      throw error.at(node.location, info(node.op).name);
    }
  }
  for (const Value result : graph.results) require(is_value(result, graph.size()), "result {} is not a value", result);
}

}  // namespace hotforge::ir
