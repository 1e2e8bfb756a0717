// What running native code needs from Python: to learn of Ctrl-C, and to issue warnings.
#pragma once

#include <string>

#include "core/interrupt.h"

namespace jax_sla {

// Puts a handler of SIGINT in front of Python's own, unless it is there already. Python still sees
// every signal, and `signal.signal` removes ours again.
void listen_for_ctrl_c();

// Begins a call that Ctrl-C ends, if Python answers it with a KeyboardInterrupt. Throws
// `Interrupted` if Python is waiting to do so on this very thread.
// Calls with the same `run`, unless that is 0, count as one piece of work, like those of a scan.
Interruptible interruptible_call(int64_t run = 0);

// Has Python's main thread issue a warning when it next runs. Any thread may call this.
void warn_soon(std::string message);

}  // namespace jax_sla
