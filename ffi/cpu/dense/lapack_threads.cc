// Finds the thread setting of MKL or OpenBLAS, and changes it under a lock.
#include "cpu/dense/lapack_threads.h"

#include <dlfcn.h>

#include <condition_variable>
#include <mutex>
#include <string>

namespace jax_sla {
namespace {

struct Control {
  int (*get)() = nullptr;
  void (*set)(int) = nullptr;

  std::mutex mutex;
  std::condition_variable changed;
  int serial_turns = 0;
  bool threaded_turn = false;
  int saved_threads = 1;
};

// Never destroyed, since a solve may still be running while the process exits.
Control& control() {
  static Control* const instance = new Control;
  return *instance;
}

}  // namespace

void find_thread_control(const void* routine) {
  Dl_info found;
  void* library =
      dladdr(routine, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (!library) return;
  const auto getter = [&](const std::string& name) {
    return reinterpret_cast<int (*)()>(dlsym(library, name.c_str()));
  };
  const auto adopt = [&](const std::string& get, const std::string& set) {
    void* setter = dlsym(library, set.c_str());
    if (!setter || !getter(get)) return;
    control().get = getter(get);
    control().set = reinterpret_cast<void (*)(int)>(setter);
  };
  adopt("MKL_Get_Max_Threads", "MKL_Set_Num_Threads");
  for (const std::string prefix : {"openblas_", "scipy_openblas_"}) {
    // Only the build on POSIX threads has one setting for all callers.
    const auto threading = getter(prefix + "get_parallel");
    if (threading && threading() == 1)
      adopt(prefix + "get_num_threads", prefix + "set_num_threads");
  }
}

// SciPy's OpenBLAS has buffers for 64 threads, which other callers share.
int most_lapack_callers() { return control().set ? 32 : 1; }

LapackTurn::LapackTurn(Kind kind) : kind_(control().set ? kind : kNone) {
  if (kind_ == kNone) return;
  Control& state = control();
  std::unique_lock lock(state.mutex);
  state.changed.wait(
      lock, [&] { return !state.threaded_turn && (kind_ == kSerial || state.serial_turns == 0); });
  if (kind_ == kThreaded) {
    state.threaded_turn = true;
  } else if (state.serial_turns++ == 0) {
    state.saved_threads = state.get();
    state.set(1);
  }
}

LapackTurn::~LapackTurn() {
  if (kind_ == kNone) return;
  Control& state = control();
  const std::lock_guard lock(state.mutex);
  if (kind_ == kThreaded) {
    state.threaded_turn = false;
  } else if (--state.serial_turns == 0) {
    state.set(state.saved_threads);
  }
  state.changed.notify_all();
}

}  // namespace jax_sla
