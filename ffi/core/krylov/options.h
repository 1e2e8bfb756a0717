// The options of a Krylov solve, as its kernels get them.
#pragma once

#include <algorithm>

#include "core/preconditioners/kind.h"

namespace jax_sla {

enum class Recurrence : int32_t { kCg, kBicgstab, kGmres, kMinres, kLsqr, kLsmr };

struct KrylovOptions {
  Recurrence recurrence = Recurrence::kCg;
  PreconditionerChoice preconditioner;
  double rtol = 0, atol = 0;
  int32_t max_iterations = 0;
  int64_t restart = 1;
  int64_t damping_rows = 0;      // the last rows of A, which the reported residual leaves out
  bool checks_error = false;     // as with the default tolerances
  bool checks_symmetry = false;  // for CG and MINRES
  int64_t parts = 1;             // that the pattern is known to fall into, apart from single nodes

  // The steps allowed for finding the rank, and again for checking the error once `rtol` is met.
  constexpr uint32_t checking_steps() const {
    return 2 * static_cast<uint32_t>(std::clamp(max_iterations, 100, 1 << 28));
  }
  constexpr int64_t undamped(int64_t rows) const {
    return rows > damping_rows ? rows - damping_rows : 0;
  }
  constexpr bool is_least_squares() const {
    return recurrence == Recurrence::kLsqr || recurrence == Recurrence::kLsmr;
  }
  constexpr bool needs_symmetry() const {
    return recurrence == Recurrence::kCg || recurrence == Recurrence::kMinres;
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
