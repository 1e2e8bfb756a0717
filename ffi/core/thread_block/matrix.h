// `ScaledMatrix` for a thread block: stored by rows, and with the same scales.
#pragma once

#include "core/checks/scaling.h"
#include "core/thread_block/job.h"
#include "core/thread_block/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T, class Team>
class ThreadBlockMatrix {
 public:
  using X = Real<T>;
  using Lines = Axis<X, Strided>;

  JAX_SLA_ANYWHERE ThreadBlockMatrix(Team team, const ThreadBlockPlan& plan, Structure structure,
                                     Interleaved& memory)
      : team_(team),
        plan_(plan),
        structure_(structure),
        values_(memory.take<T>(plan.entry_count())),
        given_(memory.take<const T*>(1)),
        rows_{plan.row_position.data(), memory.take<X>(size()), memory.take<X>(size())},
        columns_(rows_) {
    if (!is_general()) return;
    columns_ = {plan.column_position.data(), memory.take<X>(size()), memory.take<X>(size())};
  }

  JAX_SLA_INLINE Team team() const { return team_; }
  JAX_SLA_INLINE const ThreadBlockPlan& plan() const { return plan_; }
  JAX_SLA_INLINE int64_t size() const { return plan_.size(); }
  JAX_SLA_INLINE Lines rows(bool transpose = false) const { return transpose ? columns_ : rows_; }
  JAX_SLA_INLINE Lines columns(bool transpose = false) const { return rows(!transpose); }

  // The pattern is symmetric, so the transpose has the same entries with other values.
  JAX_SLA_INLINE T entry(int32_t k, bool transpose = false) const {
    return values_[transpose ? plan_.mirror[k] : k];
  }

  // The rounding error of the sum of duplicates in entry k, which is (i, j), after scaling.
  JAX_SLA_INLINE T lost(int32_t k, int64_t i, int64_t j, bool transpose) const {
    const T low = sum_of_duplicates(plan_, given_[0], transpose ? plan_.mirror[k] : k).low;
    return scaled_entry<true>(low, rows(transpose).scale[i], columns(transpose).scale[j]);
  }

  // Calls visit(k, j) for the entries k of row i, which lie in columns j.
  template <class Visit>
  JAX_SLA_INLINE void in_row(int64_t i, const Visit& visit) const {
    const int32_t* column = plan_.plain.column.data();
    for (int32_t k = plan_.plain.start[i], end = plan_.plain.start[i + 1]; k < end; ++k) {
      visit(k, column[k]);
    }
  }

  JAX_SLA_ANYWHERE void for_each_entry(const auto& visit, bool transpose = false) const {
    team_.for_each(size(), [&](int64_t i) {
      in_row(i, [&](int32_t k, int32_t j) { visit(i, j, entry(k, transpose)); });
    });
  }

  // The result is not yet scaled.
  JAX_SLA_ANYWHERE void load(const void* buffer, int64_t matrix) const {
    const T* given = static_cast<const T*>(buffer) + matrix * plan_.value_count();
    team_.single([&] { given_[0] = given; });
    team_.for_each(plan_.entry_count(),
                   [&](int64_t k) { values_[k] = sum_of_duplicates(plan_, given, k).high; });
  }

  JAX_SLA_ANYWHERE void choose_scales() const {
    team_.for_each(size(), [&](int64_t i) {
      X largest = magnitude(entry(plan_.plain.diagonal[i]));
      if (structure_ != Structure::kPositiveDefinite) {
        in_row(i, [&](int32_t k, int32_t) { largest = larger(largest, magnitude(entry(k))); });
      }
      rows_.scale[i] = is_general() ? normaliser(largest) : symmetric_scale(largest);
    });
    if (!is_general()) return;
    team_.for_each(size(), [&](int64_t j) {
      Largest<X> largest;
      in_row(j, [&](int32_t k, int32_t i) {
        largest.add(magnitude(entry(k, true)) * rows_.scale[i]);
      });
      columns_.scale[j] = normaliser(largest.value);
    });
  }

  // Applies the scales to the loaded values and sets the weights.
  JAX_SLA_ANYWHERE Findings<T> scale() const {
    const X tainted = tally<X>(team_, size(), [&](X& total, int64_t i) {
      const X by_row = rows_.scale[i];
      X sum{};
      in_row(i, [&](int32_t k, int32_t j) {
        const T given = values_[k];
        const T scaled = is_general() ? scaled_entry<true>(given, by_row, columns_.scale[j])
                                      : scaled_entry<false>(given, by_row, columns_.scale[j]);
        total += taint(given), sum += magnitude(values_[k] = scaled);
      });
      rows_.weight[i] = normaliser(sum);
    });
    const auto asymmetry = tally<Largest<X>>(team_, size(), [&](Largest<X>& total, int64_t j) {
      X sum{};
      in_row(j, [&](int32_t k, int32_t) {
        const T across = entry(k, true);
        sum += magnitude(across);
        if (is_general()) return;
        total.add(magnitude(entry(k) - (is_self_adjoint(structure_) ? conjugate(across) : across)));
      });
      if (is_general()) columns_.weight[j] = normaliser(sum);
    });
    return {tainted == 0, asymmetry.value <= kAsymmetryTolerance<T>};
  }

  JAX_SLA_ANYWHERE Findings<T> load_and_scale(const void* buffer, int64_t matrix) const {
    load(buffer, matrix);
    choose_scales();
    return scale();
  }

 private:
  JAX_SLA_INLINE bool is_general() const { return structure_ == Structure::kGeneral; }

  Team team_;
  const ThreadBlockPlan& plan_;
  Structure structure_;
  Strided<T> values_;
  Strided<const T*> given_;  // in memory, since a later stage's kernel may need it
  Lines rows_, columns_;
};

// r = b - A x, or with the transpose of A. If given, also size = |b| + |A| |x|.
template <class T, class Team>
JAX_SLA_ANYWHERE void find_residual(const ThreadBlockMatrix<T, Team>& matrix, bool transpose,
                                    Strided<T> b, Strided<T> x, Strided<T> r,
                                    Strided<Real<T>> size = {}) {
  matrix.team().for_each(matrix.size(), [&](int64_t i) {
    T rest = b[i];
    Real<T> bound = magnitude(rest);
    matrix.in_row(i, [&](int32_t k, int32_t j) {
      const T entry = matrix.entry(k, transpose), known = x[j];
      rest = minus_product(rest, known, entry);
      bound += magnitude(known) * magnitude(entry);
    });
    r[i] = rest;
    if (size.first) size[i] = bound;
  });
}

// The same in twice the precision, and for the exact sums of duplicates.
template <class T, class Team>
JAX_SLA_ANYWHERE void find_residual_precisely(const ThreadBlockMatrix<T, Team>& matrix,
                                              bool transpose, Strided<T> b, Strided<T> x,
                                              Strided<T> r, Strided<Real<T>> size,
                                              Strided<T> /*spare*/) {
  matrix.team().for_each(matrix.size(), [&](int64_t i) {
    PreciseSum<T> rest{b[i]};
    Real<T> bound = magnitude(b[i]);
    matrix.in_row(i, [&](int32_t k, int32_t j) {
      const T entry = matrix.entry(k, transpose), known = x[j];
      rest.subtract_product(entry, known);
      rest.low = minus_product(rest.low, known, matrix.lost(k, i, j, transpose));
      rest = rest.normalised();
      bound += magnitude(known) * magnitude(entry);
    });
    r[i] = rest.high, size[i] = bound;
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
