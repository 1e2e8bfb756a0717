#pragma once

#include <cstdint>

#include "core/analysis/plan.h"

namespace jax_sla {

// What the caller claims about the matrix. The values are shared with
// `_direct/factorisation.py`.
enum class Structure : int32_t {
  kGeneral = 0,
  kSymmetric = 1,
  kHermitian = 2,
  kPositiveDefinite = 3,  // and Hermitian
};

constexpr bool is_self_adjoint(Structure structure) { return structure >= Structure::kHermitian; }

// The numbers that follow a stored factor: the `Verdict` of `checks/verdict.h`.
inline constexpr int kVerdictSize = 3;

// The numbers in one member's factor: L, and U unless it mirrors L. A dense or blocked one is
// followed by its pivots.
inline int64_t factor_size(const Plan& plan, Structure structure) {
  if (plan.is_dense()) return plan.size() * (plan.size() + 1);
  return plan.triangle_size() * (structure == Structure::kGeneral ? 2 : 1) +
         (plan.is_blocked() ? plan.size() : 0);
}

}  // namespace jax_sla
