// Keeps our threads and LAPACK's own from multiplying, which would be slow and can exhaust
// OpenBLAS's buffers. Only one of the two levels is parallel at a time.
#pragma once

namespace jax_sla {

// Looks for a thread setting in the library that holds `routine`, and in those that it links.
void find_thread_control(const void* routine);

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

}  // namespace jax_sla
