// The driver. Device memory is host memory, and work runs as it is queued.

#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "stand_in.h"

namespace stand_in {
namespace {

using Work = std::vector<std::function<void()>>;

struct Stream {
  std::optional<Work> recording;
};

constexpr size_t kDeviceBytes = 1 << 30;
constexpr Status kLaunchFailed = 719;

std::recursive_mutex device_mutex;
std::map<uintptr_t, size_t> allocations;
thread_local int contexts = 0;

bool only_logs() { return std::getenv("LOG") != nullptr; }
size_t shared_limit() { return architecture() == 90 ? kMostShared : architecture() >= 80 ? 99 << 10 : 64 << 10; }

Status copy(Stream* stream, void* to, const void* from, size_t bytes) {
  return enqueue(stream, [=] { std::memmove(to, from, bytes); }), 0;
}

}  // namespace

void expect(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "CUDA stand-in: %s\n", rule);
  std::abort();
}

void expect_context() { expect(contexts > 0, "a context must be current"); }

void expect_on_device(const void* address, size_t bytes) {
  const std::lock_guard lock(device_mutex);
  const auto start = reinterpret_cast<uintptr_t>(address);
  const auto after = allocations.upper_bound(start);
  expect(after != allocations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second,
         "an address must lie in device memory");
}

bool fails(const char* function) {
  return std::getenv("FAIL") != nullptr && std::strcmp(std::getenv("FAIL"), function) == 0;
}

void log(const std::string& line) {
  if (!only_logs()) return;
  std::puts(line.c_str());
  std::fflush(stdout);
}

int architecture() { return std::getenv("ARCHITECTURE") != nullptr ? std::stoi(std::getenv("ARCHITECTURE")) : 86; }

void enqueue(Handle stream, std::function<void()> work) {
  const std::lock_guard lock(device_mutex);
  std::optional<Work>& recording = static_cast<Stream*>(stream)->recording;
  recording ? recording->push_back(std::move(work)) : work();
}

#define ENTER                               \
  expect_context();                         \
  const std::lock_guard lock(device_mutex); \
  if (fails(__func__)) return kLaunchFailed

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
Status cuInit(unsigned flags) { return flags != 0 || fails(__func__) ? 100 : 0; }
Status cuDriverGetVersion(int* version) { return *version = 13000, 0; }
Status cuGetErrorString(Status, const char** text) { return *text = "as the test asked", 0; }
Status cuDeviceGet(int* device) { return *device = 0; }
Status cuDeviceGetName(char* name, int size) { return std::strncpy(name, "Stand-in", size), 0; }
Status cuDeviceGetAttribute(int* value, int which) {
  const std::map<int, int> known = {{kMajorVersion, architecture() / 10},
                                    {kMinorVersion, architecture() % 10},
                                    {kMostThreads, 1024},
                                    {kMostSharedBytes, shared_limit()}};
  return *value = known.at(which), 0;
}
Status cuDevicePrimaryCtxRetain(Handle* context) { return *context = &allocations, 0; }
Status cuCtxPushCurrent_v2(Handle context) { return expect(context == &allocations, "no such context"), ++contexts, 0; }
Status cuCtxPopCurrent_v2(Handle*) { return expect_context(), --contexts, 0; }

Status cuStreamCreate(Stream** stream) {
  ENTER;
  return *stream = new Stream, 0;
}
Status cuStreamSynchronize(Stream* stream) {
  ENTER;
  return expect(!stream->recording, "a recording stream cannot be waited for"), log("wait"), 0;
}

Status cuEventCreate(Handle*) { return expect_context(), 0; }
Status cuEventRecord(Handle, Stream* stream) { return expect(!stream->recording, "the event would be recorded"), 0; }
/// With LOG, a kernel seems to take a long time.
Status cuEventQuery(Handle) { return expect_context(), only_logs() ? kNotReady : 0; }
/// With HOLD, it never ends.
Status cuEventSynchronize(Handle) {
  while (std::getenv("HOLD") != nullptr) pause();
  ENTER;
  return 0;
}
Status cuEventDestroy_v2(Handle) { return 0; }

Status cuMemHostAlloc(void** address, size_t bytes) { return *address = std::malloc(bytes), 0; }
Status cuMemAlloc_v2(void** address, size_t bytes) {
  ENTER;
  size_t used = bytes;
  for (const auto& [start, size] : allocations) used += size;
  if (used > kDeviceBytes) return kOutOfMemory;
  expect(bytes > 0 && posix_memalign(address, 256, bytes) == 0, "an allocation cannot be empty");
  if (!only_logs()) std::memset(*address, 0xff, bytes);
  allocations[reinterpret_cast<uintptr_t>(*address)] = bytes;
  return log("allocate"), 0;
}
Status cuMemFree_v2(void* address) {
  ENTER;
  expect(allocations.erase(reinterpret_cast<uintptr_t>(address)) == 1, "only an allocation can be freed");
  return std::free(address), 0;
}
Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  ENTER;
  return expect_on_device(to, bytes), log("upload " + std::to_string(bytes)), copy(stream, to, from, bytes);
}
Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  ENTER;
  return expect_on_device(from, bytes), log("download"), copy(stream, to, from, bytes);
}
Status cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  ENTER;
  return expect_on_device(to, bytes), expect_on_device(from, bytes), copy(stream, to, from, bytes);
}

Status cuModuleLoadData(std::string** module, const char* image) {
  ENTER;
  return *module = new std::string(image), 0;
}
Status cuModuleUnload(std::string* module) { return delete module, 0; }
Status cuModuleGetFunction(Kernel** kernel, std::string* module, const char* name) {
  ENTER;
  *kernel = declare_kernel(*module, name);
  return *kernel != nullptr ? 0 : 500;
}
Status cuFuncSetAttribute(Kernel* kernel, int which, int bytes) {
  ENTER;
  expect(which == kDynamicSharedBytes && bytes <= shared_limit(), "the GPU lacks so much shared memory");
  return kernel->most_shared_bytes = bytes, 0;
}

/// Logs the first float behind each argument, which shows their order.
Status cuLaunchKernel(Kernel* kernel, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                      unsigned block_y, unsigned block_z, unsigned shared, Stream* stream, void** places,
                      void** extra) {
  ENTER;
  expect(blocks >= 1 && blocks <= INT32_MAX && grid_y * grid_z * block_y * block_z == 1, "the grid is out of range");
  expect(threads >= 1 && threads <= kernel->most_threads && threads <= 1024, "the block is out of range");
  expect(shared <= kernel->most_shared_bytes, "the kernel may not have so much shared memory");
  expect(kernel->parameters * sizeof(void*) <= 4096 && extra == nullptr, "the parameters are too large");
  std::string line =
      (stream->recording ? "record " : "launch ") + std::to_string(blocks) + "x" + std::to_string(threads);
  std::vector<void*> arguments;
  for (size_t i = 0; i < kernel->parameters; ++i) {
    float first = 0;
    expect_on_device(arguments.emplace_back(*static_cast<void**>(places[i])), 0);
    if (only_logs())
      line += " " + std::to_string(*static_cast<float*>(std::memcpy(&first, arguments[i], sizeof(first))));
  }
  if (only_logs()) return log(line), 0;
  compile_kernels();
  return enqueue(stream, [=] { run_grid(*kernel, blocks, threads, shared, arguments.data()); }), 0;
}
Status cuLaunchKernelEx(const LaunchConfig* config, Kernel* kernel, void** places, void** extra) {
  expect(architecture() >= 90 && config->attribute_count == 1 && config->attributes[0].name == kMayStartEarly,
         "only sm_90 starts kernels early");
  const auto& [grid, block, shared, stream, attributes, count] = *config;
  return cuLaunchKernel(kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared,
                        static_cast<Stream*>(stream), places, extra);
}

Status cuStreamBeginCapture_v2(Stream* stream) {
  ENTER;
  return expect(!stream->recording, "captures cannot nest"), stream->recording.emplace(), 0;
}
Status cuStreamEndCapture(Stream* stream, Work** graph) {
  ENTER;
  std::optional<Work> recorded = std::exchange(stream->recording, std::nullopt);
  expect(recorded.has_value(), "no capture has begun");
  return *graph = new Work(std::move(recorded).value_or(Work())), 0;
}
Status cuGraphInstantiateWithFlags(Work** executable, Work* graph) {
  ENTER;
  return *executable = new Work(*graph), 0;
}
Status cuGraphLaunch(Work* executable, Stream* stream) {
  ENTER;
  for (const auto& work : *executable) enqueue(stream, work);
  return log("replay"), 0;
}
Status cuGraphDestroy(Work* graph) { return delete graph, 0; }
Status cuGraphExecDestroy(Work* executable) { return delete executable, 0; }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
