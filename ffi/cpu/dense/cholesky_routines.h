// potrf, potrs and trtrs. If A = U^H U then A^T = L L^H with L = U^T, so the routines for an upper
// triangle are those for a lower one, transposed.
#pragma once

#include "core/dense/cholesky.h"
#include "core/dense/triangular.h"
#include "cpu/dense/group.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
Task<P> potrf(const DenseJob& job, Arena& arena) {
  const View<P> a = new_matrix<P>(arena, job.rows, job.rows).transposed();
  P* scratch = arena.take<P>(kTileColumns<P> * job.rows);
  return [=, &job](const Group<P>& group) {
    group.load(job.a, a);
    const auto info = static_cast<Real<P>>(factor_cholesky(a.transposed(!job.lower), scratch));
    group.store(a, job.result, Finish<P>::triangle(triangle_of(job), info != 0));
    group.store_info(info, job.info);
  };
}

template <class P>
Task<P> potrs(const DenseJob& job, const DenseSchedule& schedule, Arena& arena) {
  const ReadOnlyMatrix<P> factor(job, arena);
  const RightHandSides<P> sides(job, schedule, arena);
  return [=, &job](const Group<P>& group) {
    const View<P> l = factor.of(group).transposed(!job.lower), b = sides.load(group, !job.lower);
    solve_triangular(l, Triangle::kLower, Diagonal::kStored, b);
    conjugate_if(true, b);
    solve_triangular(l.transposed(), Triangle::kUpper, Diagonal::kStored, b);
    sides.store(group, {.conjugated = job.lower});
  };
}

template <class P>
Task<P> trtrs(const DenseJob& job, const DenseSchedule& schedule, Arena& arena) {
  const ReadOnlyMatrix<P> matrix(job, arena);
  const RightHandSides<P> sides(job, schedule, arena);
  return [=, &job](const Group<P>& group) {
    const View<P> a = matrix.of(group).transposed(job.transpose);
    const Real<P> info = job.unit_diagonal ? Real<P>{} : first_zero_pivot(a);
    solve_triangular(a, job.lower != job.transpose ? Triangle::kLower : Triangle::kUpper,
                     job.unit_diagonal ? Diagonal::kUnit : Diagonal::kStored,
                     sides.load(group, job.conjugate));
    sides.store(group, {info != 0, job.conjugate}, info);
  };
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
