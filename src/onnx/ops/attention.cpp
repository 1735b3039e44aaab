#include <cmath>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

/// To [batch, head, position, feature], from that or from [batch, position, head * feature].
Array by_head(const Context& c, Array x, std::string_view heads) {
  return x.rank() == 4 ? x : x.with_rank(3).split(2, {c.positive(heads), -1}).move(2, 1);
}

/// What is added to the scores: the given mask, and -infinity where a position may not look. False if there is none.
Array attention_bias(const Context& c, Array scores, int64_t past) {
  const int64_t keys = scores.dim(3);
  const Array lengths = c.optional(6) ? c[6].reshape({scores.dim(0), 1, 1, 1}) : Array{};
  if (lengths) c.check((lengths >= 0) & (lengths <= keys), "a length is longer than the keys, or negative");
  const Array key = scores.iota(keys);
  const Array behind = scores.iota(scores.dim(2), DType::I64, 2) - key +
                       (lengths ? lengths - scores.dim(2) : key.scalar(static_cast<double>(past)));
  Arrays rules;
  if (c.flag("is_causal")) rules.push_back(behind >= 0);
  if (const int64_t left = c.integer("left_window_size", -1); left >= 0)
    rules.push_back(behind <= std::min(left, ir::kMaxElements));
  if (const int64_t right = c.integer("right_window_size", -1); right >= 0)
    rules.push_back(-behind <= std::min(right, ir::kMaxElements));
  if (lengths) rules.push_back(key < lengths);
  Array bias;
  if (c.optional(3)) {
    bias = c[3].dtype() == DType::Bool ? select(c[3], scores.scalar(0), -INFINITY) : c[3].to(scores.dtype());
    bias = bias.pad_axis(-1, 0, std::max<int64_t>(0, keys - bias.dim(-1)), scores.lowest());
  }
  for (const Array allowed : rules) bias = select(allowed, bias ? bias : scores.scalar(0), -INFINITY);
  return bias;
}

Arrays attention(Context& c) {
  const Array query = by_head(c, c[0].widened(), "q_num_heads");
  const auto with_past = [&](int index) {
    const Array own = by_head(c, c[index].widened(), "kv_num_heads");
    return c.optional(index + 3) ? concatenate({c[index + 3].widened(), own}, 2) : own;
  };
  const Array keys = with_past(1);
  const Array values = with_past(2);
  // The query heads that share a key head become more rows of its product.
  const auto grouped = [&](Array x) { return x.split(1, {keys.dim(1), -1}); };
  const double scale = c.real("scale", 1 / std::sqrt(static_cast<double>(query.dim(3))));
  Array scores = dot(grouped(query), 4, keys, 3, 2).merge(1) * scale;
  Arrays stages = {scores};
  if (const double cap = c.real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  stages.push_back(scores);
  const Array bias = attention_bias(c, scores, c.optional(4) ? c[4].dim(2) : 0);
  if (bias) scores = scores + bias.expand(scores.dims());
  stages.push_back(scores);
  scores = scores.to(std::max(scores.dtype(), c.dtype("softmax_precision", scores.dtype())));
  // A row that may look nowhere gives zeros.
  const Array top = scores.reduce(Op::Max, {3});
  const Array terms = exp(scores - select(eq(top, -INFINITY), 0, top));
  const Array total = terms.reduce(Op::Add, {3});
  stages.push_back((terms * select(eq(total, 0), 0, 1 / total)).to(values.dtype()));
  const Array y = dot(grouped(stages.back()), 4, values, 2, 2).merge(1);
  const int64_t shown = c.integer("qk_matmul_output_mode", 0);
  require(shown >= 0 && shown < length(stages), "qk_matmul_output_mode is {}, and should be from 0 to 3", shown);
  return {(c[0].rank() == 4 ? y : y.move(1, 2).merge(2)).as_result(c[0].dtype()), keys.narrowed(c[1].dtype()),
          values.narrowed(c[2].dtype()), stages[shown].as_result(c[0].dtype())};
}

Array rotary_embedding(Context& c) {
  const Array x = by_head(c, c[0], "num_heads");
  const int64_t given = c.integer("rotary_embedding_dim", 0);
  const int64_t width = given == 0 ? x.dim(3) : given;
  const auto table = [&](int index) {
    const Array rows = c.optional(3) ? c[index].take(0, checked_positions(c, c[3], c[index].dim(0))) : c[index];
    return rows.with_rank(3).slice(2, 0, width / 2);
  };
  require(width % 2 == 0, "it cannot turn {} features in pairs", width);
  const Array y = rotate(x, table(1), table(2), c.flag("interleaved"));
  return c[0].rank() == 4 ? y : y.move(1, 2).merge(2);
}

/// The state is [batch, head, key feature, value feature], and is updated once for each position.
Arrays linear_attention(Context& c) {
  const std::string_view rule = c.choice("update_rule", "gated_delta linear gated delta");
  const bool gated = rule.starts_with("gated");
  const bool delta = rule.ends_with("delta");
  const int64_t key_heads = c.positive("kv_num_heads");
  const int64_t heads = c.integer("v_num_heads", 0) != 0 ? c.positive("v_num_heads") : key_heads;
  const auto split = [&](int index, int64_t count) { return c[index].with_rank(3).widened().split(2, {count, -1}); };
  const Array keys = split(1, key_heads).repeat(2, heads / key_heads);
  const Array values = split(2, heads);
  const Array queries = split(0, c.positive("q_num_heads")).repeat(2, heads / key_heads).split(2, {heads, -1});
  const Dims dims = {keys.dim(0), heads, keys.dim(3), values.dim(3)};
  const int64_t steps = keys.dim(1);
  const Arrays carries = {c.optional(3) ? c[3].to(keys.dtype()).reshape(dims) : keys.full(dims, 0),
                          keys.full({steps, dims[0], heads, queries.dim(3), dims[3]}, 0),
                          keys.full(join({c.wants(2) ? steps : 0}, dims), 0)};
  const Arrays fixed = {queries, keys, values, gated ? exp(split(4, heads)) : keys,
                        delta ? c[5].with_rank(3).widened() : keys};
  const Arrays results = loop_for(steps, carries, fixed, [&](Array time, const Arrays& all) {
    const auto now = [&](int index) { return all[carries.size() + index].at(1, time); };
    Array state = gated ? all[0] * now(3).unsqueeze(-1) : all[0];
    const Array value = delta ? now(4).unsqueeze(-1) * (now(2) - dot(now(1), 2, state, 2, 2)) : now(2);
    state = state + now(1).unsqueeze(-1) * value.unsqueeze(-2);
    return Arrays{state, all[1].with_row(time, dot(now(0), 3, state, 2, 2)), all[2].with_row(time, state)};
  });
  const double scale = c.real("scale", 0) != 0 ? c.real("scale", 0) : 1 / std::sqrt(static_cast<double>(dims[2]));
  const DType stored = c[c.optional(3) ? 3 : 0].dtype();
  return {(results[1].move(0, 1).merge(2, 3) * scale).as_result(c[0].dtype()), results[0].as_result(stored),
          results[2].move(0, 1).as_result(stored)};
}

constexpr Operator kOperators[] = {
    {"Attention",
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
     "softmax_precision",
     attention, Precision::AsGiven},
    {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", linear_attention,
     Precision::AsGiven},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", rotary_embedding, Precision::Wide},
};

}  // namespace

Array rotate(Array x, Array cosines, Array sines, bool interleaved) {
  const int64_t width = 2 * cosines.dim(2);
  const int64_t pair_axis = interleaved ? 4 : 3;
  const Array pairs = x.slice(3, 0, width).split(3, interleaved ? Dims{-1, 2} : Dims{2, -1});
  const Array real = pairs.at(pair_axis, 0);
  const Array imaginary = pairs.at(pair_axis, 1);
  cosines = cosines.unsqueeze(1);
  sines = sines.unsqueeze(1);
  const Array turned = stack({real * cosines - imaginary * sines, real * sines + imaginary * cosines}, pair_axis);
  return concatenate({turned.merge(3), x.slice(3, width, x.dim(3))}, 3);
}

Operators attention_operators() { return kOperators; }

}  // namespace hotforge::onnx
