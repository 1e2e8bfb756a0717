// A sparse matrix in compressed rows, and the products of one row with a vector.
#pragma once

#include "core/across_lanes.h"
#include "core/analysis/row_plan.h"
#include "core/checks/extra_precision.h"
#include "core/totals.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Applies total = add_term(k, total) for each k below `count`. Rows are short, so the overhead of a
// loop would cost as much as its terms, and one jump into an unrolled sum is quicker. A GPU keeps
// the loop, since the jump would make threads with rows of different lengths diverge.
template <class P, class AddTerm>
JAX_SLA_INLINE P sum_of_terms(int64_t count, const AddTerm& add_term) {
  P total{};
  const auto add = [&](int64_t k) { total = add_term(k, total); };
  constexpr int64_t kWrittenOut = kIsComplex<P> || JAX_SLA_ON_GPU ? 0 : 9;
  for (; count > kWrittenOut; --count) add(count - 1);
  // clang-format off
  if constexpr (kWrittenOut > 0) switch (count) {
    case 9: add(8); [[fallthrough]];
    case 8: add(7); [[fallthrough]];
    case 7: add(6); [[fallthrough]];
    case 6: add(5); [[fallthrough]];
    case 5: add(4); [[fallthrough]];
    case 4: add(3); [[fallthrough]];
    case 3: add(2); [[fallthrough]];
    case 2: add(1); [[fallthrough]];
    case 1: add(0);
  }
  // clang-format on
  return total;
}

template <class P>
struct RowMatrix {
  using X = Real<P>;

  int64_t rows;
  const int32_t *start, *column, *diagonal;
  P* values;
  P* lost = nullptr;  // what rounding took from the sums of duplicates, if there are any

  JAX_SLA_ANYWHERE RowMatrix(const CompressedRows<TableView>& pattern, P* values)
      : rows(pattern.size()),
        start(pattern.start.data()),
        column(pattern.column.data()),
        diagonal(pattern.diagonal.data()),
        values(values) {}

  JAX_SLA_ANYWHERE int64_t entry_count() const { return start[rows]; }

  JAX_SLA_ANYWHERE RowMatrix with_values(P* other) const {
    RowMatrix copy = *this;
    copy.values = other;
    return copy;
  }

  // (A x)_i
  JAX_SLA_INLINE P row_times(int64_t i, const P* x) const {
    const P* row = values + start[i];
    const int32_t* at = column + start[i];
    return sum_of_terms<P>(start[i + 1] - start[i], [=](int64_t k, P total) {
      return plus_product(total, row[k], x[at[k]]);
    });
  }

  // b - (A x)_i
  JAX_SLA_INLINE PreciseSum<P> row_residual(int64_t i, const P* x, P b) const {
    PreciseSum<P> rest{b};
    for (int64_t k = start[i]; k < start[i + 1]; ++k) {
      rest.subtract_product(values[k], x[column[k]]);
      if (lost) rest.low = minus_product(rest.low, lost[k], x[column[k]]);
    }
    return rest;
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

  // The largest magnitude in row i, or NaN.
  JAX_SLA_INLINE X row_peak(int64_t i) const {
    Peak<P> peak;
    for (int64_t k = start[i]; k < start[i + 1]; ++k) peak.add(values[k]);
    return peak.value();
  }

  // The same, or 1 if the row is empty.
  JAX_SLA_ANYWHERE X row_size(int64_t i) const {
    const X size = row_peak(i);
    return select(size < Limits<P>::min(), splat<X>(1), size);
  }

  // The diagonal entry, with the row's size standing in for one that has no reciprocal.
  JAX_SLA_ANYWHERE P safe_diagonal(int64_t i) const {
    const P entry = values[diagonal[i]];
    const Mask<P> is_absent = magnitude(entry) < Limits<P>::min();
    return any_lane(is_absent) ? select(is_absent, from_real<P>(row_size(i)), entry) : entry;
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
