// A triangular matrix is its own factor, so one system is solved straight from its entries.
#pragma once

#include "cpu/direct/single/scaled_rows.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// x <- A^-1 x, or A^-T x, for the scaled matrix. `adjust(i, value)` may change x_i just before its
// pivot. Each line is walked towards its diagonal, so the newest unknown is needed last.
template <bool kTranspose, class T, class Adjust>
[[gnu::noinline]] PivotExtremes<Real<T>> substitute_along_lines(const ScaledRows<T>& matrix,
                                                                PatternShape shape, T* x,
                                                                const Adjust adjust) {
  const auto lines = matrix.template reader<kTranspose>();
  const Real<T>*own = matrix.pending(kTranspose), *other = matrix.pending(!kTranspose);
  const bool is_forward = (shape == PatternShape::kLower) != kTranspose;
  const int64_t n = matrix.size(), step = is_forward ? 1 : -1;
  PivotExtremes<Real<T>> pivots;
  for (int64_t i = is_forward ? 0 : n - 1, left = n; left > 0; --left, i += step) {
    const auto entry = [&, scale = own[i]](int64_t k, int64_t j) {
      return lines.entries[lines.place_of(k)] * (scale * other[j]);
    };
    const int64_t first = lines.start[i], last = lines.start[i + 1] - 1;
    const int64_t diagonal = is_forward ? last : first;
    T sum = x[i];
    for (int64_t k = is_forward ? first : last; k != diagonal; k += step) {
      sum = minus_product(sum, x[lines.index[k]], entry(k, lines.index[k]));
    }
    x[i] = adjust(i, sum) * reciprocal(pivots.admit(entry(diagonal, i), false));
  }
  return pivots;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
