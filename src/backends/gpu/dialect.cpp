#include "backends/gpu/dialect.h"

#include "support/error.h"

namespace hotforge::gpu {
namespace {

constexpr Dialect kCuda{
    .prelude = R"(#define DEVICE static __device__ __forceinline__
#define GLOBAL
#define SHARED
#define BARRIER __syncthreads()
#define POPCOUNT __popcll
#define CLZ __clzll
#define SHUFFLE_DOWN(x, distance) __shfl_down_sync(~0u, x, distance)
typedef signed char i8; typedef short i16; typedef int i32; typedef long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long u64;
typedef float f32;
#define as_f32 __uint_as_float
#define as_u32 __float_as_uint
#if __CUDA_ARCH__ >= 800
DEVICE f32 max_f32(f32 a, f32 b) { asm("max.ftz.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f32 min_f32(f32 a, f32 b) { asm("min.ftz.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#define HAS_EXTREMES_F32
#endif
DEVICE void follow_last_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
)",
    .f64_prelude = R"(typedef double f64;
#define as_f64 __longlong_as_double
#define as_u64 (u64)__double_as_longlong
)",
    .entry = R"(extern "C" __global__ void __launch_bounds__({threads}, {blocks}) {name}({parameters}) {{
  const i32 tid = threadIdx.x, bid = blockIdx.x;
  follow_last_kernel();
)",
    .parameter = "u8* a{0}",
    .shared_declaration = "extern __shared__ uint4 words[];",
    .extension = "cu",
    .max_parameters = 512,
    .warp = 32};

constexpr Dialect kOpenCl{
    .prelude = R"(#pragma OPENCL FP_CONTRACT OFF
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define POPCOUNT popcount
#define CLZ clz
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef float f32;
#define as_f32 as_float
#define as_u32 as_uint
)",
    .f64_prelude = R"(#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#define as_f64 as_double
#define as_u64 as_ulong
)",
    .entry = R"(__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void {name}({parameters}) {{
  const i32 tid = get_local_id(0), bid = get_group_id(0);
)",
    .parameter = "__global u8* a{0}",
    .shared_declaration = "__local uint4 words[{}];",
    .extension = "cl",
    .max_parameters = 128,
    .warp = 1};

constexpr Dialect kMetal{.prelude = R"(// Compile without fast math.
#include <metal_stdlib>
using namespace metal;
#pragma STDC FP_CONTRACT OFF
#define DEVICE static inline
#define GLOBAL device
#define SHARED threadgroup
#define BARRIER threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device)
#define POPCOUNT popcount
#define CLZ clz
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef float f32;
#define as_f32 as_type<float>
#define as_u32 as_type<uint>
)",
                         .entry = R"([[max_total_threads_per_threadgroup({threads})]] kernel void {name}({parameters},
    uint thread_position [[thread_position_in_threadgroup]], uint group_position [[threadgroup_position_in_grid]]) {{
  const i32 tid = thread_position, bid = group_position;
)",
                         .parameter = "device u8* a{0} [[buffer({0})]]",
                         .shared_declaration = "threadgroup uint4 words[{}];",
                         .extension = "metal",
                         .max_parameters = 31,
                         .warp = 1};

}  // namespace

const Dialect& dialect_of(DeviceKind device) {
  switch (device) {
    case DeviceKind::Cuda: return kCuda;
    case DeviceKind::OpenCl: return kOpenCl;
    case DeviceKind::Metal: return kMetal;
    case DeviceKind::Cpu: break;
  }
  bug("the CPU has no source dialect");
}

}  // namespace hotforge::gpu
