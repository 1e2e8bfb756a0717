// getrf, getrs and getri: the LU factorisation, its solves and the inverse.
#pragma once

#include "core/dense/lu.h"
#include "core/dense/triangular.h"
#include "cpu/dense/group.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
Task<P> getrf(const DenseJob& job, Arena& arena) {
  const View<P> a = new_matrix<P>(arena, job.rows, job.columns);
  auto* pivots = arena.take<Pivot<P>>(a.order());
  return [=, &job](const Group<P>& group) {
    group.load(job.a, a);
    factor_lu(a, pivots);
    group.store(a, job.result);
    group.store_info(first_zero_pivot(a), job.info);
    const auto stored = group.template in<Pivot<P>>(job.new_pivots, a.order());
    stored.write(a.order(), [=](int64_t k) { return pivots[k]; });
  };
}

template <class P>
Task<P> getrs(const DenseJob& job, const DenseSchedule& schedule, Arena& arena) {
  const ReadOnlyMatrix<P> factor(job, arena);
  const RightHandSides<P> sides(job, schedule, arena);
  auto* pivots = arena.take<Pivot<P>>(job.rows);
  return [=, &job](const Group<P>& group) {
    const Mask<P> invalid = load_pivots(job, group, pivots);
    const View<P> lu = factor.of(group).transposed(job.transpose);
    const View<P> b = sides.load(group, job.conjugate);
    if (!job.transpose) exchange_rows(b, pivots, 0, b.rows);
    solve_triangular(lu, Triangle::kLower, job.transpose ? Diagonal::kStored : Diagonal::kUnit, b);
    solve_triangular(lu, Triangle::kUpper, job.transpose ? Diagonal::kUnit : Diagonal::kStored, b);
    if (job.transpose) exchange_rows(b, pivots, 0, b.rows, Direction::kBackward);
    sides.store(group, {invalid, job.conjugate});
  };
}

// Solves for the rows of the inverse X, so that X A - I is small, as with LAPACK's.
template <class P>
Task<P> getri(const DenseJob& job, Arena& arena) {
  const int64_t n = job.rows;
  const ReadOnlyMatrix<P> factor(job, arena);
  const View<P> strip = new_matrix<P>(arena, n, inverse_strip<P>(n));
  auto* pivots = arena.take<Pivot<P>>(n);
  return [=, &job](const Group<P>& group) {
    const Mask<P> invalid = load_pivots(job, group, pivots);
    const View<P> lu = factor.of(group);
    const Real<P> info = select(invalid, splat<Real<P>>(kInvalidPivots), first_zero_pivot(lu));
    for (int64_t first = 0; first < n; first += strip.columns) {
      const View<P> x = strip.strip(0, std::min(strip.columns, n - first));
      invert_strip(lu.transposed(), Triangle::kUpper, first, x);
      exchange_rows(x, pivots, 0, n, Direction::kBackward);
      store(x.transposed(), group.in(job.result, n * n).from(first * n), Finish<P>{info != 0});
    }
    group.store_info(info, job.info);
  };
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
