// A block computes one tile of the result. It stages a slab of each operand in shared memory, and fetches the next
// slabs into registers while it multiplies. Convolutions come here too, as strided views.

#include "backends/gpu/arithmetic.h"
#include "backends/gpu/routines.h"

namespace hotforge::gpu {
namespace {

using kernel::kBlockThreads;
using kernel::TiledProduct;

constexpr int64_t kSlabDepth = 16;
/// Neighbouring results of one thread, and the padding of a slab's rows against bank conflicts.
constexpr int64_t kRun = 4;

/// Threads along one side of the tile, and the results that each has there.
struct Side {
  int64_t threads;
  int64_t each;
  int64_t size() const { return threads * each; }
};

/// Rows and columns. A larger tile reads less, until there are too few tiles to go round.
std::pair<Side, Side> choose_tile(const TiledProduct& product) {
  const int64_t rows = product.lhs.free.elements();
  const int64_t columns = product.rhs.free.elements();
  const auto tiles = [&](int64_t height, int64_t width) {
    return product.lhs.batch.elements() * ceil_div(rows, height) * ceil_div(columns, width);
  };
  Side across{16, kRun};
  while (across.threads > 4 && 2 * columns <= across.size() && 2 * kBlockThreads / across.threads <= round_up(rows, 32))
    across.threads /= 2;
  Side down{kBlockThreads / across.threads, 1};
  const bool single = product.dtype == ir::DType::F32;
  while (down.each < (single ? 8 : 4) && down.size() < std::min<int64_t>(rows, 128) &&
         tiles(2 * down.size(), across.size()) >= (down.each < 4 ? 1 : 2) * kernel::kManyBlocks)
    down.each *= 2;
  return {down, across};
}

/// Threads that fetch a slab follow the axis along which the operand is denser.
void write_fetch_plan(Writer& out, char name, const TiledProduct::Operand& x, int64_t width, std::string_view first) {
  const auto last_stride = [](const ir::Axes& axes) {
    return axes.sizes.empty() ? INT64_MAX : std::abs(axes.strides.back());
  };
  const bool along_depth = last_stride(x.depth) < last_stride(x.free);
  out.line(R"(I {0}_start[{1}];
              i32 {0}_depth[{1}], {0}_slot[{1}];
              T {0}_next[{1}];
              #pragma unroll
              for (i32 i = 0; i < {1}; ++i) {{
                const i32 place = {2};
                const U at = min((I)({3} + place), (I){4});
                {0}_depth[i] = {5};
                {0}_slot[i] = {0}_depth[i] * {6} + place;
                {0}_start[i] = {7} + {8} + {9};
              }})",
           name, width * kSlabDepth / kBlockThreads,
           along_depth ? fmt::format("tid / {} + i * {}", kSlabDepth, kBlockThreads / kSlabDepth)
                       : fmt::format("tid % {}", width),
           first, x.free.elements() - 1,
           along_depth ? fmt::format("tid % {}", kSlabDepth)
                       : fmt::format("tid / {} + i * {}", width, kBlockThreads / width),
           width + kRun, x.offset, offset_text(x.batch, "batch"), offset_text(x.free, "at"));
}

void write_fetch(Writer& out, char name, const TiledProduct::Operand& x, int64_t width) {
  out.line(R"(#pragma unroll
              for (i32 i = 0; i < {1}; ++i) {{
                const U at = done + {0}_depth[i];
                {0}_next[i] = at < kDepth ? {0}[{0}_start[i] + {2}] : 0;
              }})",
           name, width * kSlabDepth / kBlockThreads, offset_text(x.depth, "at"));
}

void write_results(Writer& out, const Epilogue& epilogue) {
  out.write(R"(#pragma unroll
               for (i32 i = 0; i < kEach; ++i) {
                 const I row = top + tile_row + i, column = left + tile_column;
                 const I at = ((I)batch * kRows + row) * kColumns + column;)");
  std::string buffers;
  for (size_t i = 0; i < epilogue.buffers; ++i) buffers += fmt::format("b{}, ", i + 3);
  for (int64_t j = 0; j < kRun; j += epilogue.count) {
    out.line("if (row < kRows && column + {} < kColumns) {{", j);
    std::string sums;
    for (int64_t k = j; k < j + epilogue.count; ++k) {
      if (epilogue.stores_product) out.line("((GLOBAL T*)b2)[at + {0}] = sums[i][{0}];", k);
      sums += fmt::format(", sums[i][{}]", k);
    }
    if (epilogue.function)
      out.line("{}({}(U)(at + {}) / {}{});", out.use(epilogue.function), buffers, j, epilogue.count, sums);
    out.write("}");
  }
  out.write("}");
}

}  // namespace

Body emit_routine(const TiledProduct& product, const Epilogue& epilogue) {
  const auto& [dtype, lhs, rhs] = product;
  const auto [down, across] = choose_tile(product);
  const int64_t row_tiles = ceil_div(lhs.free.elements(), down.size());
  const int64_t column_tiles = ceil_div(rhs.free.elements(), across.size());
  double bound = static_cast<double>(lhs.batch.elements() * lhs.free.elements() * rhs.free.elements());
  for (const auto* x : {&lhs, &rhs})
    bound = std::max(bound, static_cast<double>(x->offset) + reach(x->batch) + reach(x->free) + reach(x->depth));

  Writer out;
  const std::string_view index = write_types(out, type_name(dtype), bound);
  out.constants({{"kRows", lhs.free.elements()},
                 {"kColumns", rhs.free.elements()},
                 {"kDepth", lhs.depth.elements()},
                 {"kRowTiles", row_tiles},
                 {"kColumnTiles", column_tiles},
                 {"kHeight", down.size()},
                 {"kWidth", across.size()},
                 {"kEach", down.each},
                 {"kSlab", kSlabDepth},
                 {"kRun", kRun}});
  out.line(R"(GLOBAL const T* const x = (GLOBAL T*)b0;
              GLOBAL const T* const y = (GLOBAL T*)b1;
              SHARED T* const x_slab = (SHARED T*)smem;
              SHARED T* const y_slab = x_slab + kSlab * (kHeight + kRun);
              const i32 tile_row = tid / {0} * kEach, tile_column = tid % {0} * kRun;
              for (I tile = begin; tile < end; ++tile) {{
                const U batch = (U)tile / kColumnTiles / kRowTiles;
                const I top = (U)tile / kColumnTiles % kRowTiles * kHeight, left = (U)tile % kColumnTiles * kWidth;
                T sums[{1}][{2}] = {{{{0}}}};)",
           across.threads, down.each, kRun);
  write_fetch_plan(out, 'x', lhs, down.size(), "top");
  write_fetch_plan(out, 'y', rhs, across.size(), "left");
  out.write("I done = 0;");
  write_fetch(out, 'x', lhs, down.size());
  write_fetch(out, 'y', rhs, across.size());
  out.write(R"(#pragma unroll 1
               while (done < kDepth) {
                 #pragma unroll
                 for (i32 i = 0; i < kHeight / 16; ++i) x_slab[x_slot[i]] = x_next[i];
                 #pragma unroll
                 for (i32 i = 0; i < kWidth / 16; ++i) y_slab[y_slot[i]] = y_next[i];
                 BARRIER;
                 done += kSlab;)");
  static_assert(kBlockThreads / kSlabDepth == 16);
  write_fetch(out, 'x', lhs, down.size());
  write_fetch(out, 'y', rhs, across.size());
  out.write(R"(#pragma unroll 4
               for (i32 k = 0; k < kSlab; ++k) {
                 #pragma unroll
                 for (i32 i = 0; i < kEach; ++i) {
                   const T factor = x_slab[k * (kHeight + kRun) + tile_row + i];
                   #pragma unroll
                   for (i32 j = 0; j < kRun; ++j) sums[i][j] = fma(factor, y_slab[k * (kWidth + kRun) + tile_column + j], sums[i][j]);
                 }
               }
               BARRIER;
             })");
  write_results(out, epilogue);
  out.write("}");
  return {.function = out.finish("product", body_head(global_buffers(3 + epilogue.buffers), index)),
          .extent = lhs.batch.elements() * row_tiles * column_tiles,
          .shared_bytes = kSlabDepth * (down.size() + across.size() + 2 * kRun) * ir::byte_size(dtype),
          .depth = 1 + ceil_div(lhs.depth.elements(), kSlabDepth)};
}

}  // namespace hotforge::gpu
