// The check behind every SUCCESS, and iterative refinement for solutions that miss it.
#pragma once

#include "core/direct/residual.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

inline constexpr int kBackwardErrorEpsilons = 4;
inline constexpr int kMaxRefinements = 12;

template <class V>
struct SolveVectors {
  V *b, *x, *r, *spare;

  template <class Memory>
  SolveVectors(int64_t n, Memory& memory)
      : b(memory.template take<V>(n)),
        x(memory.template take<V>(n)),
        r(memory.template take<V>(n)),
        spare(memory.template take<V>(n)) {}
};

// max_i |r_i| / (|A_i| |x| + |b|): the normwise backward error once all rows have unit sums. It
// is no smaller than that of the scaled matrix as it stands.
template <class M>
struct BackwardError {
  const ScaledMatrix<M>& matrix;
  bool transpose;

  template <class V>
  Real<V> operator()(const SolveVectors<V>& v) const {
    const auto* weight = matrix.rows(transpose).weight;
    Peak<V> miss;
    Real<V> x_size{}, b_size{};
    for (int64_t i = 0, n = matrix.plan().size(); i < n; ++i) {
      miss.add(v.r[i] * weight[i]);
      x_size = larger(x_size, magnitude(v.x[i]));
      b_size = larger(b_size, magnitude(v.b[i]) * weight[i]);
    }
    return miss.value() / (x_size + b_size + Limits<V>::min());
  }
};

template <class V>
struct Refined {
  Mask<V> accurate;
  Real<V> steps;
};

// Improves x in the lanes of `wanted` until `measure(vectors)` is a few eps or stops halving, and
// leaves its residual in r. A lane that is done is left alone, so neighbours cannot change it.
template <class M, class V, class Factor, class Measure>
Refined<V> refine(const ScaledMatrix<M>& matrix, const Factor& factor, bool transpose,
                  const SolveVectors<V>& v, Mask<V> wanted, const Measure& measure) {
  using X = Real<V>;
  constexpr Float<V> kTolerance = kBackwardErrorEpsilons * Limits<V>::epsilon();
  find_residual(matrix, transpose, v.b, v.x, v.r);
  X error = measure(v), steps{};
  Mask<V> active = wanted & (error > (Factor::kAlwaysRefine ? 0 : kTolerance));
  for (int step = 1; step <= kMaxRefinements && any_lane(active); ++step) {
    factor.solve(v.r, transpose);
    for (int64_t i = 0, n = matrix.plan().size(); i < n; ++i) {
      v.x[i] = select(active, v.x[i] + v.r[i], v.x[i]);
    }
    find_residual_precisely(matrix, transpose, v.b, v.x, v.r, v.spare);
    // The first step corrects by a plain residual, which may have been mostly rounding error.
    const X goal = step == 1 ? splat<X>(1) : error / 2;
    error = select(active, measure(v), error);
    steps = select(active, splat<X>(step), steps);
    active = active & (error > kTolerance) & (error < goal);
  }
  return {error <= kTolerance, steps};
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
