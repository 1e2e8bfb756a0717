// The verdict on a factor: a Status in each lane, and the matrix's condition estimates. A factor
// that the probe cannot clear gets kNeedsPivoting.
#pragma once

#include "core/checks/probe.h"
#include "core/direct/structure.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class X>
struct Verdict {
  X status, condition, transposed_condition;

  JAX_SLA_INLINE X condition_of(bool transpose) const {
    return transpose ? transposed_condition : condition;
  }

  // As it follows a stored factor, where it must be finite.
  JAX_SLA_INLINE X stored_condition(bool transpose) const {
    return select(status == 0, smaller(condition_of(transpose), splat<X>(Limits<X>::max())), X{});
  }
};

// What can be said without a probe.
template <class P>
JAX_SLA_ANYWHERE Real<P> first_status(Structure structure, Findings<P> findings,
                                      PivotExtremes<Real<P>> pivots) {
  using X = Real<P>;
  X status = status_code<X>(Status::kSuccess);
  if (structure == Structure::kPositiveDefinite) {
    status = select(pivots.least > 0, status, status_code<X>(Status::kNotPositiveDefinite));
  }
  status = select(findings.has_structure, status, status_code<X>(Status::kNotSymmetric));
  return select(findings.finite, status, status_code<X>(Status::kNonFinite));
}

// Without a transposed solve, only a bound is known for the transpose: the 1-norm of an inverse is
// at most n times its infinity norm.
template <class X>
JAX_SLA_INLINE Verdict<X> one_sided_verdict(Structure structure, int64_t n, X status, X condition) {
  const auto factor = static_cast<Float<X>>(structure == Structure::kGeneral ? n : 1);
  return {status, condition, condition * factor};
}

// For the lanes that the first probe has not cleared.
template <class X, class Probe, class Matrix, class Factor>
JAX_SLA_OUTLINED void probe_again(Verdict<X>& verdict, Mask<X> is_unclear, Mask<X> has_small_pivot,
                                  const Probe& probe, const Matrix& matrix, const Factor& factor) {
  const ProbeSizes<X> sharp = probe.sharpen(matrix, factor);
  Mask<X> clear = sharp.singularity_score() < kSingularFrom<X>;
  if (matrix.team().any(is_unclear & clear & has_small_pivot)) {
    const X miss = probe.repeat_on_residual(matrix, factor, sharp.miss).miss;
    clear = clear & ((miss < kSingularFrom<X>) | !has_small_pivot);
  }
  const X condition = select(is_unclear, sharp.condition, X{});
  verdict = {select(is_unclear & !clear, status_code<X>(Status::kNeedsPivoting), verdict.status),
             larger(verdict.condition, condition), larger(verdict.transposed_condition, condition)};
}

// `probe` has been solved for along with the factorisation. If transposed solves may follow, they
// get an estimate of their own, unless the bound is already far too small to matter.
template <class P, class Probe, class Matrix, class Factor>
JAX_SLA_ANYWHERE Verdict<Real<P>> probed_verdict(Structure structure, Findings<P> findings,
                                                 PivotExtremes<Real<P>> pivots, const Probe& probe,
                                                 const Matrix& matrix, const Factor& factor,
                                                 bool may_transpose, bool has_residual = false) {
  using X = Real<P>;
  const ProbeSizes<X> first = probe.measure(matrix, has_residual);
  const X margin =
      select(pivots.least > 0, splat<X>(kConditionMargin<X>), splat<X>(kIndefiniteMargin));
  Verdict<X> verdict =
      one_sided_verdict(structure, matrix.size(), first_status(structure, findings, pivots),
                        first.condition * margin);
  const Mask<X> is_sound = verdict.status == 0;
  if (may_transpose && structure == Structure::kGeneral) {
    X& bound = verdict.transposed_condition;
    const Mask<X> matters = is_sound & (bound * (16 * Limits<X>::epsilon()) > kTargetError<X>);
    if (matrix.team().any(matters)) {
      const X estimate = probe.transposed_condition(matrix, factor) * margin;
      bound = select(matters, estimate, bound);
    }
  }
  const Mask<X> has_small_pivot = !(pivots.smallest > kRootEpsilon<X>);
  const Mask<X> is_unclear =
      is_sound & (has_small_pivot | !(first.singularity_score() < kClearAtOnceBelow<X>));
  if (matrix.team().any(is_unclear)) {
    probe_again(verdict, is_unclear, has_small_pivot, probe, matrix, factor);
  }
  return verdict;
}

// From the status in a factor's tag, and its condition estimates `stored(0)` and `stored(1)`. They
// have been in the caller's hands, so any value that makes no sense means "unknown".
template <class P, class Stored>
JAX_SLA_ANYWHERE Verdict<Real<P>> recalled_verdict(Structure structure, Findings<P> findings,
                                                   Real<P> claimed, const Stored& stored) {
  using X = Real<P>;
  const X sound = status_code<X>(Status::kSuccess), own = first_status(structure, findings, {});
  const X indefinite = status_code<X>(Status::kNotPositiveDefinite);
  const X recalled = select((claimed == sound) | (claimed == indefinite), claimed,
                            status_code<X>(Status::kNeedsPivoting));
  const auto estimate = [&](int k) {
    const X value = real_part(stored(k));
    return select(value > 0, value, splat<X>(Limits<X>::infinity()));
  };
  return {select(own == sound, recalled, own), estimate(0), estimate(1)};
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
