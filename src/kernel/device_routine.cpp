#include "kernel/device_routine.h"

namespace hotforge::kernel {
namespace {

bool is_plain_matrix(const TiledProduct::Operand& x) {
  if (x.batch.sizes.size() > 1 || x.free.sizes.size() != 1 || x.depth.sizes.size() != 1) return false;
  const auto leads = [](const ir::Axes& outer, const ir::Axes& inner) {
    return inner.strides[0] == 1 && outer.strides[0] >= inner.sizes[0] && outer.strides[0] <= INT32_MAX;
  };
  return (x.batch.sizes.empty() || x.batch.strides[0] >= 0) && (leads(x.free, x.depth) || leads(x.depth, x.free));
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

}  // namespace hotforge::kernel
