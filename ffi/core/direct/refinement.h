// The check behind every SUCCESS, and iterative refinement for solutions that miss it.
#pragma once

#include "core/across_lanes.h"
#include "core/direct/findings.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class V>
inline constexpr Float<V> kNormwiseTolerance = 4 * Limits<V>::epsilon();
// Loose enough that a stable factor meets it without refinement.
template <class V>
inline constexpr Float<V> kComponentwiseTolerance = 1024 * Limits<V>::epsilon();
inline constexpr int kMaxRefinements = 12;

template <class V>
struct SolveVectors {
  V *b, *x, *r, *spare;
  Real<V>* size;  // |b| + |A| |x|

  template <class Memory>
  SolveVectors(int64_t n, Memory& memory)
      : b(memory.template take<V>(n)),
        x(memory.template take<V>(n)),
        r(memory.template take<V>(n)),
        spare(memory.template take<V>(n)),
        size(memory.template take<Real<V>>(n)) {}
};

// Zero for a solution that passes two tests, and otherwise the normwise size of what fails them.
//
// - Normwise: |r_i| / (|A_i| |x| + |b|) is a few eps, as if all rows had unit sums.
// - Componentwise: |r_i| / (|A| |x| + |b|)_i is small. No scaling changes this one, so a large
//   unknown cannot hide an error in the small ones.
template <class Matrix>
struct Shortfall {
  const Matrix& matrix;
  bool transpose;

  template <class V>
  Real<V> operator()(const SolveVectors<V>& v) const {
    using X = Real<V>;
    constexpr Float<V> kUnderflow = Limits<V>::min() / Limits<V>::epsilon();
    const auto* weight = matrix.rows(transpose).weight;
    Peak<X> miss;
    X local_miss{}, x_size{}, b_size{};
    for (int64_t i = 0, n = matrix.size(); i < n; ++i) {
      const X r = magnitude(v.r[i]) + (kIsComplex<V> ? taint(v.r[i]) : X{}),
              weighted = r * weight[i];
      const auto stands_out = r > v.size[i] * kComponentwiseTolerance<V> + kUnderflow;
      miss.add(weighted);
      local_miss = larger(local_miss, select(stands_out, weighted, X{}));
      x_size = larger(x_size, magnitude(v.x[i]));
      b_size = larger(b_size, magnitude(v.b[i]) * weight[i]);
    }
    const X norm = x_size + b_size + Limits<V>::min(), normwise = miss.value() / norm;
    const X local =
        select(local_miss > 0, larger(local_miss / norm, splat<X>(Limits<V>::min())), X{});
    return select(normwise <= kNormwiseTolerance<V>, local, normwise);
  }
};

template <class V>
struct Refined {
  Mask<V> accurate;
  Real<V> steps;
};

// Where x should be exactly zero, refinement shrinks its noise for ever, and the componentwise test
// never passes. So try zero; the next step brings back any entry that was not noise.
template <class V>
void drop_noise(V* x, int64_t n, Mask<V> active) {
  const Real<V> noise = peak(x, n) * Limits<V>::epsilon();
  for (int64_t i = 0; i < n; ++i) x[i] = select(active & (magnitude(x[i]) < noise), V{}, x[i]);
}

// Improves x in the lanes of `wanted` until `shortfall(vectors)` is zero or stops halving, and
// leaves its residual in r. A lane that is done is left alone, so neighbours cannot change it.
template <class Matrix, class V, class Factor, class Measure>
Refined<V> refine(const Matrix& matrix, const Factor& factor, bool transpose,
                  const SolveVectors<V>& v, Mask<V> wanted, const Measure& shortfall) {
  using X = Real<V>;
  const int64_t n = matrix.size();
  find_residual(matrix, transpose, v.b, v.x, v.r, v.size);
  X error = shortfall(v), steps{};
  // Pivots that were chosen by size leave a mark of the scaling, which one step removes (Skeel).
  Mask<V> active = wanted & (Factor::kIsLastResort ? error >= 0 : error > 0);
  for (int step = 1; step <= kMaxRefinements && any_lane(active); ++step) {
    factor.solve(v.r, transpose);
    for (int64_t i = 0; i < n; ++i) v.x[i] = select(active, v.x[i] + v.r[i], v.x[i]);
    if (step == 2 && !Factor::kIsLastResort) drop_noise(v.x, n, active);
    find_residual_precisely(matrix, transpose, v.b, v.x, v.r, v.size, v.spare);
    // The first step corrects by a residual that may be mostly rounding; the second drops entries.
    const X goal = step <= 2 ? splat<X>(1) : error / 2;
    error = select(active, shortfall(v), error);
    steps = select(active, splat<X>(step), steps);
    active = active & (error > 0) & (error < goal);
  }
  // When there are no better pivots left to try, the normwise test decides.
  return {error <= (Factor::kIsLastResort ? kNormwiseTolerance<V> : 0), steps};
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
