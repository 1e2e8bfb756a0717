// Finds the thread setting of MKL, OpenBLAS or Accelerate, and changes it for the length of a turn.
#include "cpu/dense/lapack_threads.h"

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace jax_sla {
namespace {

// In each library, the value 1 means one thread.
struct Setting {
  int (*get)() = nullptr;
  void (*set)(int) = nullptr;

  explicit operator bool() const { return get && set; }
};

struct Control {
  Setting of_process, of_thread;
  bool allows_many_callers = false;

  std::mutex mutex;
  std::condition_variable changed;
  std::atomic<int> serial_turns = 0;
  bool threaded_turn = false;
  int saved_threads = 1;
};

// Never destroyed, since a solve may still be running while the process exits.
Control& control() {
  static Control* const instance = new Control;
  return *instance;
}

}  // namespace

void find_thread_control(const std::function<void*(const std::string&)>& find) {
  const auto setting = [&](const std::string& get, const std::string& set) {
    return Setting{reinterpret_cast<int (*)()>(find(get)),
                   reinterpret_cast<void (*)(int)>(find(set))};
  };
  Control& state = control();
  state.of_process = setting("MKL_Get_Max_Threads", "MKL_Set_Num_Threads");
  state.of_thread = setting("BLASGetThreading", "BLASSetThreading");  // Accelerate, from macOS 15
  for (const std::string prefix : {"openblas_", "scipy_openblas_"}) {
    // A build without threads may have no locks, so only those on POSIX threads and OpenMP count.
    const auto threading = reinterpret_cast<int (*)()>(find(prefix + "get_parallel"));
    const int kind = threading ? threading() : 0;
    if (kind == 1)
      state.of_process = setting(prefix + "get_num_threads", prefix + "set_num_threads");
    if (kind == 2) state.of_thread = setting("omp_get_max_threads", "omp_set_num_threads");
  }
  // An older Accelerate has no setting, but all its callers share the system's pool of threads.
  state.allows_many_callers = state.of_process || state.of_thread || find("dgemm$NEWLAPACK");
}

// SciPy's OpenBLAS has buffers for 64 threads, which other callers share.
int most_lapack_callers() { return control().allows_many_callers ? 32 : 1; }

LapackCall::LapackCall() {
  const Control& state = control();
  if (!state.of_thread || state.serial_turns == 0) return;
  saved_ = state.of_thread.get();
  state.of_thread.set(1);
}

LapackCall::~LapackCall() {
  if (saved_ != 1) control().of_thread.set(saved_);
}

LapackTurn::LapackTurn(Kind kind) : kind_(control().allows_many_callers ? kind : kNone) {
  if (kind_ == kNone) return;
  Control& state = control();
  std::unique_lock lock(state.mutex);
  state.changed.wait(
      lock, [&] { return !state.threaded_turn && (kind_ == kSerial || state.serial_turns == 0); });
  if (kind_ == kThreaded) {
    state.threaded_turn = true;
  } else if (state.serial_turns++ == 0 && state.of_process) {
    state.saved_threads = state.of_process.get();
    state.of_process.set(1);
  }
}

LapackTurn::~LapackTurn() {
  if (kind_ == kNone) return;
  Control& state = control();
  const std::lock_guard lock(state.mutex);
  if (kind_ == kThreaded) {
    state.threaded_turn = false;
  } else if (--state.serial_turns == 0 && state.of_process) {
    state.of_process.set(state.saved_threads);
  }
  state.changed.notify_all();
}

}  // namespace jax_sla
