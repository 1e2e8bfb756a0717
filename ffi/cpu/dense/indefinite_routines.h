// Bunch-Kaufman, by LAPACK at every size.
#pragma once

#include "cpu/dense/group.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <Number T>
Task<T> hetrf(const DenseJob& job, Arena& arena) {
  const View<T> a = new_matrix<T>(arena, job.rows, job.rows);
  const std::span<T> scratch = take_scratch<T>(arena, a.rows, a.rows);
  return [=, &job](const Group<T>& group) {
    group.load(job.a, a);
    int32_t* pivots = job.new_pivots + group.matrices[0] * a.rows;
    group.store_info(factor_indefinite(a, triangle_of(job), pivots, scratch), job.info);
    group.store(a, job.result, Finish<T>::triangle(triangle_of(job)));
  };
}

inline bool are_block_pivots(const int32_t* pivots, int64_t n) {
  for (int64_t k = 0; k < n; ++k) {
    const int64_t pivot = pivots[k];
    if (pivot == 0 || std::abs(pivot) > n) return false;
    if (pivot < 0 && (++k == n || pivots[k] != pivot)) return false;
  }
  return true;
}

template <Number T>
Task<T> hetrs(const DenseJob& job, const DenseSchedule& schedule, Arena& arena) {
  const View<T> a = new_matrix<T>(arena, job.rows, job.rows);
  const RightHandSides<T> sides(job, schedule, arena);
  return [=, &job](const Group<T>& group) {
    const int32_t* pivots = job.pivots + group.matrices[0] * a.rows;
    const bool is_valid = are_block_pivots(pivots, a.rows);
    group.load(job.a, a);
    const View<T> b = sides.load(group);
    if (is_valid) solve_indefinite(a, triangle_of(job), pivots, b);
    sides.store(group, {!is_valid});
  };
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
