#pragma once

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

/// On the CPU all work is done by the time its call returns. Only a GPU, and the release of borrowed host memory, are
/// ever waited for.
struct PJRT_Event {
  class Signal {
   public:
    void fire(std::optional<PJRT_Error> error = std::nullopt);
    bool has_fired();
    void wait();
    void when_fired(std::function<void()> callback);
    /// Once it has fired.
    const std::optional<PJRT_Error>& error() const { return error_; }

   private:
    std::mutex mutex_;
    std::condition_variable changed_;
    bool fired_ = false;
    std::optional<PJRT_Error> error_;
    std::vector<std::function<void()>> callbacks_;
  };

  std::shared_ptr<Signal> signal;  ///< Null if it is already ready.
  std::optional<PJRT_Error> error;
};
