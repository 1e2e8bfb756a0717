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
// condition estimates, and then zeros if the array was sized for a larger layout.
struct StoredFactors {
  static constexpr int kEstimates = 2;

  void* numbers = nullptr;
  FactorTag* tags = nullptr;
  int64_t stride = 0;

  constexpr explicit operator bool() const { return tags != nullptr; }
};

// The numbers in one member's factor: L, and U unless it mirrors L. A dense or blocked one is
// followed by its pivots.
inline int64_t factor_size(const Plan& plan, Structure structure) {
  if (plan.is_dense()) return plan.size() * (plan.size() + 1);
  return plan.triangle_size() * (structure == Structure::kGeneral ? 2 : 1) +
         (plan.is_blocked() ? plan.size() : 0);
}

}  // namespace jax_sla
