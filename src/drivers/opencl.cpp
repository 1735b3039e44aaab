// Buffers are coarse-grained shared virtual memory, so that they are plain addresses as in CUDA.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

#include "drivers/driver.h"
#include "drivers/shared_library.h"

namespace hotforge::drivers {
namespace {

// clang-format off
#define HOTFORGE_OPENCL(F) \
  F(GetPlatformIDs) F(GetPlatformInfo) F(GetDeviceIDs) F(GetDeviceInfo) F(CreateContext) \
  F(CreateCommandQueueWithProperties) \
  F(CreateProgramWithSource) F(BuildProgram) F(GetProgramBuildInfo) F(ReleaseProgram) F(CreateKernel) F(ReleaseKernel) \
  F(SetKernelArgSVMPointer) F(EnqueueNDRangeKernel) F(EnqueueSVMMemcpy) F(SVMAlloc) F(SVMFree) F(Finish) \
  F(Flush) F(EnqueueMarkerWithWaitList) F(GetEventInfo) F(WaitForEvents) F(ReleaseEvent)
// clang-format on

struct Api {
  Api() {
    const SharedLibrary library("libOpenCL.so.1", "The device opencl needs an OpenCL loader and a driver");
#define F(name) library.bind(name, "cl" #name);
    HOTFORGE_OPENCL(F)
#undef F
  }
#define F(name) decltype(&cl##name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  HOTFORGE_OPENCL(F)
#undef F
};

void check(cl_int status, std::string_view doing) {
  if (status == CL_SUCCESS) return;
  const bool is_full = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY;
  throw Error(is_full ? ErrorKind::OutOfMemory : ErrorKind::Internal,
              fmt::format("OpenCL error {} while {}", status, doing));
}

class OpenClModule : public Module {
 public:
  OpenClModule(const Api& cl, cl_program program) : cl_(cl), program_(program) {}
  ~OpenClModule() override {
    for (cl_kernel kernel : kernels_) cl_.ReleaseKernel(kernel);
    cl_.ReleaseProgram(program_);
  }
  OpenClModule(const OpenClModule&) = delete;
  OpenClModule& operator=(const OpenClModule&) = delete;

  KernelHandle kernel(const std::string& name, int64_t) override {
    cl_int status = CL_SUCCESS;
    cl_kernel kernel = cl_.CreateKernel(program_, name.c_str(), &status);
    check(status, "creating a kernel");
    return kernels_.emplace_back(kernel);
  }

 private:
  const Api& cl_;
  cl_program program_;
  std::vector<cl_kernel> kernels_;
};

class Marker : public Fence {
 public:
  Marker(const Api& cl, cl_command_queue queue) : cl_(cl) {
    check(cl.EnqueueMarkerWithWaitList(queue, 0, nullptr, &event_), "marking the queue");
  }
  ~Marker() override { cl_.ReleaseEvent(event_); }
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;

  bool has_passed() override {
    cl_int state = CL_QUEUED;
    check(cl_.GetEventInfo(event_, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state, nullptr),
          "waiting for the device");
    check(std::min(state, CL_SUCCESS), "running");
    return state == CL_COMPLETE;
  }
  void wait() override { check(cl_.WaitForEvents(1, &event_), "waiting for the device"); }

 private:
  const Api& cl_;
  cl_event event_ = nullptr;
};

class OpenCl : public Driver, public Queue {
 public:
  OpenCl() : device_(find_device()) {
    cl_int status = CL_SUCCESS;
    context_ = cl_.CreateContext(nullptr, 1, &device_, nullptr, nullptr, &status);
    check(status, "creating a context");
    queue_ = cl_.CreateCommandQueueWithProperties(context_, device_, nullptr, &status);
    check(status, "creating a queue");
    if (property<cl_device_type>(device_, CL_DEVICE_TYPE) == CL_DEVICE_TYPE_CPU)
      std::fputs(fmt::format("hotforge: OpenCL has no GPU here, so it runs on {}\n", name_of(device_)).c_str(), stderr);
  }

  std::string description() const override { return name_of(device_) + " (OpenCL)"; }
  GpuLimits limits() const override { return limits_of(device_); }
  Queue& queue() override { return *this; }
  void flush() override { check(cl_.Flush(queue_), "starting the queue"); }

  // OpenCL drivers keep caches of their own.
  std::string compiler_identity() const override { return ""; }
  std::string compile(const std::string& source) override { return source; }

  std::unique_ptr<Module> load(const std::string& source) override {
    if (source.find("cl_khr_fp64") != source.npos &&
        property<cl_device_fp_config>(device_, CL_DEVICE_DOUBLE_FP_CONFIG) == 0)
      unsupported("{} has no f64, and this program computes in it", description());
    cl_int status = CL_SUCCESS;
    const char* text = source.c_str();
    cl_program program = cl_.CreateProgramWithSource(context_, 1, &text, nullptr, &status);
    check(status, "creating a program");
    auto module = std::make_unique<OpenClModule>(cl_, program);
    std::string options = "-w -cl-denorms-are-zero";
    if ((property<cl_device_fp_config>(device_, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
      options += " -cl-fp32-correctly-rounded-divide-sqrt";
    // Once its front end has optimised around barriers, PoCL can send a whole group down one thread's side of a branch.
    if (is_pocl() && source.find("BARRIER;") != source.npos) options += " -cl-opt-disable";
    status = cl_.BuildProgram(program, 1, &device_, options.c_str(), nullptr, nullptr);
    if (status == CL_SUCCESS) return module;
    size_t size = 0;
    cl_.GetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
    std::string log(size, '\0');
    cl_.GetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
    bug("OpenCL error {} while compiling: {}", status, log.c_str());
  }

  void launch(KernelHandle handle, const Grid& grid, std::span<void* const> arguments) override {
    auto* kernel = static_cast<cl_kernel>(handle);
    const std::lock_guard lock(arguments_mutex_);
    for (cl_uint i = 0; i < arguments.size(); ++i)
      check(cl_.SetKernelArgSVMPointer(kernel, i, arguments[i]), "passing an argument");
    const size_t local = grid.threads;
    const size_t global = grid.blocks * grid.threads;
    check(cl_.EnqueueNDRangeKernel(queue_, kernel, 1, nullptr, &global, &local, 0, nullptr, nullptr),
          "launching a kernel");
    // A long loop would otherwise queue without bound.
    constexpr int kLongestQueue = 4096;
    if (++launches_ % kLongestQueue == 0) wait();
  }

  void copy(void* to, const void* from, int64_t bytes) override { transfer(CL_FALSE, to, from, bytes); }
  void upload(void* to, const void* from, int64_t bytes) override { transfer(CL_TRUE, to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes) override { transfer(CL_TRUE, to, from, bytes); }
  void wait() override { check(cl_.Finish(queue_), "waiting for the device"); }

 private:
  template <class T>
  T property(cl_device_id device, cl_device_info name) const {
    T value{};
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    cl_.GetDeviceInfo(device, name, sizeof(value), static_cast<void*>(&value), nullptr);
    return value;
  }

  bool is_pocl() const {
    std::array<char, 256> name{};
    cl_.GetPlatformInfo(property<cl_platform_id>(device_, CL_DEVICE_PLATFORM), CL_PLATFORM_NAME, name.size() - 1,
                        name.data(), nullptr);
    return std::string_view(name.data()) == "Portable Computing Language";
  }

  std::string name_of(cl_device_id device) const {
    return property<std::array<char, 1024>>(device, CL_DEVICE_NAME).data();
  }

  GpuLimits limits_of(cl_device_id device) const {
    return {static_cast<int64_t>(property<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE)),
            static_cast<int64_t>(property<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE))};
  }

  bool is_suitable(cl_device_id device) const {
    return (property<cl_device_svm_capabilities>(device, CL_DEVICE_SVM_CAPABILITIES) &
            CL_DEVICE_SVM_COARSE_GRAIN_BUFFER) != 0 &&
           limits_of(device).threads >= kLeast.threads && limits_of(device).shared_bytes >= kLeast.shared_bytes;
  }

  /// Another kind of device serves only where there is no GPU at all.
  cl_device_id find_device() const {
    constexpr cl_uint kMost = 16;
    std::array<cl_platform_id, kMost> platforms{};
    cl_uint platform_count = 0;
    cl_.GetPlatformIDs(kMost, platforms.data(), &platform_count);
    std::vector<std::string> refused;
    for (const cl_device_type type : {cl_device_type{CL_DEVICE_TYPE_GPU}, cl_device_type{CL_DEVICE_TYPE_ALL}}) {
      if (!refused.empty()) break;
      for (cl_platform_id platform : std::span(platforms).first(std::min(platform_count, kMost))) {
        std::array<cl_device_id, kMost> devices{};
        cl_uint count = 0;
        if (cl_.GetDeviceIDs(platform, type, kMost, devices.data(), &count) != CL_SUCCESS) continue;
        for (cl_device_id device : std::span(devices).first(std::min(count, kMost))) {
          if (is_suitable(device)) return device;
          refused.push_back(name_of(device));
        }
      }
    }
    throw Error(
        ErrorKind::FailedPrecondition,
        fmt::format("none of the {} OpenCL drivers here has a device with shared virtual memory, {} threads in a "
                    "group and {} bytes of local memory{}{}",
                    platform_count, kLeast.threads, kLeast.shared_bytes,
                    refused.empty() ? "" : "; not enough: ", fmt::join(refused, ", ")));
  }

  void transfer(cl_bool blocking, void* to, const void* from, int64_t bytes) {
    if (bytes > 0 && to != from)
      check(cl_.EnqueueSVMMemcpy(queue_, blocking, to, from, bytes, 0, nullptr, nullptr), "copying");
  }

  std::byte* allocate(int64_t bytes) override {
    if (const auto most = property<cl_ulong>(device_, CL_DEVICE_MAX_MEM_ALLOC_SIZE); bytes > most) {
      throw Error(ErrorKind::OutOfMemory,
                  fmt::format("out of memory on {}: its driver allows {} bytes in one piece, and {} are needed",
                              description(), most, bytes));
    }
    return static_cast<std::byte*>(cl_.SVMAlloc(context_, CL_MEM_READ_WRITE, bytes, kAlignment));
  }
  void release(std::byte* data) override { cl_.SVMFree(context_, data); }

  std::unique_ptr<Fence> fence() override {
    auto marker = std::make_unique<Marker>(cl_, queue_);
    flush();
    return marker;
  }

  static constexpr GpuLimits kLeast;

  Api cl_;
  cl_device_id device_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  std::mutex arguments_mutex_;
  uint64_t launches_ = 0;
};

}  // namespace

std::unique_ptr<Driver> open_opencl() { return std::make_unique<OpenCl>(); }

}  // namespace hotforge::drivers
