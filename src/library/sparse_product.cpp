#include "library/sparse_product.h"

#include <array>

#include "library/runs.h"
#include "support/thread_pool.h"

namespace hotforge::library {
namespace {

using ir::DType;

/// Its buffers are the entries, where each row starts, the entries' columns, a dense operand and the result. An entry
/// outside the matrix is padding.
template <class T, class Index>
class SparseProduct : public kernel::Routine {
 public:
  explicit SparseProduct(const kernel::ForeignCall& call)
      : entries_(call.operands[0].elements()),
        rows_(call.results[0].dims[0]),
        depth_(call.operands[3].dims[0]),
        width_(call.results[0].elements() / rows_) {}

  void run(void* const* buffers, int64_t, int64_t, const kernel::CallContext& context) const override {
    const double work = static_cast<double>(entries_ + rows_) * static_cast<double>(ceil_div(width_, 8));
    const auto shares = static_cast<int64_t>(std::clamp(work / kernel::kLeastShare, 1.0, 8.0 * context.threads));
    parallel_for(context.threads, shares, [&](int64_t share) {
      with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
        multiply_rows<kBytes>(buffers, rows_ * share / shares, rows_ * (share + 1) / shares);
      });
    });
  }

 private:
  template <int kBytes>
  HOTFORGE_INLINE void multiply_rows(void* const* buffers, int64_t first, int64_t last) const {
    const auto* entries = static_cast<const T*>(buffers[0]);
    const auto* starts = static_cast<const Index*>(buffers[1]);
    const auto* columns = static_cast<const Index*>(buffers[2]);
    const auto* dense = static_cast<const T*>(buffers[3]);
    const auto depth = static_cast<uint64_t>(depth_);
    const auto sum_row = [&]<class R>(int64_t row, int64_t j, int64_t width) HOTFORGE_ALWAYS_INLINE {
      const auto add = [&](typename R::V& sum, int64_t k) HOTFORGE_ALWAYS_INLINE {
        if (static_cast<uint64_t>(columns[k]) < depth) [[likely]]
          sum = __builtin_elementwise_fma(typename R::V(entries[k]), R::load(dense + columns[k] * width + j), sum);
      };
      const int64_t end = std::min<int64_t>(starts[row + 1], entries_);
      int64_t k = std::clamp<int64_t>(starts[row], 0, entries_);
      // Two chains of FMAs run side by side.
      typename R::V even = 0;
      typename R::V odd = 0;
      for (; k + 1 < end; k += 2) add(even, k), add(odd, k + 1);
      if (k < end) add(even, k);
      R::store(static_cast<T*>(buffers[4]) + row * width + j, even + odd);
    };
    for (int64_t row = first; width_ == 1 && row < last; ++row)
      sum_row.template operator()<Run<T, sizeof(T)>>(row, 0, 1);
    for (int64_t row = first; width_ > 1 && row < last; ++row) {
      for_each_run<T, 4 * kBytes>(0, width_, [&]<class R>(int64_t j) HOTFORGE_ALWAYS_INLINE {
        sum_row.template operator()<R>(row, j, width_);
      });
    }
  }

  int64_t entries_;
  int64_t rows_;
  int64_t depth_;
  int64_t width_;
  Isa isa_ = best_isa();
};

template <class T>
RoutinePointer make_for_indices(const kernel::ForeignCall& call) {
  if (call.operands[1].dtype == DType::I32) return std::make_unique<SparseProduct<T, int32_t>>(call);
  return std::make_unique<SparseProduct<T, int64_t>>(call);
}

}  // namespace

RoutinePointer make_sparse_product(const kernel::ForeignCall& call) {
  if (call.target->name != "cpu_csr_sparse_dense_ffi" || call.operands.size() != 4 || call.results.size() != 1 ||
      !call.target->aliases.empty())
    return nullptr;
  const ir::Type& result = call.results[0];
  const ir::Type& dense = call.operands[3];
  const DType index = call.operands[1].dtype;
  if (!contains(std::array{DType::F32, DType::F64}, result.dtype) || (index != DType::I32 && index != DType::I64) ||
      result.rank() == 0 || dense.rank() == 0 || result.elements() == 0)
    return nullptr;
  const Dims entries = {call.operands[0].elements()};
  const std::vector<ir::Type> wanted = {{result.dtype, entries},
                                        {index, {result.dims[0] + 1}},
                                        {index, entries},
                                        {result.dtype, join({dense.dims[0]}, sublist(result.dims, 1, result.rank()))}};
  if (call.operands != wanted) return nullptr;
  return result.dtype == DType::F32 ? make_for_indices<float>(call) : make_for_indices<double>(call);
}

}  // namespace hotforge::library
