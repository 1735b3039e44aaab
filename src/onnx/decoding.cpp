#include "onnx/decoding.h"

#include "onnx/host_routine.h"
#include "support/simd.h"

namespace hotforge::onnx {
namespace {

/// As many query heads as share a key head in common models. More rows repay the packing that a general product does.
constexpr int64_t kMostRows = 8;
/// This fixes the order of a sum, so it is the same on every ISA.
constexpr int kLanes = 8;
using Lanes = Vector<float, kLanes>;

/// For [batch, row, depth], a cache of [batch, position, feature], and a result that has one of those two last.
template <bool kSumsFeatures>
HostWork check_product(const Types& types) {
  const auto fits = [](const ir::Type& type) { return type.dtype == DType::F32 && type.rank() == 3; };
  require(types.size() == 3 && std::ranges::all_of(types, fits), "it takes two batches of f32 matrices, and gives one");
  const Dims& rows = types[0].dims;
  const Dims& cache = types[1].dims;
  require(cache[0] == rows[0] && cache[kSumsFeatures ? 2 : 1] == rows[2] &&
              types[2].dims == Dims{rows[0], rows[1], cache[kSumsFeatures ? 1 : 2]},
          "cannot multiply {} by {}", types[0], types[1]);
  return {rows[0], static_cast<double>(rows[1]) * static_cast<double>(types[1].elements())};
}

/// Calls `body(row, cache, result)` for each row, compiled for this CPU.
template <class Body>
void for_each_row(const HostCall& call, const Body& body) {
  const int64_t rows = call.types[0].dims[1];
  const int64_t matrix = call.types[1].dims[1] * call.types[1].dims[2];
  with_isa(best_isa(), [&]<int>() HOTFORGE_ALWAYS_INLINE {
    for (int64_t row = call.begin * rows; row < call.end * rows; ++row) {
      body(call.data<float>(0) + row * call.types[0].dims[2], call.data<float>(1) + row / rows * matrix,
           call.data<float>(2) + row * call.types[2].dims[2]);
    }
  });
}

const HostRoutine kScore("score_keys", check_product<true>, [](const HostCall& call) {
  const int64_t positions = call.types[1].dims[1];
  const int64_t features = call.types[1].dims[2];
  for_each_row(call, [=](const float* query, const float* key, float* scores) HOTFORGE_ALWAYS_INLINE {
    for (int64_t position = 0; position < positions; ++position, key += features) {
      Lanes sums = 0;
      int64_t i = 0;
      for (; i + kLanes <= features; i += kLanes) sums += load_vector<kLanes>(query + i) * load_vector<kLanes>(key + i);
      const auto halves = sums.lo + sums.hi;
      float sum = (halves[0] + halves[2]) + (halves[1] + halves[3]);
      for (; i < features; ++i) sum += query[i] * key[i];
      scores[position] = sum;
    }
  });
});

template <int kWidth>
HOTFORGE_INLINE void mix_columns(const float* weights, const float* values, float* result, int64_t positions,
                                 int64_t stride) {
  Vector<float, kWidth> sums = 0;
  for (int64_t i = 0; i < positions; ++i) sums += weights[i] * load_vector<kWidth>(values + i * stride);
  store_vector(result, sums);
}

const HostRoutine kMix("mix_values", check_product<false>, [](const HostCall& call) {
  const int64_t positions = call.types[1].dims[1];
  const int64_t features = call.types[1].dims[2];
  for_each_row(call, [=](const float* weights, const float* values, float* result) HOTFORGE_ALWAYS_INLINE {
    int64_t i = 0;
    for (; i + 4 * int64_t{kLanes} <= features; i += 4 * int64_t{kLanes})
      mix_columns<4 * kLanes>(weights, values + i, result + i, positions, features);
    for (; i + kLanes <= features; i += kLanes)
      mix_columns<kLanes>(weights, values + i, result + i, positions, features);
    for (; i < features; ++i) mix_columns<1>(weights, values + i, result + i, positions, features);
  });
});

const HostRoutine kAppend(
    "append",
    [](const Types& types) {
      const auto fits = [&](const ir::Type& type) {
        return type.dtype == DType::F32 && type.rank() == 2 && type.dims[0] == types[0].dims[0];
      };
      require(types.size() == 3 && std::ranges::all_of(types, fits) &&
                  types[0].dims[1] + types[1].dims[1] == types[2].dims[1],
              "it joins the rows of two f32 matrices");
      return HostWork{types[0].dims[0], static_cast<double>(types[2].elements())};
    },
    [](const HostCall& call) {
      const int64_t first = call.types[0].dims[1];
      const int64_t second = call.types[1].dims[1];
      for (int64_t row = call.begin; row < call.end; ++row) {
        float* rest =
            std::copy_n(call.data<float>(0) + row * first, first, call.data<float>(2) + row * (first + second));
        std::copy_n(call.data<float>(1) + row * second, second, rest);
      }
    });

bool is_growth(const ir::Graph& graph, const ir::Node& node) {
  return node.op == Op::Concatenate && node.operands.size() == 2 && graph[node.operands[0]].op == Op::Parameter &&
         node.number() == node.type.rank() - 2;
}

/// A batch of matrices, each by a few rows.
bool is_thin_product(const ir::Graph& graph, const ir::Node& node) {
  using namespace ir::dot;
  if (node.op != Op::Dot || graph.type(node.operands[1]).elements() == 0) return false;
  const ir::Type& rows = graph.type(node.operands[0]);
  const int64_t batch = length(node.list(kLhsBatch));
  return batch > 0 && node.list(kLhsBatch) == sequence(0, batch) && node.list(kRhsBatch) == sequence(0, batch) &&
         node.list(kLhsContract) == Dims{rows.rank() - 1} && graph.type(node.operands[1]).rank() == batch + 2 &&
         rows.dtype == DType::F32 && product(sublist(rows.dims, batch, rows.rank() - 1)) <= kMostRows;
}

/// Looks through the repetition of each key head for the query heads that share it.
Array unrepeated(Array cache) {
  const ir::Builder& b = *cache.builder;
  if (b[cache.value].op != Op::Reshape || b[b[cache.value].operands[0]].op != Op::Broadcast) return cache;
  const ir::Node& repeat = b[b[cache.value].operands[0]];
  Dims once = repeat.type.dims;
  const int64_t rank = length(once);
  if (rank < 3 || sublist(once, rank - 2, rank) != cache.dims_from(cache.rank() - 2)) return cache;
  once[rank - 3] = 1;
  const bool fits = repeat.list() == sequence(0, rank) && b.dims(repeat.operands[0]) == once;
  return fits ? cache.wrap(repeat.operands[0]) : cache;
}

Value thin_product(ir::Builder& b, const ir::Node& node) {
  Array cache{&b, node.operands[1]};
  const int64_t last = cache.rank() - 1;
  bool sums_features = node.number(ir::dot::kRhsContract) == last;
  if (b[cache.value].op == Op::Transpose && b[cache.value].list() == join(sequence(0, last - 1), {last, last - 1})) {
    cache = cache.wrap(b[cache.value].operands[0]);
    sums_features = !sums_features;
  }
  cache = unrepeated(cache);
  cache = cache.merge(0, cache.rank() - 2);
  const Array given{&b, node.operands[0]};
  const Array rows = given.reshape({cache.dim(0), given.size() / cache.dim(0) / given.dim(-1), given.dim(-1)});
  const ir::Type type{DType::F32, {rows.dim(0), rows.dim(1), node.type.dims.back()}};
  return (sums_features ? kScore : kMix)({rows, cache}, {type})[0].reshape(node.type.dims).value;
}

}  // namespace

bool may_read_cache(const ir::Graph& graph, const ir::Node& node) {
  return (is_growth(graph, node) || is_thin_product(graph, node)) && node.type.dtype == DType::F32 &&
         node.type.elements() > 0;
}

Value lower_for_decoding(ir::Builder& b, const ir::Node& node) {
  if (!may_read_cache(b.graph(), node)) return ir::kNoValue;
  if (node.op == Op::Dot) return thin_product(b, node);
  Arrays pieces = arrays_of(b, node.operands);
  for (Array& piece : pieces) piece = piece.merge(-2).merge(0, piece.rank() - 2);
  const ir::Type type{DType::F32, {pieces[0].dim(0), pieces[0].dim(1) + pieces[1].dim(1)}};
  return kAppend(pieces, {type})[0].reshape(node.type.dims).value;
}

}  // namespace hotforge::onnx
