// The steps of a real sparse factorisation that BLAS does poorly: products that are shallow or are
// scattered as they are made, and substitutions with small triangles.
#pragma once

#include "core/analysis/plan.h"
#include "core/dense/view.h"

namespace jax_sla {

inline constexpr int64_t kLargestVectorTriangle = 64, kMostProductRows = 96;

// Where the entries of a product go: (i, j) to row `row_of[rows[i]]` of `values`, and to column
// `columns[j] - first_column`. Both ascend.
template <class T>
struct Scatter {
  T* values;
  int64_t width, first_column;
  const int32_t *row_of, *rows, *columns;
  bool is_lower;  // then what lies to the right of the diagonal may be left out

  int64_t row(int64_t i) const { return row_of[rows[i]]; }
  int64_t column(int64_t j) const { return columns[j] - first_column; }
};

template <class T>
struct PanelKernels {
  // Subtracts a b^T, for operands that are stored by rows. `room` holds kRoom numbers.
  void (*subtract_scattered)(const View<T>& a, const View<T>& b, const Scatter<T>& to, T* room);
  // c -= a b, for operands that are stored by columns. `a` has at most kMostProductRows rows, and
  // kLargestVectorTriangle columns.
  void (*subtract_product)(const View<T>& c, const View<T>& a, const View<T>& b);
  // y <- a^-1 y
  void (*substitute)(const View<T>& a, Triangle triangle, Diagonal diagonal, const View<T>& y);

  static constexpr int64_t kRoom = kMaxBlockedWidth * kMaxBlockedWidth;
};

}  // namespace jax_sla
