// A block takes some rows of queries through all the keys, a few at a time. Each row keeps the largest score so far,
// and its weights and their weighted values are rescaled whenever that grows. So scores exist only in registers.

#include "backends/gpu/arithmetic.h"
#include "backends/gpu/emit_kernel.h"
#include "backends/gpu/ptx.h"
#include "backends/gpu/routines.h"
#include "backends/gpu/tile.h"
#include "kernel/builder.h"

namespace hotforge::gpu {
namespace {

using kernel::Attention;

/// The two products for one size of the step through the keys.
struct Tiles {
  Tiles(const Attention& work, const Site& site, bool on_matrix_units, int64_t keys)
      : scores(Slab(work.queries, site.alignments[0], height(on_matrix_units), depth(work), true),
               Slab(work.keys, site.alignments[1], keys, depth(work)), down(on_matrix_units), on_matrix_units),
        mix(Slab({work.values.dtype}, 1, height(on_matrix_units), keys, true),
            Slab(work.values, site.alignments[2], width(work, on_matrix_units), keys), down(on_matrix_units),
            on_matrix_units),
        first_stage(scores.lhs().bytes() + (on_matrix_units ? 0 : mix.lhs().bytes())),
        stage_bytes(scores.rhs().bytes() + mix.rhs().bytes()) {}

  /// A row stays within one warp: eight warps have a square each, or 16 by 16 threads have four rows each.
  static int64_t down(bool on_matrix_units) { return on_matrix_units ? 8 : 16; }
  static int64_t height(bool on_matrix_units) { return on_matrix_units ? 128 : 64; }
  static int64_t depth(const Attention& work) { return round_up(work.keys.depth.elements(), 16); }
  static int64_t width(const Attention& work, bool on_matrix_units) {
    const int64_t columns = round_up(work.values.free.elements(), 16);
    return on_matrix_units ? columns : kernel::power_of_two_from(columns);
  }
  int64_t shared_bytes() const { return first_stage + 2 * stage_bytes; }

  Tile scores;
  Tile mix;
  /// Before it lie the queries, and the weights unless they stay in registers.
  int64_t first_stage;
  int64_t stage_bytes;
};

Tiles choose_tiles(const Attention& work, const Site& site, bool on_matrix_units) {
  // Wide values leave few registers for scores.
  int64_t keys = std::clamp<int64_t>(kernel::power_of_two_from(work.keys.free.elements()), 16,
                                     work.values.free.elements() > 128 ? 32 : 64);
  while (keys > 16 && Tiles(work, site, on_matrix_units, keys).shared_bytes() > site.target.limits.shared_bytes)
    keys /= 2;
  return {work, site, on_matrix_units, keys};
}

/// The arguments of the score function for one `row` and `key`.
std::string extras_text(const Attention& work) {
  std::string text;
  for (size_t i = 0; i < work.extras.size(); ++i) {
    const auto& [view, counts] = work.extras[i];
    const ir::DType type = kernel::register_type(view.dtype);
    const std::string offset = offset_text(view, "row", "key");
    text += counts ? fmt::format(", ({})({})", type_name(type), offset)
                   : fmt::format(", ((const {}*)b{})[{}]", memory_type_name(type), i + 3, offset);
  }
  return text;
}

/// Turns `scores` into weights, and rescales what earlier keys have left.
void write_weights(Writer& out, const Attention& work, const Tiles& tiles, const Target& target) {
  const bool ragged = work.keys.free.elements() % tiles.scores.rhs().width != 0;
  out.line(R"(#pragma unroll
              for (i32 i = 0; i < kEach; ++i) {{
                const U row = min(top + {0}, (U)(kRows - 1));
                T most = largest[i];
                #pragma unroll
                for (i32 j = 0; j < {1}; ++j) {{
                  const U key = first_key + {2};
                  scores[i][j] = {3} ? {4}(scores[i][j]{5}) : kNever;
                  most = fmax(most, scores[i][j]);
                }}
                #pragma unroll
                for (i32 distance = 1; distance < kLanes; distance *= 2) most = fmax(most, __shfl_xor_sync(~0u, most, distance));
                const T shift = most == kNever ? 0 : most, scale = {6}((largest[i] - shift) * kLog2E);
                largest[i] = most;
                totals[i] *= scale;
                #pragma unroll
                for (i32 j = 0; j < {1}; ++j) totals[i] += scores[i][j] = {6}((scores[i][j] - shift) * kLog2E);
                #pragma unroll
                for (i32 j = 0; j < {7}; ++j) mixed[i][j] *= scale;
              }})",
           tiles.scores.row("i"), tiles.scores.columns(), tiles.scores.column("j"), ragged ? "key < kKeys" : "true",
           out.use(emit_scalar_function(*work.score, target)), extras_text(work), out.use(ptx::exp2()),
           tiles.mix.columns());
}

void write_mix_through_memory(Writer& out, const Tiles& tiles, std::string_view values) {
  const std::string weights = fmt::format("smem + {}", tiles.scores.lhs().bytes());
  out.line(R"(#pragma unroll
              for (i32 i = 0; i < kEach; ++i) {{
                #pragma unroll
                for (i32 j = 0; j < {}; ++j) *(T*){} = scores[i][j];
              }}
              BARRIER;)",
           tiles.scores.columns(), tiles.mix.lhs().address(weights, tiles.scores.row("i"), tiles.scores.column("j")));
  tiles.mix.write_multiply(out, "mixed", weights, values);
}

void write_results(Writer& out, const Attention& work, const Tile& mix) {
  out.line(R"(#pragma unroll
              for (i32 i = 0; i < kEach; ++i) {{
                #pragma unroll
                for (i32 distance = 1; distance < kLanes; distance *= 2) totals[i] += __shfl_xor_sync(~0u, totals[i], distance);
                const U row = top + {0};
                const T scale = 1 / totals[i];
                #pragma unroll
                for (i32 j = 0; j < {1}; ++j) {{
                  const U column = {2};
                  if (row < kRows && column < {3}) ((T*)b{4})[(batch * kRows + row) * {3} + column] = mixed[i][j] * scale;
                }}
              }})",
           mix.row("i"), mix.columns(), mix.column("j"), work.values.free.elements(), 3 + work.extras.size());
}

}  // namespace

Body emit_routine(const Attention& work, const Site& site) {
  const bool on_matrix_units = work.queries.dtype != ir::DType::F32;
  const Tiles tiles = choose_tiles(work, site, on_matrix_units);
  const int64_t rows = work.queries.free.elements();
  const int64_t batch = work.queries.batch.elements();
  const int64_t row_tiles = ceil_div(rows, tiles.scores.lhs().width);
  const int64_t steps = ceil_div(work.keys.free.elements(), tiles.scores.rhs().width);
  double bound = std::max({static_cast<double>(batch * rows * work.values.free.elements()), reach(work.queries),
                           reach(work.keys), reach(work.values)});
  for (const Attention::Extra& extra : work.extras) bound = std::max(bound, reach(extra.view));

  Writer out;
  const std::string_view index = write_types(out, "f32", bound);
  out.sizes({{"kRows", rows}, {"kKeys", work.keys.free.elements()}, {"kRowTiles", row_tiles}});
  out.constants(
      {{"kEach", tiles.scores.rows()}, {"kLanes", tiles.scores.lanes_across()}, {"kStep", tiles.scores.rhs().width}});
  out.line(R"(const T kNever = as_f32(0xff800000u), kLog2E = 1.44269504f;
              #pragma unroll 1
              for (I tile = begin; tile < end; ++tile) {{
                const U batch = (U)tile / kRowTiles, top = (U)tile % kRowTiles * {};
                T largest[kEach], totals[kEach];
                #pragma unroll
                for (i32 i = 0; i < kEach; ++i) largest[i] = kNever, totals[i] = 0;)",
           tiles.scores.lhs().width);
  tiles.mix.write_zeros(out, "mixed");
  tiles.scores.lhs().write_copy(out, site.target, "smem", "b0", "top", "0");
  out.line("#pragma unroll 1\nfor (U ahead = 0; ahead <= {}; ++ahead) {{", as_size(steps));
  write_await_copies(out, site.target, 0);
  const std::string values = fmt::format("stage + {}", tiles.scores.rhs().bytes());
  out.line("if (ahead < {}) {{\nu8* const stage = smem + {} + (u32)(ahead % 2) * {};", as_size(steps),
           tiles.first_stage, tiles.stage_bytes);
  tiles.scores.rhs().write_copy(out, site.target, "stage", "b1", "ahead * kStep", "0");
  tiles.mix.rhs().write_copy(out, site.target, values, "b2", "0", "ahead * kStep");
  out.write("}");
  write_close_copies(out, site.target);
  out.line(R"(if (ahead == 0) continue;
              const U first_key = (ahead - 1) * kStep;
              u8* const stage = smem + {} + (u32)((ahead + 1) % 2) * {};)",
           tiles.first_stage, tiles.stage_bytes);
  tiles.scores.write_zeros(out, "scores");
  tiles.scores.write_multiply(out, "scores", "smem", "stage");
  write_weights(out, work, tiles, site.target);
  on_matrix_units ? tiles.mix.write_multiply_sums(out, "mixed", "scores", values)
                  : write_mix_through_memory(out, tiles, values);
  out.write("}");
  write_results(out, work, tiles.mix);
  out.write("BARRIER;\n}");
  return {.function = out.finish("attention", body_head(global_buffers(4 + work.extras.size()), index)),
          .extent = batch * row_tiles,
          .shared_bytes = tiles.shared_bytes(),
          .depth = 2 + 2 * steps};
}

}  // namespace hotforge::gpu
