// The kernels for one sparse matrix at a time. They are compiled once for each instruction set.
#include "cpu/direct/blas/scheme.h"
#include "cpu/direct/checked_determinant.h"
#include "cpu/direct/checked_factor.h"
#include "cpu/direct/lanes/scheme.h"
#include "cpu/direct/single/solver.h"
#include "cpu/lane_kernels.h"

namespace jax_sla::inline JAX_SLA_TARGET {
namespace {

template <class T, template <class> class Scheme>
void find_each_determinant(const DirectJob& job, int workers, const Threads& threads,
                           const auto&... helpers) {
  std::vector<Arena> arenas(workers);
  std::vector<std::optional<CheckedFactor<T, Scheme>>> factors(workers);
  threads.for_each(workers, job.layout.members(), [&](int worker, int64_t member) {
    auto& checked = factors[worker];
    if (!checked) checked.emplace(job.plan, job.structure, arenas[worker], helpers...);
    const int64_t row = job.layout.matrix(member);
    checked->load(job.values, &row);
    job.stored_factor ? checked->recall(job.stored_factor, &row) : checked->make(false);
    find_determinants(job, *checked, &row);
  });
}

}  // namespace

void run_single_solves(const DirectJob& job, const DirectSchedule& schedule,
                       const Threads& threads) {
  with_dtype(job.dtype, [&]<class T>() {
    if (!job.determinants.sign) return run_singly<T>(job, schedule, threads);
    const int workers = schedule.member_workers;
    if (!job.plan.is_blocked())
      return find_each_determinant<T, SupernodalScheme>(job, workers, threads);
    find_each_determinant<T, BlockedScheme>(job, workers, threads, threads, schedule.panel_workers);
  });
}

void solve_one(const OneSolve& solve, const Threads& threads, int workers) {
  with_dtype(solve.dtype, [&]<class T>() {
    Sweeps<T, T>(solve.plan, solve.structure, static_cast<const T*>(solve.factor), threads, workers)
        .solve(static_cast<T*>(solve.x), solve.transpose);
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
