#include "pjrt/objects.h"
#include "runtime/interrupt.h"

void PJRT_Event::Signal::fire(std::optional<PJRT_Error> error) {
  std::vector<std::function<void()>> waiting;
  {
    const std::lock_guard lock(mutex_);
    if (!fired_) error_ = std::move(error);
    fired_ = true;
    waiting.swap(callbacks_);
  }
  changed_.notify_all();
  for (const auto& callback : waiting) callback();
}

void PJRT_Event::Signal::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return has_fired(); });
}

void PJRT_Event::Signal::wait_or_interrupt() {
  if (has_fired()) return;
  const hotforge::runtime::InterruptWatch watch(true);
  for (;;) {
    if (watch.flag() != 0) hotforge::runtime::InterruptWatch::handle();
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, std::chrono::milliseconds(20), [&] { return has_fired(); })) return;
  }
}

void PJRT_Event::Signal::throw_if_failed() const {
  if (error_) throw hotforge::Error(static_cast<hotforge::ErrorKind>(error_->code), error_->message);
}

void PJRT_Event::Signal::when_fired(std::function<void()> callback) {
  std::unique_lock lock(mutex_);
  if (!fired_) return callbacks_.push_back(std::move(callback));
  lock.unlock();
  callback();
}

namespace hotforge::pjrt {
namespace {

void throw_if_failed(const PJRT_Event& event) {
  const std::optional<PJRT_Error>& error =
      event.signal && event.signal->has_fired() ? event.signal->error() : event.error;
  if (error) throw Error(static_cast<ErrorKind>(error->code), error->message);
}

}  // namespace

PJRT_Error describe_exception() {
  try {
    throw;
  } catch (const Interrupted&) {
    return {PJRT_Error_Code_CANCELLED, "The call that was to compute this buffer was interrupted."};
  } catch (const Error& error) {
    return {static_cast<PJRT_Error_Code>(error.kind()), error.what()};
  } catch (const std::bad_alloc&) {
    return {PJRT_Error_Code_RESOURCE_EXHAUSTED, "out of memory"};
  } catch (const std::exception& error) {
    return {PJRT_Error_Code_INTERNAL, fmt::format("bug in hotforge: {}", error.what())};
  } catch (...) {
    return {PJRT_Error_Code_INTERNAL, "an unknown exception"};
  }
}

PJRT_Event* ready_event() {
  static PJRT_Event ready;
  return &ready;
}

void call(PJRT_Event_Destroy_Args& args) {
  if (args.event != ready_event()) delete args.event;
}

void call(PJRT_Event_IsReady_Args& args) { args.is_ready = !use(args.event).signal || args.event->signal->has_fired(); }
void call(PJRT_Event_Error_Args& args) { throw_if_failed(use(args.event)); }

void call(PJRT_Event_Await_Args& args) {
  if (use(args.event).signal) args.event->signal->wait();
  throw_if_failed(*args.event);
}

void call(PJRT_Event_OnReady_Args& args) {
  const PJRT_Event& event = use(args.event);
  use(args.callback);
  const auto report = [callback = args.callback, user = args.user_arg](const std::optional<PJRT_Error>& error) {
    callback(error ? new PJRT_Error(*error) : nullptr, user);
  };
  if (!event.signal) return report(event.error);
  event.signal->when_fired([report, signal = event.signal.get()] { report(signal->error()); });
}

}  // namespace hotforge::pjrt
