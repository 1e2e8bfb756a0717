// Products of a few rows with one vector, and the residuals made of them. M packs matrices and V
// packs vectors: the same, or many vectors for one matrix.
#pragma once

#include "cpu/dense/dense_matrix.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// y[r] -= the product of row r with x, over [begin, end). If given, size[r] gains its terms' sizes.
template <int kRows, class M, class V, class Size = std::nullptr_t>
JAX_SLA_INLINE void subtract_row_products(const View<M> a, const V* x, int64_t begin, int64_t end,
                                          V* y, Size size = nullptr) {
  constexpr bool kWithSize = std::is_pointer_v<Size>;
  Wide<V> sum[kRows] = {};
  Real<Wide<V>> sizes[kRows] = {};
  sweep<V>(begin, end, [&](auto at) {
    const auto known = at(x);
    for (int r = 0; r < kRows; ++r) {
      const auto entry = at(a.data + r * a.down);
      sum[r] = minus_product(sum[r], known, entry);
      if constexpr (kWithSize) sizes[r] += magnitude(known) * magnitude(entry);
    }
  });
  for (int r = 0; r < kRows; ++r) {
    y[r] = y[r] + total<V>(sum[r]);
    if constexpr (kWithSize) size[r] += total<Real<V>>(sizes[r]);
  }
}

// y -= the sum of x[r] times row r, over [begin, end). If given, `size` gains the terms' sizes.
template <int kRows, class M, class V, class Size = std::nullptr_t>
JAX_SLA_INLINE void subtract_rows(const View<M> a, const V* x, int64_t begin, int64_t end, V* y,
                                  Size size = nullptr) {
  constexpr bool kWithSize = std::is_pointer_v<Size>;
  Wide<V> known[kRows];
  for (int r = 0; r < kRows; ++r) known[r] = spread(x[r]);
  sweep<V>(begin, end, [&](auto at) {
    Wide<V> sum = at(y);
    Real<Wide<V>> sizes{};
    for (int r = 0; r < kRows; ++r) {
      const auto entry = at(a.data + r * a.down);
      sum = minus_product(sum, known[r], entry);
      if constexpr (kWithSize) sizes += magnitude(known[r]) * magnitude(entry);
    }
    at.set(y, sum);
    if constexpr (kWithSize) at.set(size, at(size) + sizes);
  });
}

// r = b - A x, or with the transpose of A. If given, also size = |b| + |A| |x|.
template <class M, class V, class Size = std::nullptr_t>
[[gnu::noinline, gnu::flatten]] void find_residual(const DenseMatrix<M>& matrix, bool transpose,
                                                   const V* b, const V* x, V* r,
                                                   Size size = nullptr) {
  const View<M> a = matrix.entries();
  const int64_t n = a.rows;
  for (int64_t i = 0; i < n; ++i) {
    r[i] = b[i];
    if constexpr (std::is_pointer_v<Size>) size[i] = magnitude(b[i]);
  }
  in_pieces<kRowsAtOnce<M>>(n, [&](int64_t i, auto height) {
    if (transpose) return subtract_rows<height>(a.from(i, 0), x + i, 0, n, r, size);
    Size own = size;
    if constexpr (std::is_pointer_v<Size>) own += i;
    subtract_row_products<height>(a.from(i, 0), x, 0, n, r + i, own);
  });
}

// The same with compensated sums, so that a long row rounds like a short one.
template <class M, class V>
[[gnu::noinline, gnu::flatten]] void find_residual_precisely(const DenseMatrix<M>& matrix,
                                                             bool transpose, const V* b, const V* x,
                                                             V* r, Real<V>* size, V* lost) {
  const View<M> a = matrix.entries();
  const int64_t n = a.rows;
  for (int64_t i = 0; i < n; ++i) r[i] = b[i], size[i] = magnitude(b[i]), lost[i] = V{};
  for (int64_t i = 0; i < n; ++i) {
    const M* row = &a(i, 0);
    if (transpose) {
      sweep<V>(0, n, [&, known = spread(x[i])](auto at) {
        Wide<V> sum = at(r), error = at(lost), term = known * at(row);
        subtract_exactly(sum, error, term);
        at.set(r, sum), at.set(lost, error), at.set(size, at(size) + magnitude(term));
      });
      continue;
    }
    Wide<V> sum{}, error{};
    Real<Wide<V>> sizes{};
    sweep<V>(0, n, [&](auto at) {
      const Wide<V> term = at(x) * at(row);
      subtract_exactly(sum, error, term);
      sizes += magnitude(term);
    });
    r[i] = r[i] + total<V>(sum), lost[i] = total<V>(error), size[i] += total<Real<V>>(sizes);
  }
  for (int64_t i = 0; i < n; ++i) r[i] = r[i] + lost[i];
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
