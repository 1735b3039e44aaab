#pragma once

#include <string>

#include "drivers/cuda_abi.h"
#include "kernel/work.h"

namespace hotforge::drivers::cuda {

/// The driver's functions, and the primary context of the first device.
class Context : public DriverApi {
 public:
  /// While one exists, the context is this thread's. Whichever another library had chosen comes back afterwards.
  class Current {
   public:
    explicit Current(const Context& cu);
    ~Current();
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;

   private:
    const Context& cu_;
  };

  Context();

  void check(Status status, std::string_view doing, ErrorKind kind = ErrorKind::Internal) const;

  template <class... Parameters, class... Arguments>
  void call(std::string_view doing, Status (*function)(Parameters...), Arguments... arguments) const {
    const Current current(*this);
    check(function(arguments...), doing);
  }

  /// For destructors. A context that has failed stays failed, so the next call reports it.
  void dispose(Status (*destroy)(Handle), Handle handle) const noexcept;

  std::string name;
  int version = 0;  ///< The newest CUDA that the driver runs, as in 12030 for 12.3.
  GpuLimits limits;

 private:
  Handle context_ = nullptr;
};

}  // namespace hotforge::drivers::cuda
