#pragma once

#include <cstddef>
#include <cstdint>

/// The few parts of the CUDA driver, NVRTC and cuBLASLt that hotforge uses, so that it builds without the toolkit.
/// tests/gpu/check_cuda_abi.cpp compares them with NVIDIA's headers.
namespace hotforge::drivers::cuda {

using Status = int;
using Handle = void*;
using Pointer = unsigned long long;

// clang-format off
#define HOTFORGE_CUDA_DRIVER(F) \
  F(cuInit, unsigned) \
  F(cuDriverGetVersion, int*) \
  F(cuGetErrorString, Status, const char**) \
  F(cuDeviceGet, int*, int) \
  F(cuDeviceGetName, char*, int, int) \
  F(cuDeviceGetAttribute, int*, int, int) \
  F(cuDevicePrimaryCtxRetain, Handle*, int) \
  F(cuCtxPushCurrent_v2, Handle) \
  F(cuCtxPopCurrent_v2, Handle*) \
  F(cuStreamCreate, Handle*, unsigned) \
  F(cuStreamSynchronize, Handle) \
  F(cuMemAlloc_v2, Pointer*, size_t) \
  F(cuMemFree_v2, Pointer) \
  F(cuMemcpyHtoDAsync_v2, Pointer, const void*, size_t, Handle) \
  F(cuMemcpyDtoHAsync_v2, void*, Pointer, size_t, Handle) \
  F(cuMemcpyDtoDAsync_v2, Pointer, Pointer, size_t, Handle) \
  F(cuModuleLoadData, Handle*, const void*) \
  F(cuModuleUnload, Handle) \
  F(cuModuleGetFunction, Handle*, Handle, const char*) \
  F(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**) \
  F(cuStreamBeginCapture_v2, Handle, int) \
  F(cuStreamEndCapture, Handle, Handle*) \
  F(cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long) \
  F(cuGraphLaunch, Handle, Handle) \
  F(cuGraphDestroy, Handle) \
  F(cuGraphExecDestroy, Handle)

// Without these, work is slower and has less shared memory, but still runs. Each is null if it is missing.
#define HOTFORGE_CUDA_OPTIONAL(F) \
  F(cuMemHostAlloc, void**, size_t, unsigned) \
  F(cuFuncSetAttribute, Handle, int, int) \
  F(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**) \
  F(cuEventCreate, Handle*, unsigned) \
  F(cuEventRecord, Handle, Handle) \
  F(cuEventQuery, Handle) \
  F(cuEventSynchronize, Handle) \
  F(cuEventDestroy_v2, Handle)

#define HOTFORGE_NVRTC_OPTIONAL(F) \
  F(nvrtcGetNumSupportedArchs, int*) \
  F(nvrtcGetSupportedArchs, int*)

#define HOTFORGE_NVRTC(F) \
  F(nvrtcVersion, int*, int*) \
  F(nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*, const char* const*) \
  F(nvrtcDestroyProgram, Handle*) \
  F(nvrtcCompileProgram, Handle, int, const char* const*) \
  F(nvrtcGetProgramLogSize, Handle, size_t*) \
  F(nvrtcGetProgramLog, Handle, char*) \
  F(nvrtcGetCUBINSize, Handle, size_t*) \
  F(nvrtcGetCUBIN, Handle, char*)

#define HOTFORGE_CUBLAS(F) \
  F(cublasLtCreate, Handle*) \
  F(cublasLtMatmulDescCreate, Handle*, int, int) \
  F(cublasLtMatmulDescSetAttribute, Handle, int, const void*, size_t) \
  F(cublasLtMatrixLayoutCreate, Handle*, int, uint64_t, uint64_t, int64_t) \
  F(cublasLtMatrixLayoutSetAttribute, Handle, int, const void*, size_t) \
  F(cublasLtMatmulPreferenceCreate, Handle*) \
  F(cublasLtMatmulPreferenceSetAttribute, Handle, int, const void*, size_t) \
  F(cublasLtMatmulPreferenceDestroy, Handle) \
  F(cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic*, int*) \
  F(cublasLtMatmul, Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*, const void*, Handle, \
    void*, Handle, const Algorithm*, void*, size_t, Handle)

#define HOTFORGE_CUDA_CONSTANTS(C) \
  C(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2) \
  C(kNotReady, CUDA_ERROR_NOT_READY, 600) \
  C(kMostThreads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1) \
  C(kMostSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  C(kDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  C(kMayStartEarly, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
  C(kUntimed, CU_EVENT_DISABLE_TIMING, 2) \
  C(kMajorVersion, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  C(kMinorVersion, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  C(kNonBlocking, CU_STREAM_NON_BLOCKING, 1) \
  C(kRelaxedCapture, CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
  C(kF32, CUDA_R_32F, 0) \
  C(kF64, CUDA_R_64F, 1) \
  C(kF16, CUDA_R_16F, 2) \
  C(kBF16, CUDA_R_16BF, 14) \
  C(kI8, CUDA_R_8I, 3) \
  C(kI32, CUDA_R_32I, 10) \
  C(kComputeI32, CUBLAS_COMPUTE_32I, 72) \
  C(kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32, 77) \
  C(kComputeF32, CUBLAS_COMPUTE_32F, 68) \
  C(kComputeF64, CUBLAS_COMPUTE_64F, 70) \
  C(kTransposed, CUBLAS_OP_T, 1) \
  C(kTransposeA, CUBLASLT_MATMUL_DESC_TRANSA, 3) \
  C(kTransposeB, CUBLASLT_MATMUL_DESC_TRANSB, 4) \
  C(kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5) \
  C(kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
  C(kMaxWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
  C(kReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3) \
  C(kReduceInSumType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2) \
  C(kAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5) \
  C(kAlignmentOfB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6) \
  C(kAlignmentOfC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7) \
  C(kAlignmentOfD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)
// clang-format on

#define C(name, theirs, value) constexpr int name = value;
HOTFORGE_CUDA_CONSTANTS(C)
#undef C

/// What a block may have without cuFuncSetAttribute.
constexpr int kUnaskedSharedBytes = 48 << 10;

struct LaunchAttribute {
  int name;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct Algorithm {
  uint64_t data[8];
};

struct Heuristic {
  Algorithm algorithm;
  size_t workspace_bytes;
  Status state;
  float waves;
  int reserved[4];
};

#define HOTFORGE_CUDA_MEMBER(name, ...) Status (*name)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)

struct DriverApi {
  HOTFORGE_CUDA_DRIVER(HOTFORGE_CUDA_MEMBER)
  HOTFORGE_CUDA_OPTIONAL(HOTFORGE_CUDA_MEMBER)
};
struct CompilerApi {
  HOTFORGE_NVRTC(HOTFORGE_CUDA_MEMBER)
  HOTFORGE_NVRTC_OPTIONAL(HOTFORGE_CUDA_MEMBER)
};
struct BlasApi {
  HOTFORGE_CUBLAS(HOTFORGE_CUDA_MEMBER)
};

#undef HOTFORGE_CUDA_MEMBER

}  // namespace hotforge::drivers::cuda
