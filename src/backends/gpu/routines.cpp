#include "backends/gpu/routines.h"

#include "backends/gpu/arithmetic.h"

namespace hotforge::gpu {
namespace {

using kernel::kBlockThreads;
using kernel::power_of_two_from;

/// A thread runs along each line.
void write_serial_scan(Writer& out, const std::string& combined) {
  out.open_thread_loop("I", kBlockThreads);
  out.line(R"(I at = (point / kInner * kLength + kFirst) * kInner + point % kInner;
                T before = from[at];
                to[at] = before;
                for (I i = 1; i < kLength; ++i) {{
                  at += kStep * kInner;
                  const T after = from[at];
                  to[at] = before = {0};
                }}
              }})",
           combined);
}

/// A block runs along each row. A thread scans 4 neighbours, and the block scans their totals in shared memory.
void write_block_scan(Writer& out, const std::string& combined, const std::string& identity) {
  out.line(R"(SHARED T* const totals = (SHARED T*)smem;
              for (I line = begin; line < end; ++line) {{
                T carry = {2};
                for (I done = 0; done < kLength; done += 4 * {0}) {{
                  const I own = done + 4 * tid, at = line * kLength + kFirst + kStep * own;
                  T running[4], before = {2}, after;
                  #pragma unroll
                  for (i32 i = 0; i < 4; ++i) {{
                    after = own + i < kLength ? from[at + kStep * i] : {2};
                    running[i] = before = {1};
                  }}
                  after = before;
                  totals[tid] = after;
                  BARRIER;
                  for (i32 distance = 1; distance < {0}; distance *= 2) {{
                    before = tid >= distance ? totals[tid - distance] : {2};
                    BARRIER;
                    totals[tid] = after = {1};
                    BARRIER;
                  }}
                  before = carry;
                  after = totals[{0} - 1];
                  carry = {1};
                  after = tid > 0 ? totals[tid - 1] : {2};
                  before = {1};
                  #pragma unroll
                  for (i32 i = 0; i < 4; ++i) {{
                    after = running[i];
                    if (own + i < kLength) to[at + kStep * i] = {1};
                  }}
                  BARRIER;
                }}
              }})",
           kBlockThreads, combined, identity);
}

/// Finds `low`, the number of the `count` keys from `keys[other]` on that go before `key`. Equal keys keep their order.
constexpr std::string_view kRankInOtherRun = R"(
    I low = 0, high = count;
    while (low < high) {
      const I middle = (low + high) / 2;
      const T rival = keys[other + middle];
      const bool goes_before = in_second ? rival <= key : rival < key;
      low = goes_before ? middle + 1 : low;
      high = goes_before ? high : middle;
    })";

void write_sorted_element(Writer& out, const kernel::SortPass& pass, size_t first_output) {
  if (pass.is_last()) return out.line("((GLOBAL i32*)b{})[row * kKept + place] = position;", first_output);
  out.line("((GLOBAL T*)b{})[row * kLength + place] = key;", first_output);
  out.line("((GLOBAL i32*)b{})[row * kLength + place] = position;", first_output + 1);
}

/// A tile holds several short rows, each padded with the largest key, or one run of a long row. Returns the tiles.
int64_t write_tile_sort(Writer& out, const kernel::SortPass& pass, int64_t tile) {
  const int64_t span = std::min(power_of_two_from(pass.length), tile);
  const int64_t spans = ceil_div(pass.length, span);
  out.constants({{"kTile", tile}, {"kSpan", span}, {"kThreads", kBlockThreads}});
  out.sizes({{"kSpans", spans}});
  constexpr std::string_view kEachElement = R"(
      for (i32 i = tid; i < kTile; i += kThreads) {
        const I span = tile * (kTile / kSpan) + i / kSpan, row = span / kSpans, place = span % kSpans * kSpan + i % kSpan;
        const bool exists = row < kRows && place < kLength;)";
  out.write(R"(SHARED T* const keys = (SHARED T*)smem;
               SHARED i32* const positions = (SHARED i32*)(keys + 2 * kTile);
               for (I tile = begin; tile < end; ++tile) {)");
  out.write(kEachElement);
  out.write(R"(keys[i] = exists ? ((GLOBAL T*)b0)[row * kLength + place] : ~(T)0;
               positions[i] = place;
             }
             BARRIER;
             i32 side = 0;
             for (i32 count = 1; count < kSpan; count *= 2) {
               for (i32 i = tid; i < kTile; i += kThreads) {
                 const T key = keys[side + i];
                 const bool in_second = (i & count) != 0;
                 const i32 other = side + ((i ^ count) & -count);)");
  out.write(kRankInOtherRun);
  out.write(R"(const i32 to = (side ^ kTile) + (i & ~count) + low;
               keys[to] = key;
               positions[to] = positions[side + i];
             }
             side ^= kTile;
             BARRIER;
           })");
  out.write(kEachElement);
  out.write(R"(const T key = keys[side + i];
               const i32 position = positions[side + i];
               if (exists && i % kSpan < kKept) {)");
  write_sorted_element(out, pass, 1);
  out.write("}\n}\nBARRIER;\n}");
  return ceil_div(pass.rows * spans, tile / span);
}

/// Each element finds its place by a search in the other run. Returns the elements.
int64_t write_merge(Writer& out, const kernel::SortPass& pass) {
  const int64_t live = std::min(pass.run, pass.kept);
  const int64_t runs = ceil_div(pass.length, pass.run);
  out.sizes({{"kRun", pass.run}, {"kRuns", runs}, {"kLive", live}});
  out.open_thread_loop("I", kBlockThreads);
  out.write(R"(  GLOBAL const T* const keys = (GLOBAL T*)b0;
                 const I row = point / kLive / kRuns, run = point / kLive % kRuns, own = point % kLive;
                 if (run * kRun + own >= kLength) continue;
                 const T key = keys[row * kLength + run * kRun + own];
                 const i32 position = ((GLOBAL i32*)b1)[row * kLength + run * kRun + own];
                 const bool in_second = run % 2 != 0;
                 const I other = row * kLength + (run ^ 1) * kRun, count = min((I)kLive, (I)(kLength - (run ^ 1) * kRun));)");
  out.write(kRankInOtherRun);
  out.write(R"(const I place = (run & ~(I)1) * kRun + own + low;
               if (own + low >= kKept) continue;)");
  write_sorted_element(out, pass, 2);
  out.write("}");
  return pass.rows * runs * live;
}

}  // namespace

std::string_view write_types(Writer& out, std::string_view element, double bound) {
  const std::string_view index = index_type(bound);
  out.line("typedef {} T; typedef {} I; typedef u{} U;", element, index, index.substr(1));
  return index;
}

std::string offset_text(const ir::Axes& axes, std::string_view index) {
  std::vector<std::string> terms;
  int64_t span = axes.elements();
  for (size_t i = 0; i < axes.sizes.size(); ++i) {
    span /= axes.sizes[i];
    terms.push_back(fmt::format("(I)({} / {}{}) * {}", index, as_size(span),
                                i == 0 ? "" : " % " + as_size(axes.sizes[i]), as_size(axes.strides[i])));
  }
  return terms.empty() ? "0" : fmt::format("{}", fmt::join(terms, " + "));
}

std::string_view word_type(int64_t bytes) { return bytes == 16 ? "uint4" : type_name(ir::unsigned_type(8 * bytes)); }

std::string offset_text(const kernel::TiledProduct::Operand& x, std::string_view free, std::string_view depth) {
  return fmt::format("{} + {} + {} + {}", as_size(x.offset), offset_text(x.batch, "batch"), offset_text(x.free, free),
                     offset_text(x.depth, depth));
}

double reach(const kernel::TiledProduct::Operand& x) {
  return static_cast<double>(x.offset) + reach(x.batch) + reach(x.free) + reach(x.depth);
}

double reach(const ir::Axes& axes) {
  auto total = static_cast<double>(axes.elements());
  for (size_t i = 0; i < axes.sizes.size(); ++i)
    total += static_cast<double>(axes.sizes[i] * std::abs(axes.strides[i]));
  return total;
}

Body emit_copy(int64_t bytes, int64_t word_bytes, int64_t threads) {
  Writer out;
  const std::string_view index = write_types(out, word_type(word_bytes), static_cast<double>(bytes));
  out.open_thread_loop(index, threads);
  out.write("((GLOBAL T*)b0)[point] = ((GLOBAL T*)b1)[point];\n}");
  return {out.finish("copy", body_head(global_buffers(2), index)), bytes / word_bytes, threads};
}

Body emit_routine(const kernel::TiledTranspose& transpose) {
  const ir::Axes& from = transpose.axes;
  const ir::Axes to{from.sizes, row_major_strides(from.sizes)};
  const int64_t last = length(from.sizes) - 1;
  const int64_t unit = index_of(from.strides, 1);
  const Dims others = other_axes(last, {unit});
  constexpr int64_t kSide = 32;
  const int64_t row_tiles = ceil_div(from.sizes[unit], kSide);
  const int64_t column_tiles = ceil_div(from.sizes[last], kSide);
  Writer out;
  const std::string_view index =
      write_types(out, word_type(transpose.element_bytes), static_cast<double>(transpose.offset) + reach(from));
  out.constants({{"kSide", kSide}, {"kStep", kBlockThreads / kSide}});
  out.sizes({{"kRows", from.sizes[unit]},
             {"kColumns", from.sizes[last]},
             {"kRowTiles", row_tiles},
             {"kColumnTiles", column_tiles},
             {"kRowStride", to.strides[unit]}});
  // Neighbouring threads differ only in `near`, whose stride is 1 in both arrays.
  out.line(R"(SHARED T* const square = (SHARED T*)smem;
              const i32 near = tid % kSide;
              for (I tile = begin; tile < end; ++tile) {{
                const U batch = (U)tile / kColumnTiles / kRowTiles;
                const I top = (U)tile / kColumnTiles % kRowTiles * kSide, left = (U)tile % kColumnTiles * kSide;
                GLOBAL const T* const from = (GLOBAL T*)b0 + ({0} + {1} + top);
                GLOBAL T* const to = (GLOBAL T*)b1 + ({2} + left);
                #pragma unroll
                for (i32 i = 0; i < kSide; i += kStep) {{
                  const i32 far = i + tid / kSide;
                  if (top + near < kRows && left + far < kColumns) square[far * (kSide + 1) + near] = from[(left + far) * {3} + near];
                }}
                BARRIER;
                #pragma unroll
                for (i32 i = 0; i < kSide; i += kStep) {{
                  const i32 far = i + tid / kSide;
                  if (top + far < kRows && left + near < kColumns) to[(top + far) * kRowStride + near] = square[near * (kSide + 1) + far];
                }}
                BARRIER;
              }})",
           as_size(transpose.offset), offset_text({pick(from.sizes, others), pick(from.strides, others)}, "batch"),
           offset_text({pick(to.sizes, others), pick(to.strides, others)}, "batch"), as_size(from.strides[last]));
  return {.function = out.finish("transpose", body_head(global_buffers(2), index)),
          .extent = product(pick(from.sizes, others)) * row_tiles * column_tiles,
          .shared_bytes = kSide * (kSide + 1) * transpose.element_bytes};
}

Body emit_routine(const kernel::RunningFold& scan) {
  Writer out;
  const std::string_view index =
      write_types(out, memory_type_name(scan.dtype), static_cast<double>(scan.outer * scan.length * scan.inner));
  out.sizes({{"kLength", scan.length},
             {"kInner", scan.inner},
             {"kFirst", scan.reverse ? scan.length - 1 : 0},
             {"kStep", scan.reverse ? -1 : 1}});
  out.write("GLOBAL const T* const from = (GLOBAL T*)b0;\nGLOBAL T* const to = (GLOBAL T*)b1;");
  const std::string combined = expression(out, scan.combiner, scan.dtype, scan.dtype, "before", "after");
  const bool by_block = scan.inner == 1 && scan.length > 64;
  by_block ? write_block_scan(out, combined, literal(scan.dtype, ir::identity_bits(scan.combiner, scan.dtype)))
           : write_serial_scan(out, combined);
  return {out.finish("scan", body_head(global_buffers(2), index)), scan.outer * scan.inner,
          by_block ? 1 : kBlockThreads, by_block ? kBlockThreads * ir::byte_size(scan.dtype) : 0,
          by_block ? 2 * ceil_div(scan.length, 4 * kBlockThreads) : scan.length};
}

Body emit_routine(const kernel::SortPass& pass) {
  Writer out;
  const std::string_view index =
      write_types(out, type_name(pass.dtype), 2 * static_cast<double>(pass.rows * pass.length));
  out.sizes({{"kRows", pass.rows}, {"kLength", pass.length}, {"kKept", pass.kept}});
  const size_t outputs = pass.is_last() ? 1 : 2;
  if (pass.run > 1) {
    const int64_t elements = write_merge(out, pass);
    return {out.finish("merge", body_head(global_buffers(2 + outputs), index)), elements, kBlockThreads, 0, 8};
  }
  const int64_t tile = std::clamp(power_of_two_from(pass.length), kBlockThreads, kernel::SortPass::kSortedRun);
  const int64_t tiles = write_tile_sort(out, pass, tile);
  return {out.finish("sort", body_head(global_buffers(1 + outputs), index)), tiles, 1,
          2 * tile * (ir::byte_size(pass.dtype) + 4), 4};
}

/// A block takes a few columns. It finishes one row at a time, and subtracts that from all the rows still to come.
Body emit_routine(const kernel::Substitution& solve) {
  int64_t width = std::min<int64_t>(power_of_two_from(solve.columns), 32);
  while (width > 4 && solve.size > kBlockThreads / width && solve.batch * solve.columns < width * kernel::kManyBlocks)
    width /= 2;
  const int64_t strips = ceil_div(solve.columns, width);
  const bool complex = ir::is_complex(solve.dtype);
  Writer out;
  const std::string_view index =
      write_types(out, type_name(ir::real_type(solve.dtype)),
                  2 * static_cast<double>(solve.batch * solve.size * std::max(solve.size, solve.columns)));
  out.sizes({{"kSize", solve.size},
             {"kColumns", solve.columns},
             {"kWidth", width},
             {"kStrips", strips},
             {"kHeight", kBlockThreads / width},
             {"kParts", complex ? 2 : 1},
             {"kFirst", solve.lower ? 0 : solve.size - 1},
             {"kStep", solve.lower ? 1 : -1}});
  out.write(R"(for (I strip = begin; strip < end; ++strip) {
                 const I batch = strip / kStrips, column = strip % kStrips * kWidth + tid % kWidth;
                 const I rows = column < kColumns ? kSize : 0, start = (batch * kSize * kColumns + column) * kParts;
                 GLOBAL const T* const a = (GLOBAL T*)b0 + batch * kSize * kSize * kParts;
                 GLOBAL T* const x = (GLOBAL T*)b2 + start;
                 for (I i = tid / kWidth; i < rows; i += kHeight) {
                   for (i32 part = 0; part < kParts; ++part) x[i * kColumns * kParts + part] = ((GLOBAL T*)b1)[start + i * kColumns * kParts + part];
                 }
                 BARRIER;
                 for (I done = 0; done < kSize; ++done) {
                   const I k = kFirst + kStep * done;
                   GLOBAL T* const own = x + k * kColumns * kParts;
                   T re = rows > 0 ? own[0] : 0, im = rows > 0 ? own[kParts - 1] : 0;)");
  if (!solve.unit_diagonal && !complex) out.write("re /= a[k * (kSize + 1)];");
  if (!solve.unit_diagonal && complex) {
    out.write(R"(const T c = a[2 * k * (kSize + 1)], d = a[2 * k * (kSize + 1) + 1], scale = fmax(fabs(c), fabs(d));
                 const T c1 = c / scale, d1 = d / scale, norm = c * c1 + d * d1, real_part = (re * c1 + im * d1) / norm;
                 im = (im * c1 - re * d1) / norm;
                 re = real_part;)");
  }
  out.write(R"(for (I later = done + 1 + tid / kWidth; later < rows; later += kHeight) {
                 const I i = kFirst + kStep * later;
                 GLOBAL const T* const factor = a + (i * kSize + k) * kParts;
                 GLOBAL T* const target = x + i * kColumns * kParts;)");
  out.write(complex ? "target[0] -= factor[0] * re - factor[1] * im;\ntarget[1] -= factor[0] * im + factor[1] * re;"
                    : "target[0] = fma(-factor[0], re, target[0]);");
  out.write(R"(}
               BARRIER;
               if (rows > 0 && tid < kWidth) {
                 own[kParts - 1] = im;
                 own[0] = re;
               }
             }
           })");
  return {.function = out.finish("solve", body_head(global_buffers(3), index)),
          .extent = solve.batch * strips,
          .depth = solve.size};
}

}  // namespace hotforge::gpu
