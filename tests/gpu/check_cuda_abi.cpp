// Compiles only if hotforge's declarations of NVIDIA's libraries agree with their headers.

#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

#include <type_traits>

#include "drivers/cuda_abi.h"

namespace hotforge::drivers::cuda {
namespace {

/// Whether two types travel alike: as pointers to things that do, or as integers of one size. A Handle is any pointer.
template <class Ours, class Theirs>
constexpr bool agree() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    if constexpr (std::is_void_v<std::remove_pointer_t<Ours>>) {
      return true;
    } else {
      return agree<std::remove_cv_t<std::remove_pointer_t<Ours>>, std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
    }
  } else {
    return std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> && sizeof(Ours) == sizeof(Theirs) &&
           !std::is_floating_point_v<Theirs>;
  }
}

template <class... Ours, class Result, class... Theirs>
constexpr bool same_signature(Status (*)(Ours...), Result (*)(Theirs...)) {
  return agree<Status, Result>() && (agree<Ours, Theirs>() && ...);
}

#define F(name, ...) static_assert(same_signature(static_cast<Status (*)(__VA_ARGS__)>(nullptr), &::name));
HOTFORGE_CUDA_DRIVER(F)
HOTFORGE_CUDA_OPTIONAL(F)
HOTFORGE_NVRTC(F)
HOTFORGE_NVRTC_OPTIONAL(F)
HOTFORGE_CUBLAS(F)
#undef F

#define C(name, theirs, value) static_assert((name) == (theirs));
HOTFORGE_CUDA_CONSTANTS(C)
#undef C

static_assert(offsetof(Heuristic, algorithm) == offsetof(cublasLtMatmulHeuristicResult_t, algo));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));

}  // namespace
}  // namespace hotforge::drivers::cuda
