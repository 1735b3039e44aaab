#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "pjrt/abi.h"

struct PJRT_Error {
  PJRT_Error_Code code;
  std::string message;
};

namespace hotforge::pjrt {
/// For the exception that is being handled.
PJRT_Error describe_exception();
}  // namespace hotforge::pjrt

struct PJRT_Event {
  class Signal {
   public:
    void fire(std::optional<PJRT_Error> error = std::nullopt);
    bool has_fired() const { return fired_; }
    void wait();
    /// The same, but Ctrl-C or the cancellation of this thread's call ends it, by throwing Interrupted.
    void wait_or_interrupt();
    /// Once it has fired.
    void throw_if_failed() const;
    void when_fired(std::function<void()> callback);
    /// Once it has fired.
    const std::optional<PJRT_Error>& error() const { return error_; }

   private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<bool> fired_{false};
    std::optional<PJRT_Error> error_;
    std::vector<std::function<void()>> callbacks_;
  };

  std::shared_ptr<Signal> signal;  ///< Null if it is already ready.
  std::optional<PJRT_Error> error;
};
