// The order of attempts of the pivoting factorisations, which take over when static pivots fail.
#pragma once

#include "core/checks/probe.h"
#include "core/direct/matched_scaling.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// One way to factor. The plain one nearly always succeeds. Rebalancing the scales tells a badly
// scaled matrix from a singular one.
struct Attempt {
  bool escapes_growth;  // avoids the growth that pivoting by columns can suffer
  bool rebalanced;
};

// Factors in one way after another, until `solve(verdict)` says that no system is left. `load()`
// restores the unscaled matrix.
template <class Matrix, class Scaling, class Factor, class Probe, class Solve>
JAX_SLA_ANYWHERE void try_in_turn(const Matrix& matrix, Scaling& scaling, Factor& factor,
                                  const Probe& probe, const auto& load, const Solve& solve) {
  bool probe_fits_scaling = false, has_iterate = false;
  for (int k = 0; k < 4; ++k) {
    const Attempt attempt{k % 2 == 1, k >= 2};
    if (attempt.rebalanced) {
      if (!probe_fits_scaling) return;
      probe_fits_scaling = false;
      load();
      scaling.rebalance(probe.z);
    }
    if (!factor.factor(attempt)) continue;
    // There is no first probe to start from, so this takes two steps.
    set_to_zero(matrix.team(), matrix.size(), probe.z);
    typename Matrix::X score = 0;
    for (int step = 0; step < 2; ++step) score = probe.sharpen(matrix, factor).singularity_score();
    const bool trusted = score < kSingularFrom<decltype(score)>;
    probe_fits_scaling = true;
    // A singular matrix gets one solve too, for callers who keep the last iterate.
    if ((trusted || !has_iterate) && solve(trusted ? Status::kSuccess : Status::kSingular)) return;
    has_iterate = true;
  }
}

// Whether another attempt might do better.
constexpr bool is_unsettled(Status status) {
  return status == Status::kHasNoFactor || status == Status::kSingular ||
         status == Status::kBreakdown || status == Status::kIllConditioned;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
