// The direct kernels, and the table of all kernels. It is compiled once for each instruction set.
#include "cpu/lane_kernels.h"

#include "cpu/attention/kernels.h"
#include "cpu/direct/blas/vector_kernels.h"
#include "cpu/direct/group_solver.h"
#include "cpu/direct/lanes/scheme.h"
#include "cpu/precise_rows.h"
#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {
namespace {

void run_direct_groups(const DirectJob& job, const DirectSchedule& schedule,
                       const Threads& threads) {
  if (job.plan.is_dense()) return run_dense_solves(job, schedule, threads);
  if (schedule.lanes_hold != LanesHold::kMembers) return run_single_solves(job, schedule, threads);
  with_dtype(job.dtype, [&]<class T>() {
    run_groups<GroupSolver<SupernodalScheme, Wide<T>, Wide<T>>>(job, schedule, threads);
  });
}

}  // namespace

extern const LaneKernels kKernels = {
    kTargetName,        kVectorBytes,          &run_direct_groups,    &solve_one,
    &run_filter,        &run_measure,          &refine_rows,          &run_dense_groups,
    &run_krylov_groups, &attention::run_tasks, &kPanelKernels<float>, &kPanelKernels<double>};

}  // namespace jax_sla::inline JAX_SLA_TARGET
