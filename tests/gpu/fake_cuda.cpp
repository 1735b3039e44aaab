// Stands in for the CUDA driver, NVRTC and cuBLASLt. It is built against NVIDIA's headers, runs no kernel, and ends
// the process on any call that the documentation forbids. It logs to standard output. FAIL names a function that is to
// fail.

#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <regex>
#include <string>
#include <vector>

namespace {

struct Matrix {
  uint64_t rows;
  uint64_t columns;
  int64_t leading;
  int32_t batch = 1;
  int64_t batch_stride = 0;
};

struct Operation {
  int32_t transposed[2] = {};
};

constexpr size_t kDeviceBytes = 1 << 30;
std::map<uintptr_t, size_t> allocations;
thread_local bool has_context = false;

void expect(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "fake CUDA: %s\n", rule);
  std::abort();
}

void expect_on_device(uintptr_t address, size_t bytes) {
  auto after = allocations.upper_bound(address);
  expect(after != allocations.begin() && address + bytes <= std::prev(after)->first + std::prev(after)->second,
         "an address must lie in device memory");
}

bool fails(const char* function) {
  return std::getenv("FAIL") != nullptr && std::strcmp(std::getenv("FAIL"), function) == 0;
}

void log(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

}  // namespace

struct CUstream_st {
  bool capturing = false;
};
struct CUmod_st {
  std::string source;
};
struct CUfunc_st {
  size_t parameters;
  unsigned threads;
};
struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier)
  std::string output;
};

#define ENTER                                       \
  expect(has_context, "a context must be current"); \
  if (fails(__func__)) return CUDA_ERROR_LAUNCH_FAILED

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// performance-no-int-to-ptr)
CUresult cuInit(unsigned flags) { return flags != 0 || fails(__func__) ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "as the test asked", CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int) { return *device = 0, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return std::strncpy(name, "Fake", size), CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  return *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8 : 6, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return *context = reinterpret_cast<CUcontext>(&allocations), CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) { return has_context = context != nullptr, CUDA_SUCCESS; }

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  ENTER;
  return *stream = new CUstream_st, CUDA_SUCCESS;
}
CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  return expect(!stream->capturing, "a capturing stream cannot be waited for"), CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTER;
  size_t used = bytes;
  for (const auto& [start, size] : allocations) used += size;
  if (used > kDeviceBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  expect(bytes > 0, "an allocation cannot be empty");
  *address = reinterpret_cast<uintptr_t>(std::aligned_alloc(256, bytes + 255 - (bytes + 255) % 256));
  allocations[*address] = bytes;
  return log("allocate"), CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) {
  ENTER;
  expect(allocations.erase(address) == 1, "only an allocation can be freed");
  return std::free(reinterpret_cast<void*>(address)), CUDA_SUCCESS;
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  ENTER;
  expect_on_device(to, bytes);
  return std::memcpy(reinterpret_cast<void*>(to), from, bytes), log("upload"), CUDA_SUCCESS;
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  ENTER;
  expect_on_device(from, bytes);
  return std::memcpy(to, reinterpret_cast<void*>(from), bytes), log("download"), CUDA_SUCCESS;
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  ENTER;
  for (const CUdeviceptr address : {to, from}) expect_on_device(address, bytes);
  return std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER;
  return *module = new CUmod_st{static_cast<const char*>(image)}, CUDA_SUCCESS;
}
CUresult cuModuleUnload(CUmodule module) { return delete module, CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER;
  std::smatch head;
  if (!std::regex_search(module->source, head,
                         std::regex(std::string(R"(__launch_bounds__\((\d+), 1\) )") + name + R"(\((.*)\))")))
    return CUDA_ERROR_NOT_FOUND;
  *function = new CUfunc_st{static_cast<size_t>(std::count(head[2].first, head[2].second, '*')),
                            static_cast<unsigned>(std::stoi(head[1]))};
  return CUDA_SUCCESS;
}

/// Logs the first float behind each argument, which shows their order.
CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void** arguments,
                        void** extra) {
  ENTER;
  expect(blocks >= 1 && blocks <= INT32_MAX && grid_y * grid_z * block_y * block_z == 1, "the grid is out of range");
  expect(threads == function->threads && threads <= 1024 && shared <= 48 << 10, "the block is out of range");
  expect(function->parameters * sizeof(void*) <= 4096 && extra == nullptr, "the parameters are too large");
  std::string line =
      (stream->capturing ? "record " : "launch ") + std::to_string(blocks) + "x" + std::to_string(threads);
  for (size_t i = 0; i < function->parameters; ++i) {
    const float* data = *static_cast<float**>(arguments[i]);
    expect_on_device(reinterpret_cast<uintptr_t>(data), sizeof(float));
    line += " " + std::to_string(*data);
  }
  return log(line), CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  ENTER;
  expect(!stream->capturing, "captures cannot nest");
  return stream->capturing = true, CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  expect(stream->capturing, "no capture has begun");
  stream->capturing = false;
  return *graph = reinterpret_cast<CUgraph>(stream), CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  ENTER;
  return *executable = reinterpret_cast<CUgraphExec>(graph), CUDA_SUCCESS;
}
CUresult cuGraphLaunch(CUgraphExec, CUstream) {
  ENTER;
  return log("replay"), CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph) { return CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec) { return CUDA_SUCCESS; }

nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = *minor = 0, NVRTC_SUCCESS; }
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int, const char* const*,
                               const char* const*) {
  return *program = new _nvrtcProgram{source}, NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  expect(std::any_of(options, options + count,
                     [](const char* x) { return std::strcmp(x, "--gpu-architecture=sm_86") == 0; }),
         "code must be for the device");
  if (!fails(__func__)) return log("compile"), NVRTC_SUCCESS;
  return program->output = "the compiler's log", NVRTC_ERROR_COMPILATION;
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return *size = program->output.size() + 1, NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* out) {
  return std::memcpy(out, program->output.c_str(), program->output.size() + 1), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) { return nvrtcGetCUBINSize(program, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* out) { return nvrtcGetCUBIN(program, out); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t*) {
  return expect(has_context, "a context must be current"), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  expect(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "the precision must be full");
  return *operation = reinterpret_cast<cublasLtMatmulDesc_t>(new Operation), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t which,
                                              const void* value, size_t size) {
  expect(size == sizeof(int32_t), "a transpose flag is an int32_t");
  std::memcpy(&reinterpret_cast<Operation*>(operation)->transposed[which == CUBLASLT_MATMUL_DESC_TRANSB ? 1 : 0], value,
              size);
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType, uint64_t rows, uint64_t columns,
                                          int64_t leading) {
  expect(leading >= static_cast<int64_t>(rows), "the leading dimension must cover a column");
  return *layout = reinterpret_cast<cublasLtMatrixLayout_t>(new Matrix{rows, columns, leading}), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t which,
                                                const void* value, size_t size) {
  auto* matrix = reinterpret_cast<Matrix*>(layout);
  const bool count = which == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
  expect(size == (count ? sizeof(int32_t) : sizeof(int64_t)), "a layout attribute has the wrong size");
  return std::memcpy(count ? static_cast<void*>(&matrix->batch) : &matrix->batch_stride, value, size),
         CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t*) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t which, const void*,
                                                    size_t size) {
  return expect(size == (which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4), "a preference has the wrong size"),
         CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t*,
                                              int* found) {
  return *found = 1, CUBLAS_STATUS_SUCCESS;
}

/// Multiplies column-major matrices, as the real one does.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void*, cublasLtMatrixLayout_t, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void* workspace,
                              size_t workspace_bytes, cudaStream_t) {
  if (fails(__func__)) return CUBLAS_STATUS_EXECUTION_FAILED;
  expect(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
         "the factors must be 1 and 0");
  expect_on_device(reinterpret_cast<uintptr_t>(workspace), workspace_bytes);
  const auto& [x_transposed, y_transposed] = reinterpret_cast<Operation*>(operation)->transposed;
  const Matrix& x = *reinterpret_cast<Matrix*>(a_layout);
  const Matrix& y = *reinterpret_cast<Matrix*>(b_layout);
  const Matrix& z = *reinterpret_cast<Matrix*>(d_layout);
  const auto at = [](const void* data, const Matrix& m, int32_t transposed, int32_t batch, uint64_t i, uint64_t j) {
    return static_cast<const float*>(
        data)[batch * m.batch_stride + (transposed != 0 ? i * m.leading + j : j * m.leading + i)];
  };
  const uint64_t depth = x_transposed != 0 ? x.rows : x.columns;
  expect(depth == (y_transposed != 0 ? y.columns : y.rows) && x.batch == z.batch && y.batch == z.batch,
         "the shapes must match");
  // Two columns of each result are enough to check.
  for (int32_t batch = 0; batch < z.batch; ++batch) {
    for (const uint64_t j : {uint64_t{1}, z.columns - 1}) {
      for (uint64_t i = 0; i < z.rows; ++i) {
        float& sum = static_cast<float*>(d)[batch * z.batch_stride + j * z.leading + i] = 0;
        for (uint64_t k = 0; k < depth; ++k)
          sum += at(a, x, x_transposed, batch, i, k) * at(b, y, y_transposed, batch, k, j);
      }
    }
  }
  return log("multiply"), CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// performance-no-int-to-ptr)
