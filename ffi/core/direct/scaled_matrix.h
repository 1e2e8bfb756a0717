// A sparse matrix in the plan's order, equilibrated by powers of two, and its residuals. Factors
// and condition estimates work on it too, so they do not depend on the scale of the input.
#pragma once

#include "core/checks/extra_precision.h"
#include "core/checks/scaling.h"
#include "core/direct/structure.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class ScaledMatrix {
 public:
  using X = Real<P>;

  template <class Memory>
  ScaledMatrix(const Plan& plan, Structure structure, Memory& memory)
      : plan_(plan), structure_(structure), slots_(memory.template take<P>(plan.slot_count())) {
    if (plan.has_duplicates()) lost_ = memory.template take<P>(plan.slot_count());
    const auto reals = [&] { return memory.template take<X>(plan.size()); };
    rows_ = {plan.row_position.data(), reals(), reals()};
    columns_ = is_general() ? Axis<X>{plan.column_position.data(), reals(), reals()} : rows_;
  }

  Alone team() const { return {}; }
  const Plan& plan() const { return plan_; }
  int64_t size() const { return plan_.size(); }
  const P* slots() const { return slots_; }
  const Axis<X>& rows(bool transpose = false) const { return transpose ? columns_ : rows_; }
  const Axis<X>& columns(bool transpose = false) const { return rows(!transpose); }

  // `read(put)` calls put(k, value) once for each input value. The result is not yet scaled.
  template <class Read>
  void load(const Read& read) const {
    const int32_t* slot_of = plan_.slots.data();
    P *slots = slots_, *lost = lost_;
    if (lost || plan_.summary[0].has_gaps) set_to_zero(team(), plan_.slot_count(), slots);
    if (lost) {
      set_to_zero(team(), plan_.slot_count(), lost);
      read([=](int64_t k, P value) { add_duplicate(slots[slot_of[k]], lost[slot_of[k]], value); });
    } else {
      read([=](int64_t k, P value) { slots[slot_of[k]] = value; });
    }
  }

  // The rounding error of each entry's sum of duplicates, unscaled. It is null if there are none.
  const P* lost() const { return lost_; }

  // Calls visit(row, column, entry).
  template <class Visit>
  JAX_SLA_INLINE void for_each_entry(const Visit& visit) const {
    for (int64_t j = 0, n = plan_.size(); j < n; ++j) visit(j, j, slots_[j]);
    for_each_off_diagonal(visit);
  }
  void for_each_entry(const auto& visit, bool transpose) const {
    for_each_entry([&](int64_t i, int64_t j, P a) { transpose ? visit(j, i, a) : visit(i, j, a); });
  }

  // Chooses scales that bring the largest entries near 1. Those of a general matrix are by rows
  // and then by columns; others keep their symmetry.
  void choose_scales() {
    const int64_t n = plan_.size();
    X *by_row = rows_.scale, *by_column = columns_.scale;
    if (structure_ == Structure::kPositiveDefinite) {
      for (int64_t j = 0; j < n; ++j) by_row[j] = symmetric_scale(magnitude(slots_[j]));
      return;
    }
    for (int64_t j = 0; j < n; ++j) by_row[j] = magnitude(slots_[j]);
    for_each_off_diagonal(
        [=](int64_t i, int64_t, P a) { by_row[i] = larger(by_row[i], magnitude(a)); });
    if (!is_general()) {
      for (int64_t j = 0; j < n; ++j) by_row[j] = symmetric_scale(by_row[j]);
      return;
    }
    for (int64_t j = 0; j < n; ++j) {
      by_row[j] = normaliser(by_row[j]);
      by_column[j] = magnitude(slots_[j]) * by_row[j];
    }
    for_each_off_diagonal([=](int64_t i, int64_t j, P a) {
      by_column[j] = larger(by_column[j], magnitude(a) * by_row[i]);
    });
    for (int64_t j = 0; j < n; ++j) by_column[j] = normaliser(by_column[j]);
  }

  // Applies the scales to the loaded values and sets the weights.
  Findings<P> scale() const { return is_general() ? scale<true>() : scale<false>(); }

 private:
  bool is_general() const { return structure_ == Structure::kGeneral; }

  template <class Visit>
  JAX_SLA_INLINE void for_each_off_diagonal(const Visit& visit) const {
    P* slot = slots_ + plan_.size();
    for (const Coupling at : plan_.couplings) {
      visit(at.row, at.column, *slot++);
      visit(at.column, at.row, *slot++);
    }
    for (const Coupling at : plan_.outer) visit(at.row, at.column, *slot++);
  }

  template <bool kGeneral>
  [[gnu::noinline]] Findings<P> scale() const {
    const int64_t n = plan_.size();
    const X *by_row = rows_.scale, *by_column = columns_.scale;
    X *row_sum = rows_.weight, *column_sum = columns_.weight;
    const bool conjugated = is_self_adjoint(structure_);
    const auto mirror = [=](P a) { return conjugated ? conjugate(a) : a; };
    const auto scaled = [](P a, X r, X c) { return scaled_entry<kGeneral>(a, r, c); };
    X lower_taint{}, upper_taint{}, asymmetry{};

    P* slot = slots_;
    for (int64_t j = 0; j < n; ++j, ++slot) {
      lower_taint += taint(*slot);
      const P a = *slot = scaled(*slot, by_row[j], by_column[j]);
      row_sum[j] = column_sum[j] = magnitude(a);
      if constexpr (kIsComplex<P>) asymmetry = larger(asymmetry, magnitude(a - mirror(a)));
    }
    for (const auto [i, j] : plan_.couplings) {
      lower_taint += taint(slot[0]);
      upper_taint += taint(slot[1]);
      const P lower = scaled(slot[0], by_row[i], by_column[j]);
      const P upper = kGeneral ? scaled(slot[1], by_row[j], by_column[i])
                               : scaled(slot[1], by_row[i], by_column[j]);
      *slot++ = lower;
      *slot++ = upper;
      row_sum[i] += magnitude(lower);
      row_sum[j] += magnitude(upper);
      if constexpr (kGeneral) {
        column_sum[j] += magnitude(lower);
        column_sum[i] += magnitude(upper);
      } else {
        asymmetry = larger(asymmetry, magnitude(lower - mirror(upper)));
      }
    }
    for (const auto [i, j] : plan_.outer) {
      lower_taint += taint(*slot);
      *slot = scaled(*slot, by_row[i], by_column[j]);
      row_sum[i] += magnitude(*slot), column_sum[j] += magnitude(*slot), ++slot;
    }
    for (int64_t j = 0; j < n; ++j) {
      row_sum[j] = normaliser(row_sum[j]);
      if constexpr (kGeneral) column_sum[j] = normaliser(column_sum[j]);
    }

    return {lower_taint + upper_taint == 0, (kGeneral ? X{} : asymmetry) <= kAsymmetryTolerance<P>};
  }

  const Plan& plan_;
  Structure structure_;
  P *slots_, *lost_ = nullptr;
  Axis<X> rows_, columns_;
};

// r = b - A x. If given, also size = |b| + |A| |x|.
template <class V, class Size = std::nullptr_t>
struct Residual {
  const V *b, *x;
  V* r;
  Size size = nullptr;

  JAX_SLA_INLINE void begin(int64_t i) const {
    if constexpr (std::is_pointer_v<Size>) size[i] = magnitude(b[i]);
    r[i] = b[i];
  }
  template <class M>
  JAX_SLA_INLINE void subtract(int64_t i, int64_t j, M entry) const {
    const V known = x[j];
    r[i] = minus_product(r[i], known, entry);
    if constexpr (std::is_pointer_v<Size>) size[i] += magnitude(known) * magnitude(entry);
  }
};

// Finds each `Residual`, for A or its transpose, in one pass over the matrix.
template <class M, class... Each>
void find_residuals(const ScaledMatrix<M>& matrix, bool transpose, const Each... each) {
  const auto subtract = [=](int64_t i, int64_t j, M entry)
                            JAX_SLA_INLINED { (each.subtract(i, j, entry), ...); };
  const M* entry = matrix.slots();
  for (int64_t j = 0, n = matrix.plan().size(); j < n; ++j) {
    (each.begin(j), ...);
    subtract(j, j, *entry++);
  }
  const int lower = transpose, upper = !transpose;
  for (const auto [i, j] : matrix.plan().couplings) {
    subtract(i, j, entry[lower]);
    subtract(j, i, entry[upper]);
    entry += 2;
  }
  for (const auto [i, j] : matrix.plan().outer) {
    subtract(transpose ? j : i, transpose ? i : j, *entry++);
  }
}

template <class M, class V, class Size = std::nullptr_t>
void find_residual(const ScaledMatrix<M>& matrix, bool transpose, const V* b, const V* x, V* r,
                   Size size = nullptr) {
  find_residuals(matrix, transpose, Residual<V, Size>{b, x, r, size});
}

// The same in twice the precision, and for the exact sums of duplicates. `low` is workspace.
template <class M, class V>
[[gnu::noinline]] void find_residual_precisely(const ScaledMatrix<M>& matrix, bool transpose,
                                               const V* b, const V* x, V* r, Real<V>* size,
                                               V* low) {
  const int64_t n = matrix.plan().size();
  for (int64_t i = 0; i < n; ++i) r[i] = b[i], size[i] = magnitude(b[i]), low[i] = V{};
  const M* lost = matrix.lost();
  matrix.for_each_entry([&](int64_t row, int64_t column, M entry) {
    const int64_t i = transpose ? column : row, j = transpose ? row : column;
    PreciseSum<V> sum{r[i], low[i]};
    sum.subtract_product(entry, x[j]);
    if (lost) sum.low = minus_product(sum.low, x[j], scaled_entry(matrix, row, column, *lost++));
    sum = sum.normalised();
    r[i] = sum.high, low[i] = sum.low;
    size[i] += magnitude(x[j]) * magnitude(entry);
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
