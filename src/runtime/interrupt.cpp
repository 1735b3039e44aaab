#include "runtime/interrupt.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>

#include "support/cpu.h"

namespace hotforge::runtime {
namespace {

const std::atomic<int32_t> never{0};
std::atomic<int32_t> raised{0};
std::atomic<sem_t*> signal_listener{nullptr};
thread_local const std::atomic<int32_t>* cancellation = nullptr;

// Only the main thread changes these.
/// The handler that ours replaced, and the one that it replaced before that.
std::array<struct sigaction, 2> replaced_handlers;
int watches = 0;
/// Set while our handler is to stay.
std::optional<Interrupts> lasting;

void on_interrupt(int signal, siginfo_t* info, void* context) {
  // A handler that was installed over ours may pass the signal on to ours, which since then has replaced it in turn.
  static std::atomic<size_t> depth{0};
  if (const size_t level = depth++;
      level < replaced_handlers.size() && replaced_handlers[level].sa_handler != SIG_DFL) {
    const struct sigaction& next = replaced_handlers[level];
    (next.sa_flags & SA_SIGINFO) != 0 ? next.sa_sigaction(signal, info, context) : next.sa_handler(signal);
  }
  --depth;
  raised = 1;
  if (sem_t* listener = signal_listener) sem_post(listener);
}

enum class Handler : uint8_t { None, New, Ours };

Handler install_handler() {
  struct sigaction current{};
  if (gettid() != getpid() || sigaction(SIGINT, nullptr, &current) != 0) return Handler::None;
  if (current.sa_handler == SIG_DFL || current.sa_handler == SIG_IGN) return Handler::None;
  if (current.sa_sigaction == on_interrupt) return Handler::Ours;
  if (current.sa_handler != replaced_handlers[0].sa_handler) replaced_handlers[1] = replaced_handlers[0];
  replaced_handlers[0] = current;
  lasting.reset();
  current.sa_sigaction = on_interrupt;
  current.sa_flags |= SA_SIGINFO;
  return sigaction(SIGINT, &current, nullptr) == 0 ? Handler::New : Handler::None;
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

bool python_has_own_handler() {
  auto* const initialised = python_function<int()>("Py_IsInitialized");
  if (initialised == nullptr || initialised() == 0) return false;
  const int lock = python_function<int()>("PyGILState_Ensure")();
  bool is_own = true;
  if (void* module = python_function<void*(const char*)>("PyImport_ImportModule")("_signal")) {
    void* usual = python_function<void*(void*, const char*)>("PyObject_GetAttrString")(module, "default_int_handler");
    void* current = python_function<void*(void*, const char*, const char*, ...)>("PyObject_CallMethod")(
        module, "getsignal", "i", SIGINT);
    is_own = current != usual;
    for (void* object : {module, usual, current}) python_function<void(void*)>("Py_DecRef")(object);
  }
  python_function<void()>("PyErr_Clear")();
  python_function<void(int)>("PyGILState_Release")(lock);
  return is_own;
}

}  // namespace

InterruptWatch::InterruptWatch(bool wanted) : flag_(cancellation != nullptr ? cancellation : &never) {
  if (!wanted || cancellation != nullptr) return;
  const Handler handler = install_handler();
  if (handler == Handler::None) return;
  flag_ = &raised;
  installed_ = handler == Handler::New;
  // A callback may have started this call inside another.
  if (watches++ == 0) raised = 0;
}

InterruptWatch::~InterruptWatch() {
  if (flag_ != &raised) return;
  --watches;
  struct sigaction replaced{};
  if (!installed_ || lasting || sigaction(SIGINT, replaced_handlers.data(), &replaced) != 0) return;
  // A callback may have installed a handler of its own meanwhile.
  if (replaced.sa_sigaction != on_interrupt) sigaction(SIGINT, &replaced, nullptr);
}

Interrupts keep_watching_interrupts(sem_t& listener) {
  if (install_handler() == Handler::None) return Interrupts::Unseen;
  signal_listener = &listener;
  // Whoever changes Python's handler replaces ours too, so the answer holds for as long as ours is there.
  if (!lasting) lasting = python_has_own_handler() ? Interrupts::Handled : Interrupts::Stop;
  return *lasting;
}

void InterruptWatch::handle() {
  if (cancellation != nullptr) throw Interrupted();
  raised = 0;
  if (!python_goes_on()) throw Interrupted();
}

Cancellation::Cancellation(const std::atomic<int32_t>& flag) { cancellation = &flag; }
Cancellation::~Cancellation() { cancellation = nullptr; }

}  // namespace hotforge::runtime
