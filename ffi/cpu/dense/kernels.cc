// Runs the dense routines on groups of matrices. It is compiled once for each instruction set.
#include "core/analysis/analyse.h"
#include "cpu/dense/checked_routines.h"
#include "cpu/dense/cholesky_routines.h"
#include "cpu/dense/column_solver.h"
#include "cpu/dense/indefinite_routines.h"
#include "cpu/dense/lu_routines.h"
#include "cpu/dense/qr_routines.h"
#include "cpu/dense/streaming_solver.h"
#include "cpu/dense/tiny_routines.h"
#include "cpu/dense/triangular_solver.h"
#include "cpu/direct/group_solver.h"
#include "cpu/lane_kernels.h"

namespace jax_sla::inline JAX_SLA_TARGET {
namespace {

template <class P>
Task<P> make_task(const DenseJob& job, const DenseSchedule& schedule, const Plan& plan,
                  Arena& arena) {
  // clang-format off
  switch (job.routine) {
    case DenseRoutine::kGetrf: return getrf<P>(job, arena);
    case DenseRoutine::kGetrs: return getrs<P>(job, schedule, arena);
    case DenseRoutine::kGetri: return getri<P>(job, arena);
    case DenseRoutine::kPotrf: return potrf<P>(job, arena);
    case DenseRoutine::kPotrs: return potrs<P>(job, schedule, arena);
    case DenseRoutine::kTrtrs: return trtrs<P>(job, schedule, arena);
    case DenseRoutine::kGeqrf: return geqrf<P>(job, arena);
    case DenseRoutine::kOrgqr: return orgqr<P>(job, arena);
    case DenseRoutine::kOrmqr: return ormqr<P>(job, schedule, arena);
    case DenseRoutine::kQr: return qr<P>(job, arena);
    case DenseRoutine::kInv: return inv<P>(job, plan, arena);
    case DenseRoutine::kCholesky: return with_tiny_cholesky(job, cholesky<P>(job, plan, arena));
    case DenseRoutine::kHetrf: if constexpr (Number<P>) return hetrf<P>(job, arena); break;
    case DenseRoutine::kHetrs: if constexpr (Number<P>) return hetrs<P>(job, schedule, arena); break;
  }
  // clang-format on
  throw std::logic_error("the routine has no lane kernel");
}

// Prefetches this group's results, which are mostly as large as its input, and the next input.
template <class P>
void look_ahead(const DenseJob& job, int64_t first) {
  const int64_t bytes = job.rows * job.columns * sizeof(P), offset = first * (bytes / kLanes<P>);
  Lookahead& lookahead = Lookahead::of_this_thread();
  lookahead.clear();
  if (job.routine == DenseRoutine::kQr) lookahead.expect(job.second_result, offset, bytes);
  lookahead.expect(job.result, offset, bytes);
  lookahead.expect(job.a, offset + bytes, bytes);
}

template <class P>
void run_tasks(const DenseJob& job, const DenseSchedule& schedule, const Threads& threads) {
  const BatchLayout& layout = job.layout;
  const bool is_checked = job.report.status != nullptr;
  const std::vector<int32_t> words = dense_plan(is_checked ? static_cast<int32_t>(job.rows) : 0);
  const Plan plan(words);
  std::vector<Arena> arenas(schedule.workers);
  std::vector<Task<P>> tasks(schedule.workers);
  const int64_t groups = (layout.members() + kLanes<P> - 1) / kLanes<P>;
  const int64_t shares = (layout.columns() - 1) / schedule.systems_per_task + 1;
  threads.for_each(schedule.workers, groups * shares, [&](int worker, int64_t index) {
    // The division is skipped if it can be, since it takes as long as a step on small matrices.
    const int64_t number = shares > 1 ? index / shares : index;
    Group<P> group;
    for (int i = 0; i < kLanes<P>; ++i) {
      group.members[i] = std::min(number * kLanes<P> + i, layout.members() - 1);
      group.matrices[i] = layout.matrix(group.members[i]);
    }
    group.first_system = (index - number * shares) * schedule.systems_per_task;
    group.end_system = std::min(group.first_system + schedule.systems_per_task, layout.columns());
    if (!tasks[worker]) tasks[worker] = make_task<P>(job, schedule, plan, arenas[worker]);
    if (Lanes<P> && !job.b) look_ahead<P>(job, group.matrices[0]);
    tasks[worker](group);
  });
}

}  // namespace

void run_dense_groups(const DenseJob& job, const DenseSchedule& schedule, const Threads& threads) {
  with_dtype(job.dtype, [&]<class T>() {
    (schedule.uses_lanes ? run_tasks<Wide<T>> : run_tasks<T>)(job, schedule, threads);
  });
}

void run_dense_solves(const DirectJob& job, const DirectSchedule& schedule,
                      const Threads& threads) {
  if (job.triangle) return run_as_scheduled<TriangularSolver>(job, schedule, threads);
  if (schedule.lanes_hold == LanesHold::kMembersThenColumns) {
    return with_dtype(job.dtype,
                      [&]<class T>() { run_groups<ColumnSolver<T>>(job, schedule, threads); });
  }
  if (is_streamed(job, schedule)) {
    return with_dtype(job.dtype, [&]<class T>() {
      run_groups<StreamingSolver<Wide<T>>>(job, schedule, threads);
    });
  }
  if (!is_tiny(job, schedule)) return run_fast_path<DenseScheme>(job, schedule, threads);
  const bool is_single = job.dtype == DType::kFloat32;
  (is_single ? run_tiny_solves<Wide<float>> : run_tiny_solves<Wide<double>>)(job, schedule,
                                                                             threads);
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
