#include "backends/gpu/slab.h"

#include <numeric>

#include "backends/gpu/ptx.h"
#include "backends/gpu/routines.h"

namespace hotforge::gpu {
namespace {

using kernel::kBlockThreads;
using Operand = kernel::TiledProduct::Operand;

constexpr int64_t kWidestCopy = 16;

/// The longest run of neighbours in memory that every run along `inner` can be cut into, each of them aligned.
int64_t chunk_of(const Operand& x, const ir::Axes& inner, int64_t alignment) {
  if (inner.sizes.empty() || inner.strides.back() != 1) return 1;
  int64_t chunk = std::gcd(kWidestCopy, alignment) / ir::byte_size(x.dtype);
  chunk = std::gcd(chunk, std::gcd(x.offset, inner.sizes.back()));
  for (const ir::Axes* axes : {&x.batch, &x.free, &x.depth}) {
    for (size_t i = 0; i + (axes == &inner ? 1 : 0) < axes->strides.size(); ++i)
      chunk = std::gcd(chunk, axes->strides[i]);
  }
  return chunk;
}

}  // namespace

bool Slab::runs_along_depth(const Operand& x) {
  const auto last_stride = [](const ir::Axes& axes) {
    return axes.sizes.empty() ? INT64_MAX : std::abs(axes.strides.back());
  };
  const auto run = [](const ir::Axes& axes) { return axes.sizes.empty() ? 0 : axes.sizes.back(); };
  return std::pair(last_stride(x.depth), -run(x.depth)) <= std::pair(last_stride(x.free), -run(x.free));
}

Slab::Slab(Operand x, int64_t alignment, int64_t tile_width, int64_t tile_depth, bool by_depth)
    : operand(std::move(x)), width(tile_width), depth(tile_depth), along_depth(by_depth) {
  const int64_t line = along_depth ? depth : width;
  // Lines that are read together then start in different banks: eight of 16 bytes, or four of eight words.
  const int64_t bytes = round_up(line * element_bytes(), kWidestCopy);
  pitch = !along_depth && element_bytes() == 4 ? bytes + 32 : bytes | kWidestCopy;
  chunk = std::gcd(line, chunk_of(operand, along_depth ? operand.depth : operand.free, alignment));
}

std::string Slab::address(std::string_view slab, std::string_view free, std::string_view deep) const {
  return fmt::format("({} + ({}) * {} + ({}) * {})", slab, along_depth ? free : deep, pitch, along_depth ? deep : free,
                     element_bytes());
}

void Slab::write_copy(Writer& out, const Target& target, std::string_view to, std::string_view from,
                      std::string_view first_free, std::string_view first_depth) const {
  const int64_t chunks = width * depth / chunk;
  const int64_t bytes = chunk * element_bytes();
  const int64_t rounds = ceil_div(chunks, kBlockThreads);
  // Each unrolled round holds its offset in a register.
  constexpr int64_t kMostUnrolled = 8;
  std::vector<std::string> tests = {"true"};
  if (operand.free.elements() % width != 0)
    tests.push_back(fmt::format("across < {}", as_size(operand.free.elements())));
  if (operand.depth.elements() % depth != 0)
    tests.push_back(fmt::format("deep < {}", as_size(operand.depth.elements())));
  out.line(R"(#pragma unroll {0}
              for (i32 i = 0; i < {1}; ++i) {{
                const u32 number = tid + i * {2}, {3} = number % {5} * {6}, {4} = number / {5};)",
           rounds <= kMostUnrolled ? rounds : kMostUnrolled / 2, rounds, kBlockThreads, along_depth ? "k" : "place",
           along_depth ? "place" : "k", (along_depth ? depth : width) / chunk, chunk);
  if (chunks % kBlockThreads != 0) out.line("if (number >= {}) continue;", chunks);
  out.line(R"(const U across = {} + place, deep = {} + k;
              const bool inside = {};
              GLOBAL const u8* const source = {} + (i64)(inside ? {} : 0) * {};)",
           first_free, first_depth, fmt::join(tests, " && "), from, offset_text(operand, "across", "deep"),
           element_bytes());
  const std::string destination = address(to, "place", "k");
  if (target.limits.has_matrix_units() && bytes >= 4) {
    out.line("{}({}, source, inside);", out.use(ptx::start_copy(bytes)), destination);
  } else {
    out.line(R"({0} word = {2};
                if (inside) word = *(GLOBAL const {0}*)source;
                *(SHARED {0}*){1} = word;)",
             word_type(bytes), destination, bytes == kWidestCopy ? "{0, 0, 0, 0}" : "0");
  }
  out.write("}");
}

void write_close_copies(Writer& out, const Target& target) {
  if (target.limits.has_matrix_units()) out.line("{}();", out.use(ptx::close_copies()));
}

void write_await_copies(Writer& out, const Target& target, int64_t pending) {
  if (target.limits.has_matrix_units()) out.line("{}();", out.use(ptx::await_copies(pending)));
  out.write("BARRIER;");
}

}  // namespace hotforge::gpu
