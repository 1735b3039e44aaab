#include "runtime/interrupt.h"

#include <dlfcn.h>
#include <unistd.h>

#include <csignal>

#include "support/cpu.h"

namespace hotforge::runtime {
namespace {

const std::atomic<int32_t> never{0};
std::atomic<int32_t> raised{0};
struct sigaction previous;
thread_local const std::atomic<int32_t>* cancellation = nullptr;

void on_interrupt(int signal, siginfo_t* info, void* context) {
  (previous.sa_flags & SA_SIGINFO) != 0 ? previous.sa_sigaction(signal, info, context) : previous.sa_handler(signal);
  raised = 1;
}

template <class Function>
Function* python_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

/// Python runs its handlers only when asked. One that raises is armed again, so that its exception reaches the caller
/// once this call has returned.
bool python_goes_on() {
  auto* const initialised = python_function<int()>("Py_IsInitialized");
  if (initialised == nullptr || initialised() == 0) return false;
  const FloatMode mode(FloatMode::Subnormals::Keep);
  const int lock = python_function<int()>("PyGILState_Ensure")();
  const bool goes_on = python_function<int()>("PyErr_CheckSignals")() == 0;
  if (!goes_on) {
    python_function<void()>("PyErr_Clear")();
    python_function<void()>("PyErr_SetInterrupt")();
  }
  python_function<void(int)>("PyGILState_Release")(lock);
  return goes_on;
}

}  // namespace

InterruptWatch::InterruptWatch(bool wanted) : flag_(&never) {
  if (!wanted) return;
  if (cancellation != nullptr) flag_ = cancellation;
  struct sigaction current{};
  if (cancellation != nullptr || gettid() != getpid() || sigaction(SIGINT, nullptr, &current) != 0) return;
  if (current.sa_handler == SIG_DFL || current.sa_handler == SIG_IGN) return;
  flag_ = &raised;
  // A callback may have started this call inside another.
  if (current.sa_sigaction == on_interrupt) return;
  raised = 0;
  previous = current;
  current.sa_sigaction = on_interrupt;
  current.sa_flags |= SA_SIGINFO;
  installed_ = sigaction(SIGINT, &current, nullptr) == 0;
}

InterruptWatch::~InterruptWatch() {
  struct sigaction replaced{};
  if (!installed_ || sigaction(SIGINT, &previous, &replaced) != 0) return;
  // A callback may have installed a handler of its own meanwhile.
  if (replaced.sa_sigaction != on_interrupt) sigaction(SIGINT, &replaced, nullptr);
}

void InterruptWatch::handle() {
  if (cancellation != nullptr) throw Interrupted();
  raised = 0;
  if (!python_goes_on()) throw Interrupted();
}

Cancellation::Cancellation(const std::atomic<int32_t>& flag) { cancellation = &flag; }
Cancellation::~Cancellation() { cancellation = nullptr; }

}  // namespace hotforge::runtime
