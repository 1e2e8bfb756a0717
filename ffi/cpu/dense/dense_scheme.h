// The scheme of a `CheckedFactor` for dense matrices: Cholesky, or LU with partial pivoting.
#pragma once

#include "core/checks/probe.h"
#include "cpu/dense/dense_factor.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class M>
class DenseScheme {
 public:
  using Matrix = DenseMatrix<M>;
  using X = Real<M>;

  DenseScheme(const Plan& plan, Structure structure, Arena& arena)
      : n_(plan.size()),
        matrix_(plan, structure, arena),
        factor_(n_, structure == Structure::kPositiveDefinite, arena) {}

  const Matrix& matrix() const { return matrix_; }
  const DenseFactor<M>& factor() const { return factor_; }

  Findings<M> load(const void* values, const int64_t* rows, bool will_factor) {
    load_matrices(values, rows, matrix_);
    matrix_.choose_scales();
    return matrix_.scale(will_factor ? factor_.entries().data : nullptr);
  }

  PivotExtremes<X> factorise(const Probe<M> probe, M* x) {
    const PivotExtremes<X> pivots = factor_.factorise();
    factor_.begin_solve(probe.z, [=, weight = matrix_.rows().weight](int64_t i, M value) {
      return probe.push_further(i, value, weight);
    });
    if (x) factor_.begin_solve(x, kUnadjusted);
    factor_.finish_solve(probe.z);
    if (x) factor_.finish_solve(x);
    return pivots;
  }

  // The stored factor has no padding, so it cannot be used in place.
  void adopt(const LaneArrays<M>&) {}

  void store(const LaneArrays<M>& stored, Mask<M> sound) const {
    const bool lower_only = factor_.is_cholesky();
    jax_sla::store(factor_.entries(), stored, [=](int64_t i, int64_t j, const M& entry) {
      return lower_only && j > i ? M{} : select(sound, entry, M{});
    });
    stored.from(n_ * n_).write(n_, [&](int64_t k) {
      return lower_only ? M{} : from_real<M>(convert<X>(factor_.pivots()[k]));
    });
  }

  int64_t store_scales(const LaneArrays<M>&) const { return 0; }

  void recall(const LaneArrays<M>& stored) { factor_.recall(stored); }

 private:
  int64_t n_;
  Matrix matrix_;
  DenseFactor<M> factor_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
