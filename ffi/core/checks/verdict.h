// The verdict on a factor: a Status in each lane. One that is in doubt gets kNeedsPivoting.
#pragma once

#include "core/checks/probe.h"
#include "core/direct/structure.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// What can be said without a probe.
template <class P>
JAX_SLA_ANYWHERE Real<P> first_verdict(Structure structure, Findings<P> findings,
                                       PivotExtremes<Real<P>> pivots) {
  using X = Real<P>;
  X verdict = status_code<X>(Status::kSuccess);
  if (structure == Structure::kPositiveDefinite) {
    verdict = select(pivots.least > 0, verdict, status_code<X>(Status::kNotPositiveDefinite));
  }
  verdict = select(findings.has_structure, verdict, status_code<X>(Status::kNotSymmetric));
  return select(findings.finite, verdict, status_code<X>(Status::kNonFinite));
}

// `probe` has been solved for along with the factorisation.
template <class X, class Probe, class Matrix, class Factor>
JAX_SLA_ANYWHERE X probed_verdict(X verdict, X smallest_pivot, const Probe& probe,
                                  const Matrix& matrix, const Factor& factor) {
  Mask<X> doubtful = (verdict == 0) & !probe.clears_at_a_glance(matrix, smallest_pivot);
  if (matrix.team().any(doubtful)) {
    doubtful = doubtful & !probe.clears_when_sharpened(matrix, factor);
  }
  return select(doubtful, status_code<X>(Status::kNeedsPivoting), verdict);
}

// Whether a stored factor is empty, or in another back end's layout. Then a solve makes its own.
template <class T>
JAX_SLA_ANYWHERE bool is_unusable(T last) {
  return real_part(last) == status_code<Real<T>>(Status::kHasNoFactor);
}

// A stored factor has been in the caller's hands, so any other number there means "unknown".
template <class P>
JAX_SLA_ANYWHERE Real<P> recalled_verdict(Structure structure, Findings<P> findings,
                                          Real<P> claimed) {
  using X = Real<P>;
  const X sound = status_code<X>(Status::kSuccess), own = first_verdict(structure, findings, {});
  const X indefinite = status_code<X>(Status::kNotPositiveDefinite);
  const X recalled = select((claimed == sound) | (claimed == indefinite), claimed,
                            status_code<X>(Status::kNeedsPivoting));
  return select(own == sound, recalled, own);
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
