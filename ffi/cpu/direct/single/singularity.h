// Names a singular matrix from the factor at hand, so that no other scalings and pivots are tried.
//
// Those could help in two ways. Other pivots could avoid growth, but a factor whose backward error
// is a few eps has none. Other scales could lower the condition number, but not below the spectral
// radius of |A^-1| |A|. The probe's z is nearly a null vector, so solving for |A| |z| shows that
// radius. A matrix that is only badly scaled has its left and right null vectors in different
// places, and that solve then gives far less than the probe did.
#pragma once

#include "core/checks/probe.h"
#include "cpu/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// For one system, whose probe has been sharpened and has failed. It overwrites the probe.
template <class V, class Matrix, class Factor>
[[gnu::noinline]] bool is_singular_in_any_scaling(const Probe<V>& probe, const Matrix& matrix,
                                                  const Factor& factor) {
  using X = Real<V>;
  if (matrix.matrix.size() < kLeastOrderNamedAtOnce) return false;
  const auto team = matrix.team();
  const int64_t n = matrix.size();
  const ProbeSizes<X> first = probe.sharpen(matrix, factor);
  const auto is_stably_singular = [](ProbeSizes<X> found) {
    return any_lane((found.condition * Limits<V>::epsilon() >=
                     kSingularFrom<V>)&(found.backward_error() <= kStableBackwardError<V>));
  };
  if (!is_stably_singular(first)) return false;

  Arena arena;
  X* const size = arena.take<X>(n);
  V *const zero = arena.take<V>(n), *const before = arena.take<V>(n);
  set_to_zero(team, n, zero);
  // Two steps, since the first may only pass from one null vector to another.
  for (int step = 0; step < 2; ++step) {
    const X unit = reciprocal(peak_of(team, n, probe.z));
    team.for_each(n, [&](int64_t i) { before[i] = probe.z[i] * unit; });
    find_residual(matrix, false, zero, before, probe.residual, size);
    team.for_each(n,
                  [&](int64_t i) { probe.z[i] = probe.p[i] = signed_like(probe.p[i], size[i]); });
    factor.solve(probe.z, false);
    const ProbeSizes<X> next = probe.measure(matrix);
    // Growth that only passes from one place to the next adds nothing to the radius.
    const auto in_place = tally<Largest<X>>(team, n, [&](Largest<X>& total, int64_t i) {
      total.add(magnitude(before[i]) * magnitude(probe.z[i]));
    });
    if (!is_stably_singular(next) ||
        any_lane(next.condition < first.condition * kLeastOverlap<V>) ||
        any_lane(in_place.value < next.condition / 8)) {
      return false;
    }
  }
  return true;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
