// Products and substitutions of any size. Most of a factor's are so small that a call of BLAS would
// cost more than their arithmetic.
#pragma once

#include "core/tiles.h"
#include "cpu/dense/lapack.h"
#include "cpu/direct/blas/kernels.h"
#include "cpu/instruction_sets.h"

namespace jax_sla {

template <class T>
const PanelKernels<T>& panel_kernels() {
  static const LaneKernels* const widest = usable_kernels().back();
  if constexpr (std::is_same_v<T, float>) {
    return *widest->float_panels;
  } else {
    return *widest->double_panels;
  }
}

// c = a b, or c -= a b. Each view has a stride of 1 one way or the other.
template <class T>
void multiply(const View<T>& c, const View<T>& a, const View<T>& b, bool subtracts) {
  if (c.rows * c.columns * a.columns > 96) return multiply_by_blas(c, a, b, subtracts);
  for (int64_t i = 0; i < c.rows; ++i) {
    for (int64_t j = 0; j < c.columns; ++j) {
      T sum{};
      for (int64_t k = 0; k < a.columns; ++k) sum = plus_product(sum, a(i, k), b(k, j));
      c(i, j) = subtracts ? c(i, j) - sum : sum;
    }
  }
}

// y <- a^-1 y. Halving a triangle leaves most of the work to products, which BLAS does far faster.
template <class T>
void substitute(const View<T>& a, Triangle triangle, Diagonal diagonal, const View<T>& y) {
  constexpr int64_t kLeaf = 8;
  const int64_t n = a.rows;
  const bool is_lower = triangle == Triangle::kLower;
  if constexpr (!kIsComplex<T>) {
    if (n <= kLargestVectorTriangle && y.columns > 2) {
      return panel_kernels<T>().substitute(a, triangle, diagonal, y);
    }
  }
  if (n > kLeaf) {
    const int64_t half = (n / 2 + kLeaf - 1) / kLeaf * kLeaf, rest = n - half;
    const int64_t first = is_lower ? 0 : rest, second = is_lower ? half : 0;
    const View<T> known = y.block(first, 0, half, y.columns),
                  open = y.block(second, 0, rest, y.columns);
    substitute(a.block(first, first, half, half), triangle, diagonal, known);
    multiply(open, a.block(second, first, rest, half), known, true);
    return substitute(a.block(second, second, rest, rest), triangle, diagonal, open);
  }
  const View<T> l = is_lower ? a : a.reversed(), x = is_lower ? y : y.upside_down();
  with_constant<kLeaf>(n, [&](auto size) {
    T entries[size][size];
    for (int i = 0; i < size; ++i) {
      for (int k = 0; k < i; ++k) entries[i][k] = l(i, k);
      entries[i][i] = diagonal == Diagonal::kUnit ? from_real<T>(1) : reciprocal(l(i, i));
    }
    for (int64_t j = 0; j < x.columns; ++j) {
      T column[size];
      for (int i = 0; i < size; ++i) {
        T sum = x(i, j);
        for (int k = 0; k < i; ++k) sum = minus_product(sum, entries[i][k], column[k]);
        x(i, j) = column[i] = sum * entries[i][i];
      }
    }
  });
}

}  // namespace jax_sla
