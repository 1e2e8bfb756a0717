// Wraps Python's handler of SIGINT, and queues warnings for its main thread.
#include "cpu/interpreter.h"

#include <signal.h>

#include <memory>

#include "cpu/bindings.h"

namespace jax_sla {
namespace {

using Clock = Interruptible::Clock;

// These are set at import, and never released.
nb::handle get_signal, default_int_handler, issue_warning;
unsigned long main_thread;

std::atomic<void (*)(int)> python_handler{nullptr};
std::atomic<bool> raises_keyboard_interrupt{false}, may_be_pending{false};
std::atomic<Interruptible::Time> last_listened, last_run_start;
std::atomic<int64_t> last_run{0};

void on_sigint(int number) {
  if (raises_keyboard_interrupt) {
    Interruptible::request();
    may_be_pending = true;
  }
  python_handler.load()(number);
}

// Only the first handler that we meet is ever wrapped. Another library's may call ours in turn.
bool is_to_be_wrapped(const struct sigaction& action) {
  const auto handler = action.sa_handler;
  const bool is_plain = !(action.sa_flags & SA_SIGINFO) && handler != SIG_DFL && handler != SIG_IGN;
  return is_plain && (!python_handler || handler == python_handler);
}

// Whether the main thread, which this must be, has yet to act on a SIGINT.
bool is_sigint_pending() {
  const nb::gil_scoped_acquire locked;
  const bool is_pending = PyOS_InterruptOccurred();
  if (is_pending) PyErr_SetInterrupt();  // asking has cleared it
  return is_pending;
}

}  // namespace

void listen_for_ctrl_c() {
  struct sigaction action;
  const auto is_needed = [&] {
    return sigaction(SIGINT, nullptr, &action) == 0 && is_to_be_wrapped(action);
  };
  if (!is_needed() || !Py_IsInitialized()) return;
  // With the lock held, no Python code can change the handler meanwhile.
  const nb::gil_scoped_acquire locked;
  if (!is_needed()) return;
  raises_keyboard_interrupt = get_signal(SIGINT).is(default_int_handler);
  python_handler = std::exchange(action.sa_handler, on_sigint);
  sigaction(SIGINT, &action, nullptr);
}

Interruptible interruptible_call(int64_t run) {
  const auto now = Clock::now();
  // Listening takes a system call, which the smallest solves would notice.
  if (now > last_listened.load() + std::chrono::milliseconds(1)) {
    last_listened = now;
    listen_for_ctrl_c();
  }
  if (run != 0 && run != last_run) last_run_start = now, last_run = run;
  const bool is_main = PyThread_get_thread_ident() == main_thread;
  if (is_main && may_be_pending) {
    if (is_sigint_pending()) throw Interrupted();
    may_be_pending = false;
  }
  // Python's other threads never get a KeyboardInterrupt, so their work goes on.
  if (!is_main && PyGILState_GetThisThreadState()) return Interruptible(Interruptible::kNever);
  return Interruptible(run != 0 ? last_run_start.load() : now);
}

void warn_soon(std::string message) {
  const auto issue = [](void* given) {
    const std::unique_ptr<std::string> text(static_cast<std::string*>(given));
    return nb::steal(PyObject_CallFunction(issue_warning.ptr(), "s", text->c_str())) ? 0 : -1;
  };
  // Python's queue is short. If it is full, enough warnings are waiting.
  auto text = std::make_unique<std::string>(std::move(message));
  if (Py_IsInitialized() && Py_AddPendingCall(issue, text.get()) == 0) text.release();
}

void bind_interpreter(nb::module_& module) {
  // The wrappers in `signal` are Python code, which would act on a pending signal.
  const nb::module_ signals = nb::module_::import_("_signal");
  get_signal = nb::getattr(signals, "getsignal").release();
  default_int_handler = nb::getattr(signals, "default_int_handler").release();
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  module.def("listen_for_ctrl_c", &listen_for_ctrl_c);
  module.def("warn_by", [](nb::callable function) { issue_warning = function.release(); });
}

}  // namespace jax_sla
