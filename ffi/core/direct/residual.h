#pragma once

#include "core/direct/scaled_matrix.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// r = b - A x, or with the transpose of A.
template <class M, class V>
void find_residual(const ScaledMatrix<M>& matrix, bool transpose, const V* b, const V* x, V* r) {
  const M* entry = matrix.diagonal();
  for (int64_t j = 0, n = matrix.plan().size(); j < n; ++j) {
    r[j] = minus_product(b[j], x[j], *entry++);
  }
  const int lower = transpose, upper = !transpose;
  for (const auto [i, j] : matrix.plan().couplings) {
    r[i] = minus_product(r[i], x[j], entry[lower]);
    r[j] = minus_product(r[j], x[i], entry[upper]);
    entry += 2;
  }
}

// The same with compensated sums (Knuth's two-sum), so that a long row rounds like a short one.
template <class M, class V>
void find_residual_precisely(const ScaledMatrix<M>& matrix, bool transpose, const V* b, const V* x,
                             V* r, V* lost) {
  const int64_t n = matrix.plan().size();
  for (int64_t i = 0; i < n; ++i) r[i] = b[i], lost[i] = V{};
  matrix.for_each_entry([=](int64_t row, int64_t column, M entry) {
    const int64_t i = transpose ? column : row, j = transpose ? row : column;
    const V term = x[j] * entry, sum = r[i] - term, taken = r[i] - sum;
    lost[i] = lost[i] + ((r[i] - (sum + taken)) + (taken - term));
    r[i] = sum;
  });
  for (int64_t i = 0; i < n; ++i) r[i] = r[i] + lost[i];
}

// max |v_i|, or NaN.
template <class V>
Real<V> peak(const V* v, int64_t n) {
  Peak<V> found;
  for (int64_t i = 0; i < n; ++i) found.add(v[i]);
  return found.value();
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
