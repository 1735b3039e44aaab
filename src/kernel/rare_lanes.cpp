#include "kernel/rare_lanes.h"

#include "kernel/math.h"

namespace hotforge::kernel {
namespace {

template <class T>
void patch_lanes(ir::Op op, void* lanes, int32_t count) {
  T* values = static_cast<T*>(lanes);
  for (int32_t i = 0; i < count; ++i) {
    const Direct<T> x{values[count + i]};
    const Direct<T> y{values[2 * count + i]};
    const auto rare = op == ir::Op::Rem ? math::is_rare<ir::Op::Rem>(x, y) : math::is_rare<ir::Op::Sin>(x, y);
    if (rare.value) values[i] = static_cast<T>(math::rare_result(op, x.value, y.value));
  }
}

}  // namespace

void patch_rare_lanes(int32_t op, int32_t element_bytes, void* lanes, int32_t count) {
  (element_bytes == 4 ? patch_lanes<float> : patch_lanes<double>)(static_cast<ir::Op>(op), lanes, count);
}

}  // namespace hotforge::kernel
