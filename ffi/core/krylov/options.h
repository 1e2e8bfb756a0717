#pragma once

#include "core/preconditioners/kind.h"

namespace jax_sla {

// The values are shared with `_sparse/krylov/options.py`.
enum class Recurrence : int32_t {
  kCg = 0,
  kBicgstab = 1,
  kGmres = 2,
  kMinres = 3,
  kLsqr = 4,
  kLsmr = 5,
};

struct KrylovOptions {
  Recurrence recurrence = Recurrence::kCg;
  PreconditionerChoice preconditioner;
  double rtol = 0, atol = 0;
  int32_t max_iterations = 0;
  int64_t restart = 1;
  int64_t damping_rows = 0;  // the last rows of A, which the reported residual leaves out

  bool is_least_squares() const {
    return recurrence == Recurrence::kLsqr || recurrence == Recurrence::kLsmr;
  }
};

}  // namespace jax_sla
