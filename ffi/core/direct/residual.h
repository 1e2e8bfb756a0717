// The residuals of a matrix in a plan's order.
#pragma once

#include "core/direct/scaled_matrix.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// r = b - A x, or with the transpose of A. If given, also size = |b| + |A| |x|.
template <class M, class V, class Size = std::nullptr_t>
void find_residual(const ScaledMatrix<M>& matrix, bool transpose, const V* b, const V* x, V* r,
                   Size size = nullptr) {
  constexpr bool kWithSize = std::is_pointer_v<Size>;
  const auto subtract = [=](int64_t i, M entry, V known) {
    r[i] = minus_product(r[i], known, entry);
    if constexpr (kWithSize) size[i] += magnitude(known) * magnitude(entry);
  };
  const M* entry = matrix.diagonal();
  for (int64_t j = 0, n = matrix.plan().size(); j < n; ++j) {
    if constexpr (kWithSize) size[j] = magnitude(b[j]);
    r[j] = b[j];
    subtract(j, *entry++, x[j]);
  }
  const int lower = transpose, upper = !transpose;
  for (const auto [i, j] : matrix.plan().couplings) {
    subtract(i, entry[lower], x[j]);
    subtract(j, entry[upper], x[i]);
    entry += 2;
  }
}

// The same in twice the precision, and for the exact sums of duplicates. `low` is workspace.
template <class M, class V>
[[gnu::noinline]] void find_residual_precisely(const ScaledMatrix<M>& matrix, bool transpose,
                                               const V* b, const V* x, V* r, Real<V>* size,
                                               V* low) {
  const int64_t n = matrix.plan().size();
  for (int64_t i = 0; i < n; ++i) r[i] = b[i], size[i] = magnitude(b[i]), low[i] = V{};
  const M* lost = matrix.lost();
  matrix.for_each_entry([&](int64_t row, int64_t column, M entry) {
    const int64_t i = transpose ? column : row, j = transpose ? row : column;
    PreciseSum<V> sum{r[i], low[i]};
    sum.subtract_product(entry, x[j]);
    if (lost) sum.low = minus_product(sum.low, x[j], scaled_entry(matrix, row, column, *lost++));
    sum = sum.normalised();
    r[i] = sum.high, low[i] = sum.low;
    size[i] += magnitude(x[j]) * magnitude(entry);
  });
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
