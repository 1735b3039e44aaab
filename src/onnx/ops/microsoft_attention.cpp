// The attention ops of com.microsoft. Inside them, arrays are [batch, head, position, feature].

#include <cmath>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

constexpr Precision kWide = Precision::Wide;

Array by_head(Array x, int64_t heads) { return x.with_rank(3).split(2, {heads, -1}).move(2, 1); }
Array joined_heads(Array x) { return x.move(1, 2).merge(2); }

/// The query heads that share a key head become more rows of its product, so that the cache is not expanded.
Array grouped_dot(Array x, Array cache, int64_t cache_axis) {
  require(cache.with_rank(4).dim(1) > 0, "{} has no heads", cache.type());
  return dot(x.split(1, {cache.dim(1), -1}), 4, cache, cache_axis, 2).merge(1);
}

Array scores_of(const Context& c, Array query, Array keys) {
  const double scale = c.real("scale", 0);
  return grouped_dot(query, keys, 3) * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(query.dim(3))));
}

/// Whether each position may be looked at, from a mask of them or from where each example ends and starts.
Array unpadded(Array mask, Array scores) {
  const int64_t batch = scores.dim(0);
  if (mask.rank() == 2) return (mask > 0).unsqueeze(1).unsqueeze(1);
  if (mask.rank() == 3) return (mask > 0).unsqueeze(1);
  if (mask.rank() == 4) {
    // Megatron's has room for the longest sequence, on both of its last axes.
    const int64_t keys = scores.dim(3);
    return mask.slice(2, keys - scores.dim(2), keys).slice(3, 0, keys) > 0;
  }
  // The third form has the lengths, and then starts that only matter once padding has been removed.
  if (mask.rank() == 1 && mask.size() == 3 * batch + 2) mask = mask.slice(0, 0, batch);
  require(mask.rank() == 1 && (mask.size() == batch || mask.size() == 2 * batch), "{} is not a mask for {} examples",
          mask.type(), batch);
  const Array key = mask.iota(scores.dim(3), mask.dtype());
  const auto bound = [&](int64_t first) { return mask.slice(0, first, first + batch).along(scores, 0); };
  return mask.size() == batch ? key < bound(0) : (key < bound(0)) & (key >= bound(batch));
}

/// The mask and the bias may be absent.
Array attend(const Context& c, Array query, Array keys, Array values, Array mask, Array bias, int64_t past) {
  Array scores = scores_of(c, query, keys);
  if (mask)
    bias = (bias ? bias : scores.scalar(0)) +
           select(unpadded(mask, scores), scores.scalar(0), c.real("mask_filter_value", -10000));
  if (bias) scores = scores + bias.expand(scores.dims());
  if (c.flag("unidirectional") && query.dim(2) > 1)
    scores = select(scores.iota(keys.dim(2)) <= scores.iota(query.dim(2), DType::I64, 2) + past, scores, -INFINITY);
  return joined_heads(grouped_dot(softmax(scores, {3}), values, 2));
}

/// For the query, the key and the value side by side.
Arrays attend_projected(const Context& c, Array projected, Array mask, Array past, Array bias) {
  const int64_t heads = c.positive("num_heads");
  const int64_t width = projected.with_rank(3).dim(2);
  const Dims sizes = c.find("qkv_hidden_sizes") != nullptr ? c.sizes("qkv_hidden_sizes", 3, 1) : Dims(3, width / 3);
  require(sizes[0] + sizes[1] + sizes[2] == width, "cannot cut {} features into {}", width, sizes);
  Array keys = by_head(projected.slice(2, sizes[0], width - sizes[2]), heads);
  Array values = by_head(projected.slice(2, width - sizes[2], width), heads);
  if (past) keys = concatenate({past.with_rank(5).at(0, 0), keys}, 2);
  if (past) values = concatenate({past.at(0, 1), values}, 2);
  const Array y =
      attend(c, by_head(projected.slice(2, 0, sizes[0]), heads), keys, values, mask, bias, past ? past.dim(3) : 0);
  return {y, c.wants(1) ? stack({keys, values}, 0) : Array{}};
}

Arrays attention(Context& c) {
  const Array projected = matmul(c[0], c[1]);
  return attend_projected(c, c.optional(2) ? projected + c[2] : projected, c.optional(3), c.optional(4), c.optional(5));
}

Arrays quantised_attention(Context& c) {
  const Array sums = c.expand_as("MatMulInteger", {c[0], c[1], c.optional(6), c.optional(7)})[0];
  const Array projected = sums.to(DType::F32) * (c[3].widened() * c[4].widened()) + c[2].widened();
  Arrays results = attend_projected(c, projected, c.optional(5), c.optional(8) ? c[8].widened() : Array{}, {});
  for (Array& result : results) result = result ? result.narrowed(c[2].dtype()) : result;
  return results;
}

Arrays multi_head_attention(Context& c) {
  const int64_t heads = c.positive("num_heads");
  if (const int64_t packed = c[0].rank() == 5 ? 0 : 1; c[packed].rank() == 5) {
    // That input is [batch, position, head, kind, feature], and has the later ones too.
    require(c[packed].dim(3) == 3 - packed, "{} should pack {} kinds of input", c[packed].type(), 3 - packed);
    Arrays inputs = c.inputs();
    inputs.resize(std::max<size_t>(inputs.size(), 3));
    for (int64_t i = packed; i < 3; ++i) inputs[i] = c[packed].at(3, i - packed).merge(2);
    return c.expand_as("com.microsoft.MultiHeadAttention", inputs);
  }
  const int64_t width = c[0].with_rank(3).dim(2);
  const auto projected = [&](int64_t index) {
    // Cross attention gets its key and value as an earlier run left them.
    if (c[index].rank() == 4) return c[index];
    const int64_t start = index * width;
    return by_head(c.optional(3) ? c[index] + c[3].slice(0, start, start + c[index].dim(2)) : c[index], heads);
  };
  const auto with_past = [&](int64_t index) {
    return c.optional(index + 5) ? concatenate({c[index + 5], projected(index)}, 2) : projected(index);
  };
  const Array keys = with_past(1);
  const Array values = with_past(2);
  return {attend(c, projected(0), keys, values, c.optional(4), c.optional(5), c.optional(6) ? c[6].dim(2) : 0), keys,
          values};
}

Array rotate_at(const Context& c, Array x, Array positions, int64_t first_table, int64_t pairs, bool interleaved) {
  const int64_t rows = c[first_table].with_rank(2).dim(0);
  c.check((positions >= 0) & (positions < rows), fmt::format("a position is outside the {} rows of its tables", rows));
  const auto table = [&](int64_t index) { return c[index].with_rank(2).take(0, positions).slice(2, 0, pairs); };
  return rotate(x, table(first_table), table(first_table + 1), interleaved);
}

Array rotary_embedding(Context& c) {
  const int64_t given = c.integer("rotary_embedding_dim", 0);
  const int64_t pairs = given > 0 ? given / 2 : c[2].dim(1);
  require(pairs > 0, "it has no features to turn");
  const int64_t heads = c.integer("num_heads", 0) > 0 ? c.positive("num_heads") : c[0].dim(-1) / 2 / pairs;
  const Array x = c[0].rank() == 4 ? c[0] : by_head(c[0], heads);
  // A single position is that of the first token.
  const Array positions =
      c[1].rank() < 2 ? (c[1].reshape({}).to(DType::I64) + x.iota(x.dim(2))).unsqueeze(0) : c[1].to(DType::I64);
  const Array y = rotate_at(c, x, positions.with_rank(2), 2, pairs, c.flag("interleaved"));
  return c[0].rank() == 4 ? y : joined_heads(y);
}

/// The cache with `fresh` from each example's `start` on, and zeros after that.
Array updated_cache(Array past, Array fresh, Array start, int64_t size) {
  const Array offset = fresh.iota(size, DType::I64, 2) - start;
  const Dims dims = {fresh.dim(0), fresh.dim(1), size, fresh.dim(3)};
  const Array spread = fresh.dim(2) == 1 ? fresh : fresh.take_along(2, clamp(offset, 0, fresh.dim(2) - 1).expand(dims));
  const Array rest = select(offset < fresh.dim(2), spread, 0);
  if (!past || past.size() == 0) return select(offset < 0, 0, rest).expand(dims);
  return select(offset < 0, past.pad_axis(2, 0, size - past.dim(2)).expand(dims), rest);
}

/// A softmax whose sum has one more term, for a score that belongs to no key.
Array softmax_with_sink(Array scores, Array sink) {
  const Array top = maximum(scores.reduce(Op::Max, {3}), sink);
  const Array terms = exp(scores - top);
  return terms * (1 / (terms.reduce(Op::Add, {3}) + exp(sink - top)));
}

Arrays group_query_attention(Context& c) {
  const int64_t heads = c.positive("num_heads");
  const int64_t key_heads = c.positive("kv_num_heads");
  const Array packed = c.optional(1) ? Array{} : by_head(c[0], heads + 2 * key_heads);
  Array query = packed ? packed.slice(1, 0, heads) : by_head(c[0], heads);
  Array key = packed ? packed.slice(1, heads, heads + key_heads) : by_head(c[1], key_heads);
  const Array value = packed ? packed.slice(1, heads + key_heads, packed.dim(1)) : by_head(c[2], key_heads);
  const int64_t fresh = query.dim(2);
  require(key.dim(2) == fresh, "it has {} keys for {} queries", key.dim(2), fresh);
  const int64_t stored = c.optional(3) ? c[3].with_rank(4).dim(2) : 0;
  // A cache of a fixed size compiles once, since only the larger of the two lengths is asked for.
  const Array longest = c[6].reshape({}).to(DType::I64);
  const int64_t size = c.known_integer(maximum(longest, stored));
  const Array totals = c[5].reshape({query.dim(0), 1, 1, 1}).to(DType::I64) + 1;
  const Array start = select(eq(longest, fresh), 0, totals - fresh);
  c.check((totals > 0) & (totals <= size) & (start >= 0) & (start <= stored) & (start + fresh <= size),
          "seqlens_k does not fit the cache and the new tokens");
  const Array places = start + query.iota(fresh, DType::I64, 2);
  if (c.flag("do_rotary")) {
    // The padding of a prompt is at position 1.
    Array positions = select(places < totals, places, 1).reshape({query.dim(0), fresh});
    if (c.optional(9)) positions = c[9].with_rank(2).slice(1, 0, fresh).to(DType::I64);
    for (Array* x : {&query, &key}) *x = rotate_at(c, *x, positions, 7, c[7].dim(1), c.flag("rotary_interleaved"));
  }
  const Array keys = updated_cache(c.optional(3), key, start, size);
  const Array values = updated_cache(c.optional(4), value, start, size);
  Array scores = scores_of(c, query, keys);
  if (const double cap = c.real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  if (c.optional(10)) scores = scores + c[10].with_rank(4).pad_axis(3, 0, size - c[10].dim(3)).expand(scores.dims());
  const Array behind = minimum(places, totals - 1) - scores.iota(size);
  const int64_t window = std::min(c.integer("local_window_size", -1), size);
  scores = select(window > 0 ? (behind >= 0) & (behind < window) : behind >= 0, scores, -INFINITY);
  const Array weights = c.optional(11) ? softmax_with_sink(scores, c[11].with_rank(1).along(scores, 1))
                        : c.integer("smooth_softmax", 0) == 1 ? softmax_with_sink(scores, scores.scalar(0))
                                                              : softmax(scores, {3});
  return {joined_heads(grouped_dot(weights, values, 2)), keys, values};
}

constexpr Operator kOperators[] = {
    {"com.microsoft.Attention",
     "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 qkv_hidden_sizes rotary_embedding_dim scale "
     "unidirectional",
     attention, kWide, 6},
    {"com.microsoft.GroupQueryAttention",
     "causal=1 do_rotary k_quant_type=NONE kv_cache_bit_width=0 kv_num_heads local_window_size num_heads qk_output=0 "
     "rotary_interleaved scale sliding_window_cache=0 smooth_softmax softcap v_quant_type=NONE",
     group_query_attention, kWide, 12, 3},
    {"com.microsoft.MultiHeadAttention", "mask_filter_value num_heads scale unidirectional", multi_head_attention,
     kWide, 8, 3},
    {"com.microsoft.QAttention",
     "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional", quantised_attention,
     Precision::AsGiven},
    {"com.microsoft.RotaryEmbedding", "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale",
     rotary_embedding, kWide},
};

}  // namespace

Operators microsoft_attention_operators() { return kOperators; }

}  // namespace hotforge::onnx
