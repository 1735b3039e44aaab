#include "kernel/work.h"

#include <cmath>
#include <map>

#include "kernel/call_ranges.h"
#include "support/text.h"

namespace hotforge::kernel {
namespace {

/// Four strips of the product's register tile, and the widest tile.
constexpr int64_t kLeastRows = 24;
constexpr int64_t kColumnUnitBytes = 256;
/// This many rows repay the widening or packing of a part of the right operand, and are three of AMX's squares.
constexpr int64_t kLeastPreparingRows = 96;
constexpr int64_t kLongRowBytes = 2048;
/// Nothing is known of other people's code.
constexpr double kForeignCost = 1000;

double times(const Dims& sizes) {
  double total = 1;
  for (const int64_t size : sizes) total *= static_cast<double>(size);
  return total;
}

WorkRange matrix_range(int64_t batch, int64_t rows, int64_t columns) {
  return {
      .extent = batch, .cost = times({batch, rows, columns}) * (8 + static_cast<double>(rows) / 8), .spreads = true};
}

bool is_plain_matrix(const TiledProduct::Operand& x) {
  if (x.batch.sizes.size() > 1 || x.free.sizes.size() != 1 || x.depth.sizes.size() != 1) return false;
  const auto leads = [](const ir::Axes& outer, const ir::Axes& inner) {
    return inner.strides[0] == 1 && outer.strides[0] >= inner.sizes[0] && outer.strides[0] <= INT32_MAX;
  };
  return (x.batch.sizes.empty() || x.batch.strides[0] >= 0) && (leads(x.free, x.depth) || leads(x.depth, x.free));
}

auto& call_ranges() {
  static auto* rules = new std::map<std::string, std::function<WorkRange(const ForeignCall&)>>;
  return *rules;
}

}  // namespace

int64_t TiledProduct::multiplications() const {
  return product({lhs.batch.elements(), lhs.free.elements(), rhs.free.elements(), lhs.depth.elements()});
}

bool TiledProduct::suits_blas() const {
  constexpr int64_t kLarge = int64_t{1} << 29;
  // cuBLASLt has integer kernels only for signed operands that both run along the depth.
  const auto has_kernel = [](const Operand& x) {
    return ir::is_float(x.dtype) || (x.dtype == ir::DType::I8 && x.depth.strides == Dims{1});
  };
  return multiplications() >= kLarge && has_kernel(lhs) && has_kernel(rhs) && lhs.batch.elements() <= UINT16_MAX &&
         is_plain_matrix(lhs) && is_plain_matrix(rhs);
}

bool TiledProduct::packs_rhs() const {
  // A tile that walks down long rows takes one cache line from each page. One row's tile is wide enough.
  const int64_t row_bytes = rhs.depth.sizes.empty() ? 0 : std::abs(rhs.depth.strides[0]) * ir::byte_size(rhs.dtype);
  const bool is_spread =
      row_bytes >= kLongRowBytes && row_bytes * rhs.depth.elements() > kCachedBytes && lhs.free.elements() > 1;
  return panel == 0 && (is_narrow() || is_spread || !rhs.free.is_contiguous() || rhs.depth.sizes.size() > 1);
}

int64_t TiledProduct::column_unit() const {
  return panel > 0 && !is_narrow() ? panel : kColumnUnitBytes / ir::byte_size(dtype);
}

WorkRange TiledProduct::cut_for(int threads) {
  const int64_t batch = lhs.batch.elements();
  const int64_t rows = lhs.free.elements();
  const int64_t row_bytes = rhs.free.elements() * ir::byte_size(dtype);
  const bool prepares_rhs = is_narrow() || packs_rhs();
  // Threads that shared a few rows would each fetch all of a large operand.
  const bool is_large = lhs.depth.elements() * row_bytes > kCachedBytes;
  if (batch * rows < (prepares_rhs || is_large ? kLeastPreparingRows : kLeastRows) * threads &&
      row_bytes > kColumnUnitBytes) {
    const int64_t units = batch * ceil_div(rhs.free.elements(), column_unit());
    bands =
        units >= threads ? 1 : std::max<int64_t>(1, std::min(ceil_div(4 * int64_t{threads}, units), rows / kLeastRows));
    WorkRange cut = range();
    // Each piece prepares the rows anew, and packs best from long runs of columns.
    if (prepares_rhs && bands == 1) cut.grain = ceil_div(units, 4 * int64_t{threads});
    return cut;
  }
  bands = 0;
  WorkRange cut = range();
  const int64_t most = is_large ? kRowBlock : prepares_rhs ? kLeastPreparingRows : kLeastRows;
  const int64_t wanted = std::clamp(cut.extent / threads / kLeastRows, int64_t{1}, most / kLeastRows) * kLeastRows;
  cut.grain = rows < 2 * wanted && batch >= threads ? rows : wanted;
  // Single strips run less well, but not as badly as idle threads.
  if (2 * ceil_div(cut.extent, cut.grain) < threads) cut.grain = kLeastRows / 4;
  return cut;
}

std::string TiledProduct::name() const {
  return fmt::format("product {}x{}x{}x{}", lhs.batch.elements(), lhs.free.elements(), rhs.free.elements(),
                     lhs.depth.elements());
}

WorkRange TiledProduct::range() const {
  const int64_t batch = lhs.batch.elements();
  const int64_t rows = lhs.free.elements();
  const int64_t vectors = ceil_div(rhs.free.elements() * ir::byte_size(dtype), 64);
  return {.extent = batch * (bands == 0 ? rows : bands * ceil_div(rhs.free.elements(), column_unit())),
          .cost = static_cast<double>(batch) * (times({rows + 2, lhs.depth.elements() + 4, vectors}) * 1.5 + 100)};
}

std::string Packing::name() const {
  return fmt::format("pack {}x{}x{}", source.batch.elements(), source.depth.elements(), source.free.elements());
}

WorkRange Packing::range() const {
  const int64_t panels = source.batch.elements() * ceil_div(source.free.elements(), panel);
  // Rows are read a few cache lines at a time.
  const int64_t grain = (panels >= 64 || panel == 1) && source.free.is_contiguous()
                            ? ceil_div(512, panel * ir::byte_size(source.dtype))
                            : 1;
  return {.extent = panels,
          .grain = grain,
          .cost = times({panels, source.depth.elements(), panel, ir::byte_size(source.dtype)}) / 8};
}

std::string Attention::name() const {
  return fmt::format("attention {}x{}x{}x{}", queries.batch.elements(), queries.free.elements(), keys.free.elements(),
                     keys.depth.elements());
}

WorkRange Attention::range() const {
  return {.cost =
              times({queries.batch.elements(), queries.free.elements(), keys.free.elements(), keys.depth.elements()}) /
              8};
}

std::string TiledTranspose::name() const {
  const int64_t unit = index_of(axes.strides, 1);
  return fmt::format("transpose {}x{}x{}", product(sublist(axes.sizes, 0, std::max<int64_t>(unit, 0))),
                     unit < 0 ? 1 : axes.sizes[unit], product(sublist(axes.sizes, unit + 1, length(axes.sizes))));
}

WorkRange TiledTranspose::range() const {
  const int64_t unit = index_of(axes.strides, 1);
  return {.extent = product(sublist(axes.sizes, 0, unit + 1)),
          .grain = std::min(unit < 0 ? 1 : axes.sizes[unit], 64 / element_bytes),
          .cost = times({axes.elements(), element_bytes}) / 4};
}

std::string Margins::name() const { return fmt::format("margins of {}", sizes); }

WorkRange Margins::range() const {
  Dims padded = sizes;
  for (size_t axis = 0; axis < sizes.size(); ++axis) padded[axis] += low[axis] + high[axis];
  return {.extent = count, .cost = times({count, element_bytes}) * (times(padded) - times(sizes)) / 8};
}

std::string RunningFold::name() const { return fmt::format("scan {} of {}", ir::info(combiner).name, length); }

WorkRange RunningFold::range() const {
  return {.extent = outer * ceil_div(inner, kColumnBlock), .cost = times({outer, length, inner, inner < 8 ? 6 : 1})};
}

std::string Sort::name() const { return fmt::format("sort {} of {}", kept, length); }

WorkRange Sort::range() const {
  return {.extent = rows, .cost = times({rows, length, selects() ? 1 : 40}), .spreads = length >= 2 * kLeastShare};
}

std::string SortPass::name() const { return fmt::format("sort runs of {}", std::min(next_run(), length)); }
WorkRange SortPass::range() const { return {.cost = times({rows, length, 4})}; }

std::string Substitution::name() const { return fmt::format("triangular solve {}x{}", size, columns); }
WorkRange Substitution::range() const { return matrix_range(batch, size, columns); }

std::string Cholesky::name() const { return fmt::format("cholesky {}", size); }
WorkRange Cholesky::range() const { return matrix_range(batch, size, size); }

std::string Lu::name() const { return fmt::format("lu {}x{}", rows, columns); }
WorkRange Lu::range() const { return matrix_range(batch, rows, columns); }

std::string Fourier::name() const { return fmt::format("fft {}", lengths); }

WorkRange Fourier::range() const {
  return {.cost = times(spectrum.dims) * (4 + std::log2(product(lengths))),
          .spreads = spectrum.elements() >= 2 * kLeastShare};
}

std::string Exchange::name() const { return op == ir::Op::DeviceId ? "device id" : std::string(ir::info(op).name); }
WorkRange Exchange::range() const { return {.cost = op == ir::Op::DeviceId ? 0 : kForeignCost}; }

std::string ForeignCall::name() const {
  if (is_transfer()) return target->name.substr(target->name.find('.') + 1);
  return target->name == "hotforge.check_nan" ? "NaN check" : printable(target->name);
}

void set_call_range(std::string target, std::function<WorkRange(const ForeignCall&)> rule) {
  call_ranges()[std::move(target)] = std::move(rule);
}

WorkRange ForeignCall::range() const {
  const auto rule = call_ranges().find(target->name);
  return rule != call_ranges().end() ? rule->second(*this) : WorkRange{.cost = kForeignCost};
}

std::string name_of(const Work& work) {
  return std::visit([](const auto& each) { return each.name(); }, work);
}

WorkRange range_of(const Work& work) {
  return std::visit([](const auto& each) { return each.range(); }, work);
}

bool runs_on_gpu(const Work& work) {
  if (const auto* product = std::get_if<TiledProduct>(&work)) return product->panel == 0;
  return std::holds_alternative<Attention>(work) || std::holds_alternative<TiledTranspose>(work) ||
         std::holds_alternative<RunningFold>(work) || std::holds_alternative<SortPass>(work) ||
         std::holds_alternative<Substitution>(work);
}

}  // namespace hotforge::kernel
