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

  constexpr int64_t undamped(int64_t rows) const {
    return rows > damping_rows ? rows - damping_rows : 0;
  }
  constexpr bool is_least_squares() const {
    return recurrence == Recurrence::kLsqr || recurrence == Recurrence::kLsmr;
  }
};

inline void check_suitable(const KrylovOptions& options, const RowPlan& plan) {
  const PreconditionerKind kind = options.preconditioner.kind;
  const bool is_least_squares = options.is_least_squares();
  const bool suits = kind == PreconditionerKind::kIdentity ||
                     (kind == PreconditionerKind::kUnitNorms) == is_least_squares;
  if (!suits || (!is_least_squares && plan.plain.size() != plan.transposed.size())) {
    throw std::invalid_argument("the method does not suit this shape or preconditioner");
  }
}

}  // namespace jax_sla
