#include "library/gather.h"

#include "ir/packing.h"
#include "library/strided.h"

namespace hotforge::library {
namespace {

using ir::kNarrowPanel;

/// Where the elements that lie side by side from `first` on end.
HOTFORGE_INLINE int64_t end_of_run(const int64_t* offsets, int64_t first, int64_t count) {
  int64_t end = first + 1;
  while (end < count && offsets[end] == offsets[end - 1] + 1) ++end;
  return end;
}

/// Most runs are too short to repay a call of memcpy.
template <int64_t kBytes>
HOTFORGE_INLINE void copy_bytes(const std::byte* from, std::byte* to, int64_t bytes) {
  if constexpr (kBytes > 1) {
    if (bytes < kBytes) return copy_bytes<kBytes / 2>(from, to, bytes);
  }
#pragma nounroll
  for (int64_t done = 0; done + kBytes < bytes; done += kBytes) {
    __builtin_memcpy_inline(to + done, from + done, kBytes);
    asm volatile("");
  }
  __builtin_memcpy_inline(to + bytes - kBytes, from + bytes - kBytes, kBytes);
}

/// to[i * stride + j] = from[outer[i] + inner[j]]
struct Table {
  const int64_t* outer;
  int64_t rows;
  const int64_t* inner;
  int64_t columns;
};

template <class T>
struct Gather {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const std::byte* data, const Table& table, std::byte* target, int64_t stride) {
    const auto [outer, rows, inner, columns] = table;
    const auto* from = reinterpret_cast<const T*>(data);
    auto* to = reinterpret_cast<T*>(target);
    constexpr int64_t kShortRun = 3;
    if (end_of_run(inner, 0, std::min(columns, 2 * kShortRun)) < std::min(columns, kShortRun) &&
        end_of_run(inner, columns / 2, std::min(columns, columns / 2 + kShortRun)) < columns / 2 + kShortRun) {
      for (int64_t i = 0, end = 0; i < rows; i = end) {
        end = end_of_run(outer, i, rows);
        transpose_block<std::min<int>(16, kBytes / sizeof(T))>(from + outer[i], inner, end - i, columns,
                                                               to + i * stride, stride);
      }
      return;
    }
    for (int64_t j = 0, end = 0; j < columns; j = end) {
      end = end_of_run(inner, j, columns);
      for (int64_t i = 0; i < rows; ++i) {
        copy_bytes<kBytes>(reinterpret_cast<const std::byte*>(from + outer[i] + inner[j]),
                           reinterpret_cast<std::byte*>(to + i * stride + j), (end - j) * sizeof(T));
      }
    }
  }
};

template <class T>
constexpr auto kGather = Multiversioned<Gather<T>, const std::byte*, const Table&, std::byte*, int64_t>::for_isa;

void gather(const Lines& lines, const Table& table, std::byte* to, int64_t stride, Isa isa) {
  const int64_t size = ir::byte_size(lines.dtype);
  const auto version = size == 1   ? kGather<uint8_t>
                       : size == 2 ? kGather<uint16_t>
                       : size == 4 ? kGather<uint32_t>
                                   : kGather<uint64_t>;
  version(isa)(lines.data, table, to, stride);
}

/// For whole panels of columns that lie side by side. It reads along the rows of all of them, since a walk down one
/// panel would take a few bytes from each page.
template <class T, bool kInWords>
struct CopyRows {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const Lines& lines, std::byte* to, int64_t panel, int64_t stride) {
    constexpr int64_t kPerWord = kInWords ? 4 / sizeof(T) : 1;
    constexpr int64_t kAhead = 8;
    const T* from = reinterpret_cast<const T*>(lines.data) + lines.line_offsets[0];
    const int64_t row_bytes = panel * kPerWord * static_cast<int64_t>(sizeof(T));
    for (int64_t k = 0; k < lines.depth; k += kPerWord, to += row_bytes) {
      for (int64_t later = k + kAhead; later < std::min(k + kAhead + kPerWord, lines.depth); ++later) {
        for (int64_t j = 0; j < lines.count; j += 64 / sizeof(T))
          __builtin_prefetch(from + lines.depth_offsets[later] + j);
      }
      std::byte* row = to;
      for (int64_t j = 0; j < lines.count; j += panel, row += stride) {
        if constexpr (kInWords) {
          using Words = Vector<uint32_t, kNarrowPanel>;
          Words words = 0;
          for (int64_t i = 0; i < kPerWord && k + i < lines.depth; ++i) {
            const auto part = load_vector<kNarrowPanel>(from + lines.depth_offsets[k + i] + j);
            words |= __builtin_convertvector(part, Words) << static_cast<uint32_t>(8 * sizeof(T) * i);
          }
          store_vector(row, words);
        } else {
          copy_bytes<kBytes>(reinterpret_cast<const std::byte*>(from + lines.depth_offsets[k] + j), row, row_bytes);
        }
      }
    }
  }
};

template <class T, bool kInWords>
constexpr auto kCopyRows = Multiversioned<CopyRows<T, kInWords>, const Lines&, std::byte*, int64_t, int64_t>::for_isa;

/// Gathers each column, and transposes the words.
void transpose_words(const Lines& lines, uint32_t* to, Isa isa) {
  constexpr int64_t kWords = 128;
  const int64_t per_word = 4 / ir::byte_size(lines.dtype);
  alignas(kAlignment) uint32_t columns[kNarrowPanel * kWords];
  int64_t starts[kNarrowPanel];
  for (int64_t j = 0; j < kNarrowPanel; ++j) starts[j] = j * kWords;
  std::fill(columns + lines.count * kWords, std::end(columns), 0);
  for (int64_t first = 0; first < lines.depth; first += kWords * per_word) {
    const int64_t depth = std::min(kWords * per_word, lines.depth - first);
    const int64_t words = ceil_div(depth, per_word);
    for (int64_t j = 0; j < lines.count; ++j) columns[starts[j] + words - 1] = 0;
    gather(lines, {lines.line_offsets, lines.count, lines.depth_offsets + first, depth},
           reinterpret_cast<std::byte*>(columns), kWords * per_word, isa);
    with_isa(isa, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
      transpose_block<kBytes / 4>(columns, starts, words, kNarrowPanel, to + first / per_word * kNarrowPanel,
                                  kNarrowPanel);
    });
  }
}

}  // namespace

void gather_lines(const Lines& lines, std::byte* to, int64_t stride, Isa isa) {
  gather(lines, {lines.line_offsets, lines.count, lines.depth_offsets, lines.depth}, to,
         stride / ir::byte_size(lines.dtype), isa);
}

int64_t panel_bytes(ir::DType dtype, int64_t depth, int64_t panel) {
  return panel * (ir::packs_in_words(dtype) ? 4 * ir::packed_words(dtype, depth) : depth * ir::byte_size(dtype));
}

void pack_panels(const Lines& lines, std::byte* to, int64_t panel, Isa isa) {
  const int64_t size = ir::byte_size(lines.dtype);
  const int64_t stride = panel_bytes(lines.dtype, lines.depth, panel);
  if (panel == 1) return gather_lines(lines, to, stride, isa);
  for (int64_t first = 0; first < lines.count;) {
    Lines some = lines;
    some.line_offsets += first;
    some.count = (end_of_run(lines.line_offsets, first, lines.count) - first) / panel * panel;
    std::byte* target = to + first / panel * stride;
    if (some.count > 0) {
      const auto copy = size == 1   ? kCopyRows<uint8_t, true>
                        : size == 2 ? kCopyRows<uint16_t, true>
                        : size == 4 ? kCopyRows<uint32_t, false>
                                    : kCopyRows<uint64_t, false>;
      copy(isa)(some, target, panel, stride);
    } else {
      some.count = std::min(panel, lines.count - first);
      if (size < 4) transpose_words(some, reinterpret_cast<uint32_t*>(target), isa);
      if (size >= 4) gather(some, {some.depth_offsets, some.depth, some.line_offsets, some.count}, target, panel, isa);
    }
    first += some.count;
  }
  const int64_t used = size < 4 ? round_up(lines.depth * size, 4) * panel : stride;
  for (int64_t first = 0; first < lines.count && used < stride; first += panel, to += stride)
    std::fill(to + used, to + stride, std::byte{0});
}

}  // namespace hotforge::library
