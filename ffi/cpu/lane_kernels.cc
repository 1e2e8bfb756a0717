// The direct kernels, and the table of all kernels. It is compiled once for each instruction set.
#include "cpu/lane_kernels.h"

#include "cpu/direct/blas/scheme.h"
#include "cpu/direct/blas/vector_kernels.h"
#include "cpu/direct/group_solver.h"
#include "cpu/direct/lanes/scheme.h"
#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {
namespace {

void run_blocked(const DirectJob& job, const DirectSchedule& schedule, const Threads& threads) {
  with_dtype(job.dtype, [&]<class T>() {
    const int workers = schedule.panel_workers;
    schedule.lanes_hold == LanesHold::kColumns
        ? run_groups<BlockedScheme, T, Wide<T>>(job, schedule, threads, threads, workers)
        : run_groups<BlockedScheme, T, T>(job, schedule, threads, threads, workers);
  });
}

void run_direct_groups(const DirectJob& job, const DirectSchedule& schedule,
                       const Threads& threads) {
  if (job.plan.is_blocked()) return run_blocked(job, schedule, threads);
  (job.plan.is_dense() ? run_dense_solves : run_fast_path<SupernodalScheme>)(job, schedule,
                                                                             threads);
}

}  // namespace

extern const LaneKernels kKernels = {
    kTargetName,        kVectorBytes,          &run_direct_groups,    &run_dense_groups,
    &run_krylov_groups, &kPanelKernels<float>, &kPanelKernels<double>};

}  // namespace jax_sla::inline JAX_SLA_TARGET
