// The check behind every SUCCESS, and iterative refinement for solutions that miss it.
#pragma once

#include "core/checks/scaling.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class V, template <class> class Array = Pointer>
struct SolveVectors {
  Array<V> b, x, r, spare;
  Array<Real<V>> size;  // |b| + |A| |x|

  template <class Memory>
  JAX_SLA_ANYWHERE SolveVectors(int64_t n, Memory& memory)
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

  template <class V, template <class> class Array>
  JAX_SLA_ANYWHERE Real<V> operator()(const SolveVectors<V, Array>& v) const {
    using X = Real<V>;
    constexpr Float<V> kUnderflow = Limits<V>::min() / Limits<V>::epsilon();
    const auto weight = matrix.rows(transpose).weight;
    const auto found = tally<Sizes<X>>(matrix.team(), matrix.size(), [&](auto& total, int64_t i) {
      const X r = magnitude(v.r[i]) + (kIsComplex<V> ? taint(v.r[i]) : X{}),
              weighted = r * weight[i];
      const auto stands_out = r > v.size[i] * kComponentwiseTolerance<V> + kUnderflow;
      total.miss.add(weighted);
      total.local_miss.add(select(stands_out, weighted, X{}));
      total.x.add(magnitude(v.x[i]));
      total.b.add(magnitude(v.b[i]) * weight[i]);
    });
    const X norm = found.x.value + found.b.value + Limits<V>::min();
    const X normwise = found.miss.value() / norm, local_miss = found.local_miss.value;
    const X local =
        select(local_miss > 0, larger(local_miss / norm, splat<X>(Limits<V>::min())), X{});
    return select(normwise <= kNormwiseTolerance<V>, local, normwise);
  }

  template <class X>
  struct Sizes {
    Peak<X> miss;
    Largest<X> local_miss, x, b;

    JAX_SLA_INLINE Sizes operator+(Sizes other) const {
      return {miss + other.miss, local_miss + other.local_miss, x + other.x, b + other.b};
    }
  };
};

// Improves x until `shortfall(vectors)` is zero or stops halving, and leaves its residual in r. A
// lane that is done is left alone, so neighbours cannot change it.
template <class V, bool kIsLastResort>
struct Refinement {
  using X = Real<V>;

  X error, steps;
  Mask<V> active;

  // When there are no better pivots left to try, the normwise test decides.
  JAX_SLA_ANYWHERE Mask<V> is_accurate() const {
    return error <= (kIsLastResort ? kNormwiseTolerance<V> : 0);
  }

  template <class Matrix, class Vectors, class Measure>
  JAX_SLA_ANYWHERE void begin(const Matrix& matrix, bool transpose, const Vectors& v,
                              Mask<V> wanted, const Measure& shortfall) {
    find_residual(matrix, transpose, v.b, v.x, v.r, v.size);
    error = shortfall(v), steps = X{};
    // Pivots that were chosen by size leave a mark of the scaling, which one step removes (Skeel).
    active = wanted & (kIsLastResort ? error >= 0 : error > 0);
  }

  // Adds the correction that a solve has left in r. Steps count from 1.
  template <class Matrix, class Vectors, class Measure>
  JAX_SLA_ANYWHERE void take_step(int step, const Matrix& matrix, bool transpose, const Vectors& v,
                                  const Measure& shortfall) {
    const int64_t n = matrix.size();
    const auto team = matrix.team();
    team.for_each(n, [&](int64_t i) { v.x[i] = select(active, v.x[i] + v.r[i], v.x[i]); });
    // Where x should be exactly zero, refinement shrinks its noise for ever, and the componentwise
    // test never passes. So try zero; the next step brings back any entry that was not noise.
    if (step == 2 && !kIsLastResort) {
      const X noise = peak_of(team, n, v.x) * Limits<V>::epsilon();
      team.for_each(n, [&](int64_t i) {
        v.x[i] = select(active & (magnitude(v.x[i]) < noise), V{}, v.x[i]);
      });
    }
    find_residual_precisely(matrix, transpose, v.b, v.x, v.r, v.size, v.spare);
    // The first step corrects by a residual that may be mostly rounding; the second drops entries.
    const X goal = step <= 2 ? splat<X>(1) : error / 2;
    error = select(active, shortfall(v), error);
    steps = select(active, splat<X>(step), steps);
    active = active & (error > 0) & (error < goal);
  }
};

template <class Matrix, class Factor, class V, template <class> class Array, class Measure>
JAX_SLA_ANYWHERE auto refine(const Matrix& matrix, const Factor& factor, bool transpose,
                             const SolveVectors<V, Array>& v, Mask<V> wanted,
                             const Measure& shortfall) {
  Refinement<V, Factor::kIsLastResort> refinement;
  refinement.begin(matrix, transpose, v, wanted, shortfall);
  for (int step = 1; step <= kMaxRefinements && matrix.team().any(refinement.active); ++step) {
    factor.solve(v.r, transpose);
    refinement.take_step(step, matrix, transpose, v, shortfall);
  }
  return refinement;
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
