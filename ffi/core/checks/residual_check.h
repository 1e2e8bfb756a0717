// What the residual r = b - A x says about x: its backward error, and with a condition estimate
// its forward error.
#pragma once

#include "core/checks/scaling.h"

namespace jax_sla::inline JAX_SLA_TARGET {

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

// `excess` is the backward error beyond what is allowed. It is zero for a solution that passes both
// of these tests, and otherwise the normwise size of the residuals that fail them.
//
// - Normwise: |r_i| / (|A_i| |x| + |b|) is a few eps, as if all rows had unit sums.
// - Componentwise: |r_i| / (|A| |x| + |b|)_i is small. No scaling changes this one, so a large
//   unknown cannot hide an error in the small ones.
template <class X>
struct ResidualErrors {
  X excess;
  X backward;  // that of a typical row, and no less than the rounding that may hide in r
  X forward;   // relative, in the scaled units or the caller's, whichever is worse
};

// How much a relative error can grow when a result is unscaled. The error may fall on the entry
// with the largest scale. If the result's largest entry is `given` in the caller's units, and would
// be `at_worst` with that scale, the growth is their ratio. `slack` allows for the rounding of the
// scales to powers of two.
template <class X>
JAX_SLA_INLINE X magnification_by_units(X at_worst, X given, Float<X> slack) {
  return larger(splat<X>(1), at_worst / (given * slack + Limits<X>::min()));
}

template <class Matrix, class X>
struct ResidualCheck {
  const Matrix& matrix;
  bool transpose;
  X condition;            // infinite if it is not known
  bool is_large = false;  // a sparse matrix of at least `kLeastLargeOrder`

  template <class V, template <class> class Array>
  JAX_SLA_ANYWHERE ResidualErrors<X> operator()(const SolveVectors<V, Array>& v) const {
    constexpr Float<V> kUnderflow = Limits<V>::min() / Limits<V>::epsilon();
    const auto weight = matrix.rows(transpose).weight, scale = matrix.columns(transpose).scale;
    const auto found = tally<Sizes>(matrix.team(), matrix.size(), [&](auto& total, int64_t i) {
      const X r = magnitude(v.r[i]) + (kIsComplex<V> ? taint(v.r[i]) : X{}),
              weighted = r * weight[i], x = magnitude(v.x[i]);
      const auto stands_out = r > v.size[i] * kComponentwiseTolerance<V> + kUnderflow;
      total.miss = larger(weighted, total.miss) + taint(weighted);
      total.local_miss.add(select(stands_out, weighted, X{}));
      total.x.add(x);
      total.b.add(magnitude(v.b[i]) * weight[i]);
      total.scale.add(scale[i]);
      total.given_x.add(x * kUnderflow * scale[i]);  // the small factor prevents overflow
    });
    const X x = found.x.value, b = found.b.value, norm = x + b + Limits<V>::min();
    const X normwise = found.miss / norm, local_miss = found.local_miss.value;
    const X local =
        select(local_miss > 0, larger(local_miss / norm, splat<X>(Limits<V>::min())), X{});
    // The condition estimate is for a residual that is equally large in all rows, and few are.
    const X backward = larger(splat<X>(Limits<V>::epsilon()), normwise) / 2;
    // The solve itself is one more probe of the condition.
    const X forward =
        larger(x / (b + Limits<V>::min()), condition) * backward *
        magnification_by_units<X>(x * kUnderflow * found.scale.value, found.given_x.value, 2);
    auto is_stable = normwise <= kNormwiseTolerance<V>;
    if (is_large && matrix.team().any(!is_stable)) {
      is_stable = is_stable | (has_small_norm(v) & (normwise >= 0));
    }
    return {select(is_stable, local, normwise), backward, select(b > 0, forward, X{})};
  }

  // The plain normwise test, in the scaled units and in the caller's. The weights overstate that
  // error by a factor of 2 or 3, which the rounding in a large factor's long rows would use up.
  template <class V, template <class> class Array>
  JAX_SLA_OUTLINED Mask<X> has_small_norm(const SolveVectors<V, Array>& v) const {
    constexpr Float<V> kUnderflow = Limits<V>::min() / Limits<V>::epsilon();
    using Pair = Both<Largest<X>, Largest<X>>;
    const auto scale = matrix.rows(transpose).scale;
    const auto [scaled, given] =
        tally<Both<Pair, Pair>>(matrix.team(), matrix.size(), [&](auto& total, int64_t i) {
          const X r = magnitude(v.r[i]), size = v.size[i];
          total.first.first.add(r), total.first.second.add(size);
          total.second.first.add(r * kUnderflow * invert_power(scale[i]));
          total.second.second.add(size * kUnderflow * invert_power(scale[i]));
        });
    const auto passes = [](Pair both) {
      const X allowed = both.second.value * kNormwiseTolerance<V>;
      const auto is_normal = allowed >= Limits<V>::min(), is_finite = taint(allowed) == 0;
      return (both.first.value <= allowed) & is_normal & is_finite;
    };
    const auto passes_scaled = passes(scaled);
    return passes_scaled & passes(given);
  }

  struct Sizes {
    X miss{};  // NaN once anything was not finite
    Largest<X> local_miss, x, b, given_x;
    Largest<typename Matrix::X> scale;

    JAX_SLA_INLINE Sizes operator+(Sizes other) const {
      return {larger(miss, other.miss) + taint(miss),
              local_miss + other.local_miss,
              x + other.x,
              b + other.b,
              given_x + other.given_x,
              scale + other.scale};
    }
  };
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
