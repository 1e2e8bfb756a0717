// Products of a few rows with one vector, and the residuals made of them. M packs matrices and V
// packs vectors: the same, or many vectors for one matrix.
#pragma once

#include "cpu/dense/dense_matrix.h"
#include "cpu/twin.h"

namespace jax_sla::inline JAX_SLA_TARGET {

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

// Sets r = b - A x, and a lower bound on |b| + |A| |x| that costs nothing: the largest of a few
// partial sums. Returns whether that is enough for r to pass the componentwise test, as it nearly
// always is.
template <class M, class V>
JAX_SLA_INLINE bool clears_by_partial_sums(const View<M> a, const V* b, const V* x, V* r, V* size) {
  constexpr int64_t kParts = 4;
  const int64_t n = a.rows;
  Lookahead& lookahead = Lookahead::of_this_thread();
  Mask<V> stands_out{};
  in_pieces<kRowsAtOnce<M>>(n, [&](int64_t first, auto height) {
    lookahead.advance();
    V sum[height] = {};
    for (int k = 0; k < height; ++k) size[first + k] = magnitude(b[first + k]);
    for (int64_t part = 0; part < kParts; ++part) {
      sweep<V>(n * part / kParts, n * (part + 1) / kParts, [&](auto at) {
        const V known = at(x);
        for (int k = 0; k < height; ++k)
          sum[k] = minus_product(sum[k], known, at(&a(first + k, 0)));
      });
      if (part == kParts - 1) break;  // the whole sum is nearly b
      for (int k = 0; k < height; ++k) size[first + k] = larger(size[first + k], magnitude(sum[k]));
    }
    for (int k = 0; k < height; ++k) {
      const V miss = r[first + k] = b[first + k] + sum[k];
      stands_out = stands_out | (magnitude(miss) > size[first + k] * kComponentwiseTolerance<V>);
    }
  });
  return !any_lane(stands_out);
}

// r = b - A x, or with the transpose of A. If given, also size = |b| + |A| |x|. For the real
// columns of one matrix, it may be a lower bound with which the componentwise test has the same
// outcome.
template <class M, class V, class Size = std::nullptr_t>
[[gnu::noinline, gnu::flatten]] void find_residual(const DenseMatrix<M>& matrix, bool transpose,
                                                   const V* b, const V* x, V* r,
                                                   Size size = nullptr) {
  const View<M> a = matrix.entries();
  const int64_t n = a.rows;
  constexpr bool kTriesBound = std::is_pointer_v<Size> && Number<M> && Lanes<V> && !kIsComplex<V>;
  if constexpr (kTriesBound) {
    if (!transpose && r != b && clears_by_partial_sums(a, b, x, r, size)) return;
  }
  for (int64_t i = 0; i < n; ++i) {
    r[i] = b[i];
    if constexpr (std::is_pointer_v<Size>) size[i] = magnitude(b[i]);
  }
  // With its sizes, a row of twins takes four registers.
  constexpr int kRows = kIsTwin<V> && kVectorRegisters == 16 ? 2 : kRowsAtOnce<M>;
  in_pieces<kRows>(n, [&](int64_t i, auto height) {
    if (transpose) return subtract_rows<height>(a.from(i, 0), x + i, 0, n, r, size);
    Size own = size;
    if constexpr (std::is_pointer_v<Size>) own += i;
    subtract_row_products<height>(a.from(i, 0), x, 0, n, r + i, own);
  });
}

// The precise sum of what the steps of a sweep have gathered.
template <class V>
JAX_SLA_INLINE PreciseSum<V> precise_total(PreciseSum<Wide<V>> sums) {
  if constexpr (kLanes<V> > 1) {
    return sums;
  } else {
    PreciseSum<V> sum{{}, total<V>(sums.low)};
    for (int k = 0; k < kStep<V>; ++k) {
      if constexpr (kIsComplex<V>) sum.add({sums.high.re[k], sums.high.im[k]});
      if constexpr (!kIsComplex<V>) sum.add(sums.high[k]);
    }
    return sum;
  }
}

// `find_residual` in twice the precision, and for the exact sums of duplicates. `low` is workspace.
template <class M, class V>
[[gnu::noinline, gnu::flatten]] void find_residual_precisely(const DenseMatrix<M>& matrix,
                                                             bool transpose, const V* b, const V* x,
                                                             V* r, Real<V>* size, V* low) {
  const View<M> a = matrix.entries();
  const int64_t n = a.rows;
  for (int64_t i = 0; i < n; ++i) r[i] = b[i], size[i] = magnitude(b[i]), low[i] = V{};
  for (int64_t i = 0; i < n; ++i) {
    const M* row = &a(i, 0);
    if (transpose) {
      sweep<V>(0, n, [&, known = spread(x[i])](auto at) {
        PreciseSum<Wide<V>> sum{at(r), at(low)};
        sum.subtract_product(at(row), known);
        at.set(r, sum.high), at.set(low, sum.low);
        at.set(size, at(size) + magnitude(known) * magnitude(at(row)));
      });
      continue;
    }
    PreciseSum<Wide<V>> sums;
    Real<Wide<V>> sizes{};
    sweep<V>(0, n, [&](auto at) {
      sums.subtract_product(at(row), at(x));
      sizes += magnitude(at(x)) * magnitude(at(row));
    });
    PreciseSum<V> sum = precise_total<V>(sums);
    sum.add(b[i]);
    r[i] = sum.high, low[i] = sum.low, size[i] += total<Real<V>>(sizes);
  }
  for (int64_t row = 0; matrix.lost() && row < n; ++row) {
    for (int64_t column = 0; column < n; ++column) {
      const int64_t i = transpose ? column : row, j = transpose ? row : column;
      const M lost = scaled_entry(matrix, row, column, matrix.lost()[row * a.down + column]);
      low[i] = minus_product(low[i], x[j], lost);
    }
  }
  for (int64_t i = 0; i < n; ++i) r[i] = r[i] + low[i];
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
