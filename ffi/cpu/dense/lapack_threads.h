// Keeps our threads and LAPACK's own from multiplying, which would be slow and can exhaust
// OpenBLAS's buffers. Only one of the two levels is parallel at a time.
#pragma once

#include <functional>
#include <string>

namespace jax_sla {

// Looks for a thread setting among LAPACK's symbols. No turn may be under way.
void find_thread_control(const std::function<void*(const std::string&)>& find);

// How many of our threads may call LAPACK at once.
int most_lapack_callers();

// Hold one while calling LAPACK. Serial turns overlap each other, and hold LAPACK to one thread.
// A threaded turn waits until it is alone, so its rounding does not depend on what else runs.
class LapackTurn {
 public:
  enum Kind { kNone, kSerial, kThreaded };

  explicit LapackTurn(Kind kind);
  LapackTurn(const LapackTurn&) = delete;
  LapackTurn& operator=(const LapackTurn&) = delete;
  ~LapackTurn();

 private:
  Kind kind_;
};

// Surrounds each call. Where every thread has its own setting, this makes a serial turn hold.
class LapackCall {
 public:
  LapackCall();
  LapackCall(const LapackCall&) = delete;
  LapackCall& operator=(const LapackCall&) = delete;
  ~LapackCall();

 private:
  int saved_ = 1;
};

}  // namespace jax_sla
