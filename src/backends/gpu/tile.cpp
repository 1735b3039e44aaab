#include "backends/gpu/tile.h"

#include "backends/gpu/arithmetic.h"
#include "backends/gpu/ptx.h"
#include "kernel/work.h"

namespace hotforge::gpu {
namespace {

constexpr int64_t kSquare = 16;
/// The depth of one matrix instruction, and of one vector load.
constexpr int64_t kMatrixBytes = 32;
constexpr int64_t kVectorBytes = 16;

/// Bytes can be transposed only in pairs, so the two halves of a square are then its even and its odd lines.
bool is_interleaved(const Slab& slab) { return !slab.along_depth && slab.element_bytes() == 1; }

}  // namespace

Tile::Tile(Slab lhs, Slab rhs, int64_t down, bool on_matrix_units)
    : on_matrix_units_(on_matrix_units), lhs_{std::move(lhs), down}, rhs_{std::move(rhs)} {
  const int64_t threads = on_matrix_units ? kernel::kWarp : 1;
  rhs_.workers = kernel::kBlockThreads / threads / down;
  lhs_.worker = fmt::format("(u32)tid / {}", threads * rhs_.workers);
  rhs_.worker = fmt::format("(u32)tid / {} % {}", threads, rhs_.workers);
}

int64_t Tile::rows() const { return lhs_.each() / (on_matrix_units_ ? 8 : 1); }
int64_t Tile::columns() const { return rhs_.each() / (on_matrix_units_ ? 4 : 1); }

/// Neighbouring threads read neighbouring lines, or neighbouring vectors of one line.
std::string Tile::fma_position(const Side& side, std::string_view index) const {
  const int64_t run = side.slab.along_depth ? 1 : std::min(side.each(), kVectorBytes / side.slab.element_bytes());
  return fmt::format("({0} / {1} * {2} + {3} * {1} + {0} % {1})", index, run, side.workers * run, side.worker);
}

std::string Tile::matrix_position(const Side& side, const std::string& square, const std::string& half,
                                  const std::string& eighth) const {
  const bool interleaved = is_interleaved(side.slab);
  return fmt::format("({} * {} + {} * {} + {} * {} + ({}) * {})", side.worker, side.each(), square, kSquare, half,
                     interleaved ? 1 : 8, eighth, interleaved ? 2 : 1);
}

std::string Tile::row(std::string_view i) const {
  if (!on_matrix_units_) return fma_position(lhs_, i);
  return matrix_position(lhs_, fmt::format("{} / 2", i), fmt::format("{} % 2", i), "(u32)tid % 32 / 4");
}

std::string Tile::column(std::string_view j) const {
  if (!on_matrix_units_) return fma_position(rhs_, j);
  return matrix_position(rhs_, fmt::format("{} / 4", j), fmt::format("{} / 2 % 2", j),
                         fmt::format("(u32)tid % 4 * 2 + {} % 2", j));
}

void Tile::write_zeros(Writer& out, std::string_view sums) const {
  out.line("T {}[{}][{}] = {{{{0}}}};", sums, rows(), columns());
}

/// Fills `name[i][d]` for one vector's worth of depth from `k` on.
void Tile::write_factors(Writer& out, const Side& side, char name, std::string_view slab) const {
  const int64_t deep = kVectorBytes / side.slab.element_bytes();
  const bool along_depth = side.slab.along_depth;
  const int64_t count = along_depth ? deep : std::min(side.each(), deep);
  out.line(R"(T {0}[{1}][{2}];
              #pragma unroll
              for (i32 i = 0; i < {1}; i += {3}) {{
                #pragma unroll
                for (i32 d = 0; d < {2}; d += {4}) {{
                  const {5} v = *(SHARED const {5}*){6};)",
           name, side.each(), deep, along_depth ? 1 : count, along_depth ? count : 1,
           count == 1 ? "T" : vector_type(side.slab.operand.dtype, count),
           side.slab.address(slab, fma_position(side, "i"), "k + d"));
  for (int64_t part = 0; part < count; ++part) {
    out.line("{}[i + {}][d + {}] = v{};", name, along_depth ? 0 : part, along_depth ? part : 0,
             count == 1 ? "" : fmt::format(".{}", kComponents[part]));
  }
  out.write("}\n}");
}

/// Fills `name[h + 2 * c]` with half h of the lines of `square`, and half c of the depth from `k` on.
void Tile::write_fragments(Writer& out, const Side& side, std::string_view name, std::string_view slab) const {
  const Slab& from = side.slab;
  const auto at = [&](std::string_view free, const std::string& deep) {
    return from.address(slab, fmt::format("{} * {} + square * {} + {}", side.worker, side.each(), kSquare, free),
                        "k + " + deep);
  };
  out.write("const u32 lane = (u32)tid % 32;");
  if (from.along_depth) {
    out.line("{}({}, {});", out.use(ptx::load_matrices(false)), name,
             at("lane % 16", fmt::format("lane / 16 * {}", kVectorBytes / from.element_bytes())));
  } else if (from.element_bytes() == 2) {
    out.line("{}({}, {});", out.use(ptx::load_matrices(true)), name,
             at("lane / 8 % 2 * 8", "lane / 16 * 8 + lane % 8"));
  } else if (is_interleaved(from)) {
    // A lane gets two lines at two depths from each matrix, and the lines are chosen so that two matrices give it four.
    out.line("u32 pairs[4];\n{}(pairs, {});", out.use(ptx::load_matrices(true)),
             at("0", "lane / 16 * 16 + lane % 8 / 2 * 4 + lane / 8 % 2 * 2 + lane % 2"));
    out.line(R"(#pragma unroll
                for (i32 f = 0; f < 4; ++f) {}[f] = __byte_perm(pairs[f & 2], pairs[f | 1], f % 2 == 0 ? 0x6420 : 0x7531);)",
             name);
  } else {
    out.line("#pragma unroll\nfor (i32 f = 0; f < 4; ++f) {}[f] = *(const u32*){};", name,
             at("f % 2 * 8 + lane / 4", "f / 2 * 4 + lane % 4"));
  }
  if (from.operand.dtype == ir::DType::F32)
    out.line("#pragma unroll\nfor (i32 f = 0; f < 4; ++f) {0}[f] = {1}({0}[f]);", name, out.use(ptx::round_to_tf32()));
}

/// The left fragments are in `a`.
void Tile::write_matrix_products(Writer& out, std::string_view sums, std::string_view rhs) const {
  out.line("#pragma unroll\nfor (i32 square = 0; square < {}; ++square) {{\nu32 b[4];", rhs_.each() / kSquare);
  write_fragments(out, rhs_, "b", rhs);
  out.line(R"(#pragma unroll
                for (i32 i = 0; i < {0}; ++i) {{
                  {1}({2}[2 * i] + 4 * square, {2}[2 * i + 1] + 4 * square, a[i], b);
                  {1}({2}[2 * i] + 4 * square + 2, {2}[2 * i + 1] + 4 * square + 2, a[i], b + 1);
                }}
              }})",
           lhs_.each() / kSquare, out.use(ptx::multiply_add(lhs().operand.dtype, rhs_.slab.operand.dtype)), sums);
}

void Tile::write_multiply(Writer& out, std::string_view sums, std::string_view lhs, std::string_view rhs) const {
  const int64_t step = (on_matrix_units_ ? kMatrixBytes : kVectorBytes) / lhs_.slab.element_bytes();
  out.line("#pragma unroll {}\nfor (i32 k = 0; k < {}; k += {}) {{", on_matrix_units_ ? 4 : 2, lhs_.slab.depth, step);
  if (on_matrix_units_) {
    out.line("u32 a[{0}][4];\n#pragma unroll\nfor (i32 square = 0; square < {0}; ++square) {{", lhs_.each() / kSquare);
    write_fragments(out, lhs_, "a[square]", lhs);
    out.write("}");
    write_matrix_products(out, sums, rhs);
  } else {
    write_factors(out, lhs_, 'x', lhs);
    write_factors(out, rhs_, 'y', rhs);
    out.line(R"(#pragma unroll
                for (i32 d = 0; d < {1}; ++d) {{
                  #pragma unroll
                  for (i32 i = 0; i < {2}; ++i) {{
                    #pragma unroll
                    for (i32 j = 0; j < {3}; ++j) {0}[i][j] = fma(x[i][d], y[j][d], {0}[i][j]);
                  }}
                }})",
             sums, step, rows(), columns());
  }
  out.write("}");
}

/// Two neighbouring sums are just what a lane holds of a left fragment.
void Tile::write_multiply_sums(Writer& out, std::string_view sums, std::string_view earlier,
                               std::string_view rhs) const {
  out.line(R"(#pragma unroll
              for (i32 k = 0; k < {0}; k += 16) {{
                u32 a[{1}][4];
                #pragma unroll
                for (i32 f = 0; f < 4 * {1}; ++f) {{
                  const T* const pair = {2}[f / 4 * 2 + f % 2] + k / 4 + (f & 2);
                  a[f / 4][f % 4] = {3}(pair[0], pair[1]);
                }})",
           lhs().depth, lhs_.each() / kSquare, earlier, out.use(ptx::pack(lhs().operand.dtype)));
  write_matrix_products(out, sums, rhs);
  out.write("}");
}

}  // namespace hotforge::gpu
