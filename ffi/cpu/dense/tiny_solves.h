// Solves of the smallest orders. A group with a lane that `TinySystem` does not vouch for takes the
// general path too, whose results stand in that lane alone.
#pragma once

#include "core/dense/tiny_system.h"
#include "cpu/dense/dense_scheme.h"
#include "cpu/direct/group_solver.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

inline bool is_tiny(const DirectJob& job, const DirectSchedule& schedule) {
  const bool is_real = job.dtype == DType::kFloat32 || job.dtype == DType::kFloat64;
  return is_real && schedule.lanes_hold == LanesHold::kMembers &&
         job.plan.storage() == Storage::kDense && job.structure == Structure::kGeneral &&
         job.plan.size() >= 2 && job.plan.size() <= kLargestTinyOrder && job.b &&
         job.layout.columns() == 1 && !job.stored_factor && !job.transpose;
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
  LaneArrays<X>(job.values, kOrder * kOrder, matrices).read(kOrder * kOrder, [&](int64_t k, X a) {
    tiny.a[k / kOrder][k % kOrder] = a;
  });
  LaneArrays<X>(job.b, kOrder, systems).read(kOrder, [&](int64_t k, X b) { tiny.b[k] = b; });
  const Mask<X> is_solved = tiny.solve();
  if (any_lane(!is_solved)) general();

  const Solutions out = job.solutions;
  for (int i = 0; i < kLanes<X>; ++i) {
    if (!lane(is_solved, i)) continue;
    Float<X>* x = static_cast<Float<X>*>(out.x) + systems[i] * kOrder;
    for (int k = 0; k < kOrder; ++k) x[k] = lane(tiny.x[k], i);
    out.status[systems[i]] = Status::kSuccess;
    out.iterations[systems[i]] = static_cast<int32_t>(lane(tiny.steps, i));
    static_cast<Float<X>*>(out.residual)[systems[i]] = lane(tiny.residual, i);
  }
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

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
