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

/// All work is done by the time its call returns, so only the release of borrowed host memory is ever waited for.
struct PJRT_Event {
  class Signal {
   public:
    void fire();
    bool has_fired();
    void wait();
    void when_fired(std::function<void()> callback);

   private:
    std::mutex mutex_;
    std::condition_variable changed_;
    bool fired_ = false;
    std::vector<std::function<void()>> callbacks_;
  };

  std::shared_ptr<Signal> signal;  ///< Null if it is already ready.
  std::optional<PJRT_Error> error;
};
