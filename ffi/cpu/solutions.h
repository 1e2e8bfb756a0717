// Where a solve puts its results, whatever the method.
#pragma once

#include <algorithm>

#include "core/number.h"
#include "core/status.h"

namespace jax_sla {

// What a failed system's x holds. The values are shared with `_solving/failure.py`.
enum class FailureFill : int32_t {
  kNan = 0,
  kLastIterate = 1,
  kNanUnlessZero = 2,  // for derivatives: a zero right-hand side gives zero whatever A is
};

// Buffers for each system of a batch; x has a row for each, and `residual` is real.
struct Solutions {
  void* x;
  Status* status;
  int32_t* iterations;
  void* residual;
  bool* pivoted;
};

// Applies `fill` to a failed system whose x holds its last iterate.
template <class T>
void fill_failed(FailureFill fill, const T* b, int64_t m, T* x, int64_t n) {
  if (fill == FailureFill::kLastIterate) return;
  const bool spared = fill == FailureFill::kNanUnlessZero && std::all_of(b, b + m, is_zero<T>);
  std::fill_n(x, n, spared ? T{} : T{} * Limits<T>::quiet_NaN());
}

}  // namespace jax_sla
