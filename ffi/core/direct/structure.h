// What a direct method assumes of a matrix, and the arrays in which its factor is kept.
#pragma once

#include <cstdint>

#include "core/analysis/plan.h"
#include "core/status.h"

namespace jax_sla {

enum class Structure : int32_t { kGeneral, kSymmetric, kHermitian, kPositiveDefinite };

constexpr bool is_self_adjoint(Structure structure) { return structure >= Structure::kHermitian; }

// How the numbers of a factor are arranged. A kernel that meets another's layout factors anew.
enum class FactorLayout : int32_t {
  kEmpty,
  kSupernodal,  // of the CPU's lanes, and of a GPU's thread blocks
  kBlocked,
  kDense,
  kComposed,  // of the dense routines that are composed in JAX
};

inline FactorLayout layout_for(const Plan& plan) {
  if (plan.is_dense()) return FactorLayout::kDense;
  return plan.is_blocked() ? FactorLayout::kBlocked : FactorLayout::kSupernodal;
}

struct FactorTag {
  FactorLayout layout;
  Status status;
};

// The factors that outlive a call. Each member has a tag, and `stride` numbers: its factor, two
// condition estimates, any scales, and then zeros if the array was sized for a larger layout.
struct StoredFactors {
  static constexpr int kEstimates = 2;

  void* numbers = nullptr;
  FactorTag* tags = nullptr;
  int64_t stride = 0;

  constexpr explicit operator bool() const { return tags != nullptr; }
};

// The parts of one member's sparse factor: L, U unless it mirrors L, the pivots of a blocked one,
// and a copy of the outer entries.
template <class P>
struct FactorParts {
  P *lower, *upper, *pivots, *outer;

  FactorParts(const Plan& plan, Structure structure, P* numbers)
      : lower(numbers),
        upper(lower + (structure == Structure::kGeneral ? plan.triangle_size() : 0)),
        pivots(upper + plan.triangle_size()),
        outer(pivots + (plan.is_blocked() ? plan.size() : 0)) {}
};

// The numbers in one member's factor. A dense one is followed by its pivots.
inline int64_t factor_size(const Plan& plan, Structure structure) {
  if (plan.is_dense()) return plan.size() * (plan.size() + 1);
  return plan.triangle_size() * (structure == Structure::kGeneral ? 2 : 1) +
         (plan.is_blocked() ? plan.size() : 0) + std::ssize(plan.outer);
}

// After its estimates, a sparse factor has a number for each row, and if it is general for each
// column, as in `core/direct/stored_scales.h`.
inline int64_t stored_size(const Plan& plan, Structure structure) {
  const int64_t axes = plan.is_dense() ? 0 : structure == Structure::kGeneral ? 2 : 1;
  return factor_size(plan, structure) + StoredFactors::kEstimates + axes * plan.size();
}

}  // namespace jax_sla
