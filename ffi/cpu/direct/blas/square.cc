// Factors a panel's square by LAPACK, and solves with it.
#include "cpu/direct/blas/square.h"

#include <numeric>
#include <utility>

#include "cpu/dense/lapack.h"
#include "cpu/direct/blas/products.h"

namespace jax_sla {

template <class T>
PivotExtremes<Real<T>> Square<T>::factor() const {
  using X = Real<T>;
  const int64_t n = a_.rows;
  for (int64_t j = 0; j < n; ++j) {
    for (int64_t i = j + 1; i < n; ++i) std::swap(a_(i, j), a_(j, i));
  }
  int32_t pivots[kMaxBlockedWidth];
  std::iota(pivots, pivots + n, 0);
  PivotExtremes<X> found;
  if (structure_ == Structure::kGeneral) factor_lu(a_, pivots);
  if (has_blocks()) factor_indefinitely(pivots);
  if (structure_ == Structure::kPositiveDefinite && factor_cholesky<T>(a_, nullptr) != 0) {
    set_identity(a_, 0);
    found.least = -1;
  }
  for (int64_t k = 0; k < n; ++k) {
    pivots_[k] = from_real<T>(static_cast<X>(pivots[k]));
    if (structure_ == Structure::kPositiveDefinite) {
      found.smallest = smaller(squared_modulus(a_(k, k)), found.smallest);
    } else if (has_blocks() && k + 1 < n && magnitude(a_(k, k + 1)) > 0) {
      found.smallest = smaller(magnitude(a_(k, k + 1)), found.smallest);
      ++k, pivots_[k] = from_real<T>(static_cast<X>(pivots[k]));
    } else {
      // Its column was no larger, so the change to the matrix is as small as that to the pivot.
      a_(k, k) = found.admit(a_(k, k), false);
    }
  }
  return found;
}

// LAPACK does not apply an exchange to the columns before it, and stores D's blocks of two inside
// L. This applies the exchanges, and moves those entries above the diagonal.
template <class T>
void Square<T>::factor_indefinitely(int32_t* pivots) const {
  const int64_t n = a_.rows;
  std::vector<T> scratch(64 * n);
  factor_indefinite(a_, Triangle::kLower, pivots, std::span(scratch), is_self_adjoint(structure_));
  for (int64_t k = 0; k + 1 < n; ++k) a_(k, k + 1) = T{};
  for (int64_t k = 0; k < n; ++k) {
    const int64_t first = k;
    if (pivots[k] < 0 && k + 1 < n) {
      a_(k, k + 1) = mirror(std::exchange(a_(k + 1, k), T{}));
      pivots[k] = static_cast<int32_t>(k), ++k;
    }
    pivots[k] = static_cast<int32_t>(std::clamp<int64_t>(std::abs(pivots[k]) - 1, k, n - 1));
    for (int64_t j = 0; j < first; ++j) std::swap(a_(k, j), a_(pivots[k], j));
  }
}

template <class T>
void Square<T>::exchange(const View<T>& y, bool undo) const {
  for_each_exchange(undo, [&](int64_t a, int64_t b) {
    for (int64_t j = 0; j < y.columns; ++j) std::swap(y(a, j), y(b, j));
  });
}

template <class T>
void Square<T>::forward(const View<T>& y, bool transpose) const {
  if (transpose && structure_ == Structure::kGeneral) {
    return substitute(a_.transposed(), Triangle::kLower, Diagonal::kStored, y);
  }
  exchange(y, false);
  substitute(a_, Triangle::kLower,
             structure_ == Structure::kPositiveDefinite ? Diagonal::kStored : Diagonal::kUnit, y);
}

template <class T>
void Square<T>::backward(const View<T>& y, bool transpose) const {
  if (!transpose && structure_ == Structure::kGeneral) {
    return substitute(a_, Triangle::kUpper, Diagonal::kStored, y);
  }
  substitute(a_.transposed(), Triangle::kUpper,
             structure_ == Structure::kPositiveDefinite ? Diagonal::kStored : Diagonal::kUnit, y);
  exchange(y, true);
}

template <class T>
void Square<T>::divide(const View<T>& y) const {
  divide_by_blocks([&](const auto& step) {
    for (int64_t j = 0; j < y.columns; ++j) step([&](int64_t i) -> T& { return y(i, j); });
  });
}

template <class T>
void Square<T>::read_pivots(T* pivots) const {
  for (int64_t k = 0; k < a_.rows; ++k) {
    pivots[k] = a_(k, k);
    if (structure_ == Structure::kPositiveDefinite) {
      pivots[k] = from_real<T>(squared_modulus(a_(k, k)));
    } else if (structure_ == Structure::kGeneral) {
      if (real_part(pivots_[k]) > k) pivots[k] = T{} - a_(k, k);
    } else if (k + 1 < a_.rows && magnitude(a_(k, k + 1)) > 0) {
      pivots[k] = a_(k, k) * a_(k + 1, k + 1) - a_(k, k + 1) * mirror(a_(k, k + 1));
      pivots[++k] = from_real<T>(1);
    }
  }
}

template <class T>
Real<T> Square<T>::pivot_size(int64_t k) const {
  Real<T> size = magnitude(a_(k, k));
  if (has_blocks() && k > 0) size = larger(size, magnitude(a_(k - 1, k)));
  if (has_blocks() && k + 1 < a_.rows) size = larger(size, magnitude(a_(k, k + 1)));
  return size;
}

template <class T>
View<T> Square<T>::mirrored(const View<T>& rows, T* room) const {
  if (!kIsComplex<T> && !has_blocks()) return rows;
  const int64_t n = a_.rows;
  const View<T> copy{room, rows.rows, n, n, 1};
  if (!has_blocks()) {
    for_each_entry(copy, [&](int64_t i, int64_t k, T& entry) { entry = conjugate(rows(i, k)); });
    return copy;
  }
  T diagonal[kMaxBlockedWidth], above[kMaxBlockedWidth];
  for (int64_t k = 0; k < n; ++k) diagonal[k] = a_(k, k), above[k] = k + 1 < n ? a_(k, k + 1) : T{};
  for (int64_t i = 0; i < rows.rows; ++i) {
    const T* from = &rows(i, 0);
    T* to = &copy(i, 0);
    for (int64_t k = 0; k < n; ++k) to[k] = diagonal[k] * mirror(from[k]);
    for (int64_t k = 0; k + 1 < n; ++k) to[k] = to[k] + above[k] * mirror(from[k + 1]);
    for (int64_t k = 1; k < n; ++k) to[k] = to[k] + mirror(above[k - 1]) * mirror(from[k - 1]);
  }
  return copy;
}

#define JAX_SLA_INSTANTIATE(T) template class Square<T>;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)
#undef JAX_SLA_INSTANTIATE

}  // namespace jax_sla
