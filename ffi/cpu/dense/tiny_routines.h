// The shortcuts for the smallest real matrices. If a shortcut declines a lane, the group takes the
// general path too, and only that lane keeps the general results.
#pragma once

#include "core/dense/tiny_cholesky.h"
#include "core/dense/tiny_system.h"
#include "cpu/dense/dense_scheme.h"
#include "cpu/dense/group.h"
#include "cpu/direct/group_solver.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class X>
JAX_SLA_INLINE void report_successes(const Solutions out, const int64_t* systems, Mask<X> is_done,
                                     X steps, X residual, X error) {
  for (int i = 0; i < kLanes<X>; ++i) {
    if (!lane(is_done, i)) continue;
    out.status[systems[i]] = Status::kSuccess;
    out.iterations[systems[i]] = static_cast<int32_t>(lane(steps, i));
    static_cast<Float<X>*>(out.residual)[systems[i]] = lane(residual, i);
    static_cast<Float<X>*>(out.error)[systems[i]] = lane(error, i);
  }
}

template <class X, int kOrder>
[[gnu::noinline, gnu::flatten]] void factor_tiny_group(const DenseJob& job, const Group<X>& group,
                                                       const Task<X>& general) {
  TinyCholesky<X, kOrder> tiny;
  read_packs(group.in(job.a, kOrder * kOrder), kOrder * kOrder, tiny.entries);
  const Mask<X> is_done = tiny.factorise();
  X c[kOrder * kOrder];
  const int down = job.lower ? kOrder : 1, across = job.lower ? 1 : kOrder;
  for (int i = 0; i < kOrder; ++i) {
    for (int j = 0; j < kOrder; ++j) c[i * down + j * across] = j <= i ? tiny.l[i][j] : X{};
  }
  const LaneArrays<X> stored = group.in(job.result, kOrder * kOrder);
  if (any_lane(!is_done)) {
    general(group);
#pragma GCC unroll 1
    for (int k = 0; k < kOrder * kOrder; ++k) c[k] = select(is_done, c[k], stored.get(k));
  }
  write_packs(c, kOrder * kOrder, stored);
  report_successes(job.report, group.matrices, is_done, X{}, tiny.residual, tiny.error);
}

// The task of a Cholesky job, given its general one.
template <class P>
Task<P> with_tiny_cholesky(const DenseJob& job, Task<P> general) {
  if constexpr (Lanes<P> && !kIsComplex<P>) {
    if (job.rows < 2 || job.rows > kLargestTinyCholesky) return general;
    return [&job, general](const Group<P>& group) {
      with_constant<kLargestTinyCholesky - 1>(
          job.rows - 1, [&](auto less) { factor_tiny_group<P, less + 1>(job, group, general); });
    };
  }
  return general;
}

inline bool is_tiny(const DirectJob& job, const DirectSchedule& schedule) {
  return !is_complex(job.dtype) && schedule.lanes_hold == LanesHold::kMembers &&
         job.plan.storage() == Storage::kDense && job.structure == Structure::kGeneral &&
         job.plan.size() >= 2 && job.plan.size() <= kLargestTinyOrder && job.b &&
         job.layout.columns() == 1 && job.side_by_side == 1 && !job.stored_factor && !job.transpose;
}

template <class X, int kOrder, class General>
[[gnu::flatten]] void solve_tiny_group(const DirectJob& job, int64_t group,
                                       const General& general) {
  int64_t matrices[kLanes<X>], systems[kLanes<X>];
  for (int i = 0; i < kLanes<X>; ++i) {
    const int64_t member = smaller(group * kLanes<X> + i, job.layout.members() - 1);
    matrices[i] = job.layout.matrix(member);
    systems[i] = job.layout.system(member, 0);
  }
  TinySystem<X, kOrder> tiny;
  read_packs({job.values, kOrder * kOrder, matrices}, kOrder * kOrder, tiny.entries);
  read_packs({job.b, kOrder, systems}, kOrder, tiny.b);
  const Mask<X> is_solved = tiny.solve();
  if (any_lane(!is_solved)) general();

  for (int i = 0; i < kLanes<X>; ++i) {
    Float<X>* x = static_cast<Float<X>*>(job.solutions.x) + systems[i] * kOrder;
    for (int k = 0; k < kOrder && lane(is_solved, i); ++k) x[k] = lane(tiny.x[k], i);
  }
  report_successes(job.solutions, systems, is_solved, tiny.steps, tiny.residual, tiny.error);
}

template <class X>
void run_tiny_solves(const DirectJob& job, const DirectSchedule& schedule, const Threads& threads) {
  using Solver = GroupSolver<DenseScheme, X, X>;
  std::vector<std::unique_ptr<Solver>> solvers(schedule.member_workers);
  const int64_t groups = (job.layout.members() + kLanes<X> - 1) / kLanes<X>;
  threads.for_each(schedule.member_workers, groups, [&](int worker, int64_t group) {
    const auto general = [&]() __attribute__((noinline)) {
      if (!solvers[worker]) solvers[worker] = std::make_unique<Solver>(job, 1);
      solvers[worker]->run(group, threads);
    };
    with_constant<kLargestTinyOrder - 1>(job.plan.size() - 1, [&](auto less) {
      solve_tiny_group<X, less + 1>(job, group, general);
    });
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
