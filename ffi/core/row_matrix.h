// Values on compressed rows.
#pragma once

#include "core/analysis/row_plan.h"
#include "core/number.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
struct RowMatrix {
  using X = Real<P>;

  int64_t rows;
  const int32_t *start, *column, *diagonal;
  P* values;

  RowMatrix(const CompressedRows<TableView>& pattern, P* values)
      : rows(pattern.size()),
        start(pattern.start.data()),
        column(pattern.column.data()),
        diagonal(pattern.diagonal.data()),
        values(values) {}

  int64_t entry_count() const { return start[rows]; }

  RowMatrix with_values(P* other) const {
    RowMatrix copy = *this;
    copy.values = other;
    return copy;
  }

  // The sum of values[k] x[column[k]] over a range of entries.
  JAX_SLA_INLINE P gather(int64_t k, int64_t end, const P* x) const {
    P total{};
    for (; k < end; ++k) total = plus_product(total, values[k], x[column[k]]);
    return total;
  }

  // (A x)_i
  JAX_SLA_INLINE P row_times(int64_t i, const P* x) const {
    return gather(start[i], start[i + 1], x);
  }

  // (|A| |x|)_i, which bounds the rounding error of `row_times`.
  template <class V>
  JAX_SLA_INLINE X row_bound(int64_t i, const V* x) const {
    X total{};
    for (int64_t k = start[i]; k < start[i + 1]; ++k) {
      total += magnitude(values[k]) * magnitude(x[column[k]]);
    }
    return total;
  }

  // The largest magnitude in row i, or 1 if the row is empty.
  X row_size(int64_t i) const {
    X size{};
    for (int64_t k = start[i]; k < start[i + 1]; ++k) size = larger(size, magnitude(values[k]));
    return select(size == 0, splat<X>(1), size);
  }

  // The diagonal entry, with the row's size standing in for a zero.
  P safe_diagonal(int64_t i) const {
    const P entry = values[diagonal[i]];
    return select(magnitude(entry) == 0, from_real<P>(row_size(i)), entry);
  }
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
