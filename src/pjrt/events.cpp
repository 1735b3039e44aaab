#include "pjrt/objects.h"

void PJRT_Event::Signal::fire(std::optional<PJRT_Error> error) {
  std::vector<std::function<void()>> waiting;
  {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(fired_, true)) error_ = std::move(error);
    waiting.swap(callbacks_);
  }
  changed_.notify_all();
  for (const auto& callback : waiting) callback();
}

bool PJRT_Event::Signal::has_fired() {
  const std::lock_guard lock(mutex_);
  return fired_;
}

void PJRT_Event::Signal::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return fired_; });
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
