// A block computes one tile of the result. It multiplies one pair of slabs while the next few are on their way to
// shared memory. The sums then go through shared memory too, so that neighbouring threads finish neighbouring elements.
// Convolutions come here as strided views.

#include "backends/gpu/arithmetic.h"
#include "backends/gpu/ptx.h"
#include "backends/gpu/routines.h"
#include "backends/gpu/tile.h"
#include "kernel/builder.h"

namespace hotforge::gpu {
namespace {

using kernel::kBlockThreads;
using kernel::power_of_two_from;
using kernel::TiledProduct;

/// Two blocks of this size fit on one processor of an H100.
constexpr int64_t kLargestShared = 100 << 10;
/// The padding of a row of sums, which keeps vectors aligned.
constexpr int64_t kSumPadding = 4;

class ProductWriter {
 public:
  ProductWriter(const TiledProduct& product, const Site& site)
      : product_(product),
        site_(site),
        on_matrix_units_(product.suits_matrix_units() && site.target.limits.has_matrix_units()),
        budget_(std::min(kLargestShared, site.target.limits.shared_bytes)),
        tile_(choose_tile()),
        steps_(ceil_div(product.lhs.depth.elements(), tile_.lhs().depth)),
        stages_(site.target.limits.has_matrix_units() ? std::clamp<int64_t>(budget_ / stage_bytes(tile_), 2, 4) : 2) {}

  Body write(const Epilogue& epilogue) {
    const int64_t rows = product_.lhs.free.elements();
    const int64_t columns = product_.rhs.free.elements();
    const int64_t batch = product_.lhs.batch.elements();
    const std::string_view index =
        write_types(out_, type_name(product_.sum_type()),
                    std::max({static_cast<double>(batch * rows * columns), reach(product_.lhs), reach(product_.rhs)}));
    out_.constants({{"kHeight", tile_.lhs().width}, {"kWidth", tile_.rhs().width}});
    out_.sizes({{"kRows", rows},
                {"kColumns", columns},
                {"kRowTiles", ceil_div(rows, tile_.lhs().width)},
                {"kColumnTiles", ceil_div(columns, tile_.rhs().width)}});
    out_.write(R"(#pragma unroll 1
                  for (I tile = begin; tile < end; ++tile) {
                    const U batch = (U)tile / kColumnTiles / kRowTiles;
                    const U top = (U)tile / kColumnTiles % kRowTiles * kHeight, left = (U)tile % kColumnTiles * kWidth;)");
    write_sums();
    write_results(epilogue);
    out_.write("BARRIER;\n}");
    return {.function = out_.finish("product", body_head(global_buffers(3 + epilogue.buffers), index)),
            .extent = tiles(tile_.lhs().width, tile_.rhs().width),
            .shared_bytes = std::max(std::min(stages_, steps_) * stage_bytes(tile_), sum_bytes(tile_)),
            .depth = 2 + steps_ / (stages_ - 1)};
  }

 private:
  static int64_t stage_bytes(const Tile& tile) { return tile.lhs().bytes() + tile.rhs().bytes(); }

  int64_t sum_bytes(const Tile& tile) const {
    return tile.lhs().width * (tile.rhs().width + kSumPadding) * ir::byte_size(product_.sum_type());
  }

  int64_t tiles(int64_t height, int64_t width) const {
    return product_.lhs.batch.elements() * ceil_div(product_.lhs.free.elements(), height) *
           ceil_div(product_.rhs.free.elements(), width);
  }

  Tile tile_of(int64_t height, int64_t width, int64_t down, int64_t line_bytes) const {
    const int64_t size = ir::byte_size(product_.lhs.dtype);
    const int64_t depth = std::clamp(power_of_two_from(product_.lhs.depth.elements()),
                                     (on_matrix_units_ ? 32 : 16) / size, line_bytes / size);
    return {Slab(product_.lhs, site_.alignments[0], height, depth),
            Slab(product_.rhs, site_.alignments[1], width, depth), down, on_matrix_units_};
  }

  /// It starts with the least that gives every worker something. A larger tile reads less, so it grows until there are
  /// too few tiles to go round.
  Tile choose_tile() const {
    const int64_t rows = product_.lhs.free.elements();
    const int64_t columns = product_.rhs.free.elements();
    const int64_t least = on_matrix_units_ ? 16 : 1;
    const int64_t workers = on_matrix_units_ ? kBlockThreads / 32 : kBlockThreads;
    const int64_t fewest = on_matrix_units_ ? 1 : 4;
    int64_t down = on_matrix_units_ ? 2 : 16;
    while (down > fewest && down * least >= 2 * rows && workers / down * least < columns) down /= 2;
    while (workers / down > fewest && workers / down * least >= 2 * columns && down * least < rows) down *= 2;
    int64_t height = down * least;
    int64_t width = workers / down * least;
    const int64_t most_sums = (on_matrix_units_ ? 64 : product_.sum_type() == ir::DType::F64 ? 16 : 32) * kBlockThreads;
    const auto pays = [&](int64_t taller, int64_t wider) {
      const Tile tile = tile_of(taller, wider, down, kShortLine);
      return taller * wider <= most_sums && std::max(taller, wider) <= 128 && taller < 2 * rows &&
             wider < 2 * columns && tiles(taller, wider) >= kernel::kManyBlocks * 3 / 4 &&
             std::max(2 * stage_bytes(tile), sum_bytes(tile)) <= budget_;
    };
    for (;;) {
      const bool taller = pays(2 * height, width);
      const bool wider = pays(height, 2 * width);
      if (!taller && !wider) break;
      (taller && (!wider || height <= width) ? height : width) *= 2;
    }
    Tile deep = tile_of(height, width, down, 2 * kShortLine);
    return 3 * stage_bytes(deep) <= budget_ ? deep : tile_of(height, width, down, kShortLine);
  }

  void write_sums() {
    tile_.write_zeros(out_, "sums");
    out_.line("#pragma unroll 1\nfor (I ahead = 0; ahead < {}; ++ahead) {{", as_size(steps_ + stages_ - 1));
    write_await_copies(out_, site_.target, stages_ - 2);
    const std::string second = fmt::format("stage + {}", tile_.lhs().bytes());
    const std::string done = fmt::format("ahead * {}", tile_.lhs().depth);
    out_.line("if (ahead < {}) {{\nSHARED u8* const stage = smem + (u32)((U)ahead % {}) * {};", as_size(steps_),
              stages_, stage_bytes(tile_));
    tile_.lhs().write_copy(out_, site_.target, "stage", "b0", "top", done);
    tile_.rhs().write_copy(out_, site_.target, second, "b1", "left", done);
    out_.write("}");
    write_close_copies(out_, site_.target);
    out_.line("if (ahead >= {0} - 1) {{\nSHARED u8* const stage = smem + (u32)((U)(ahead + 1) % {0}) * {1};", stages_,
              stage_bytes(tile_));
    tile_.write_multiply(out_, "sums", "stage", second);
    out_.write("}\n}\nBARRIER;");
  }

  void write_results(const Epilogue& epilogue) {
    const bool whole_vectors =
        product_.rhs.free.elements() % 4 == 0 && site_.alignments[2] % 16 == 0 && product_.dtype != ir::DType::F64;
    const int64_t count = epilogue.function ? epilogue.count : whole_vectors ? 4 : 1;
    const ir::DType stored = kernel::register_type(product_.dtype);
    out_.line(R"(SHARED T* const square = (SHARED T*)smem;
                 #pragma unroll
                 for (i32 i = 0; i < {0}; ++i) {{
                   #pragma unroll
                   for (i32 j = 0; j < {1}; ++j) square[{2} * (kWidth + {4}) + {3}] = sums[i][j];
                 }}
                 BARRIER;
                 #pragma unroll 2
                 for (u32 first = 0; first < kHeight * kWidth; first += {5} * {6}) {{
                   const u32 place = first + tid * {6}, down = place / kWidth, across = place % kWidth;
                   if (down >= kHeight || top + down >= kRows || left + across >= kColumns) continue;
                   const U at = (batch * kRows + top + down) * kColumns + left + across;
                   SHARED const T* const own = square + down * (kWidth + {4}) + across;)",
              tile_.rows(), tile_.columns(), tile_.row("i"), tile_.column("j"), kSumPadding, kBlockThreads, count);
    std::string values;
    for (int64_t i = 0; i < count; ++i) {
      const std::string sum = fmt::format("own[{}]", i);
      out_.line("const {} e{} = {};", type_name(stored), i,
                stored == product_.dtype ? sum : fmt::format("{}({}, 0)", out_.use(ptx::pack(product_.dtype)), sum));
      values += fmt::format(", e{}", i);
    }
    if (epilogue.stores_product && count == 4 && whole_vectors) {
      out_.line("{} v;\nv.x = e0, v.y = e1, v.z = e2, v.w = e3;", vector_type(stored, 4));
      out_.line("*(GLOBAL {}*)((GLOBAL {}*)b2 + at) = v;", vector_type(stored, 4), type_name(stored));
    } else if (epilogue.stores_product) {
      for (int64_t i = 0; i < count; ++i) out_.line("((GLOBAL {0}*)b2)[at + {1}] = e{1};", type_name(stored), i);
    }
    std::string buffers;
    for (size_t i = 0; i < epilogue.buffers; ++i) buffers += fmt::format("b{}, ", i + 3);
    if (epilogue.function) out_.line("{}({}at / {}{});", out_.use(epilogue.function), buffers, count, values);
    out_.write("}");
  }

  /// The bytes of depth in a slab, unless there is room for twice that.
  static constexpr int64_t kShortLine = 64;

  const TiledProduct& product_;
  const Site& site_;
  bool on_matrix_units_;
  int64_t budget_;
  Tile tile_;
  int64_t steps_;
  int64_t stages_;
  Writer out_;
};

}  // namespace

Body emit_routine(const TiledProduct& product, const Site& site, const Epilogue& epilogue) {
  return ProductWriter(product, site).write(epilogue);
}

}  // namespace hotforge::gpu
