// A panel of a blocked factor. It is a dense square, stored by columns for LAPACK, and then its
// rows below that, each in one piece: so the rows that update a later panel are one matrix for
// BLAS.
//
// A general factor has a second such array, whose rows are the columns of U.
#pragma once

#include "core/dense/view.h"
#include "core/direct/structure.h"

namespace jax_sla {

template <class T>
struct BlockedPanel : PanelShape {
  T *lower, *upper, *pivots;

  BlockedPanel(const Plan& plan, Structure structure, T* factor, int64_t index)
      : PanelShape(plan, index),
        lower(factor + first_value),
        upper(lower + (structure == Structure::kGeneral ? plan.triangle_size() : 0)),
        pivots(FactorParts(plan, structure, factor).pivots + first_column) {}

  View<T> square() const { return {lower, width, width, 1, width}; }

  // Rows of L or of U^T, counted from the first below the square.
  View<T> below(bool of_upper, int64_t first, int64_t count) const {
    return {(of_upper ? upper : lower) + (width + first) * width, count, width, width, 1};
  }
};

}  // namespace jax_sla
