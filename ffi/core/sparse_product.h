// The product C = A B of sparse matrices, row by row (Gustavson), where the pattern of C is known.
//
// The sum of c_ij a_ik b_kj is linear in each matrix. Its gradient in C is the product, and those
// in A and B are the product's transposes, so one loop computes any of the three from the others.
#pragma once

#include <utility>

#include "core/row_matrix.h"

namespace jax_sla {

enum class ProductPart : int32_t { kLeft, kRight, kResult };

inline namespace JAX_SLA_TARGET {

// Moves row i of C out of `dense`, which is then all zero again.
template <class P>
JAX_SLA_INLINE void gather_row(const RowMatrix<P>& c, int64_t i, P* dense) {
  for (int64_t k = c.start[i], end = c.start[i + 1]; k < end; ++k) {
    c.values[k] = std::exchange(dense[c.column[k]], P{});
  }
}

// Writes row i of A or of C, or adds that row's share to B. `dense` holds the row of C in full, so
// that a term needs no search for its place. It must be zero if C is wanted.
template <ProductPart kWanted, class P>
JAX_SLA_INLINE void multiply_row(int64_t i, const RowMatrix<P>& a, const RowMatrix<P>& b,
                                 const RowMatrix<P>& c, P* dense) {
  if constexpr (kWanted != ProductPart::kResult) {
    for (int64_t k = c.start[i], end = c.start[i + 1]; k < end; ++k)
      dense[c.column[k]] = c.values[k];
  }
  for (int64_t k = a.start[i], last = a.start[i + 1]; k < last; ++k) {
    P left = kWanted == ProductPart::kLeft ? P{} : a.values[k];
    for (int64_t m = b.start[a.column[k]], end = b.start[a.column[k] + 1]; m < end; ++m) {
      P &right = b.values[m], &result = dense[b.column[m]];
      if constexpr (kWanted == ProductPart::kLeft) left = plus_product(left, result, right);
      if constexpr (kWanted == ProductPart::kRight) right = plus_product(right, left, result);
      if constexpr (kWanted == ProductPart::kResult) result = plus_product(result, left, right);
    }
    if constexpr (kWanted == ProductPart::kLeft) a.values[k] = left;
  }
  if constexpr (kWanted == ProductPart::kResult) gather_row(c, i, dense);
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
