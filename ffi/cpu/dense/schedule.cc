// Compares the estimated times of a dense job in LAPACK and in the lanes of each instruction set.
#include <algorithm>
#include <cmath>

#include "core/too_large.h"
#include "cpu/dense/cost.h"
#include "cpu/dense/job.h"

namespace jax_sla {
namespace {

// For one matrix with so many of its right-hand sides.
DenseWork work_of(const DenseJob& job, double systems) {
  const double m = job.rows, n = job.columns, order = std::min(m, n), longer = std::max(m, n);
  const double lu = order * order * (longer - order / 3) / 2, vectors = systems * job.b_count;
  const auto work = [&](double multiply_adds, double entries) {
    return DenseWork{job.dtype, order, multiply_adds, entries + vectors * job.b_length};
  };
  // clang-format off
  switch (job.routine) {
    case DenseRoutine::kGetrf: return work(lu, m * n);
    case DenseRoutine::kGetri: return work(2 * lu, m * n);
    case DenseRoutine::kInv: return work(3 * lu, 2 * m * n);
    case DenseRoutine::kPotrf:
    case DenseRoutine::kHetrf: return work(lu / 2, m * n);
    case DenseRoutine::kCholesky: return work(lu / 2, 2 * m * n);
    case DenseRoutine::kGeqrf: return work(2 * lu, m * n);
    case DenseRoutine::kOrgqr: return work(m * job.width * job.reflectors, m * std::max<double>(n, job.width));
    case DenseRoutine::kQr: return work(2 * lu + longer * job.width * order, std::max(m * n, 1.0 * job.width * job.width));
    default: return work(m * n * vectors, m * n);
  }
  // clang-format on
}

// A task gets enough columns for products to run at full speed, if each thread still gets a task.
int64_t systems_per_task(const DenseJob& job, double groups, int threads) {
  const double most =
      std::max<double>(128, 16384 / (job.b_length + 1)) / std::max<int64_t>(job.b_count, 1);
  const double fair = job.layout.columns() / std::ceil(threads / groups);
  return static_cast<int64_t>(std::ceil(std::min(most, fair)));
}

}  // namespace

Scheduled<DenseSchedule> choose_schedule(const DenseJob& job, const Threads& threads,
                                         double memory) {
  const auto usable = usable_kernels();
  Scheduled<DenseSchedule> best{};
  double best_time = INFINITY, least_bytes = INFINITY;

  const auto consider = [&](const LaneKernels* kernels, bool uses_lanes) {
    const int lanes = uses_lanes ? kernels->vector_bytes / float_bytes(job.dtype) : 1;
    const auto time_of = [&](const DenseWork& work) {
      return uses_lanes ? lanes_time(work, kernels->vector_bytes) : lapack_time(work);
    };
    const double groups = std::ceil(1.0 * job.layout.members() / lanes);
    const int useful = threads.worth_using(groups * time_of(work_of(job, job.layout.columns())));
    const int64_t systems = systems_per_task(job, groups, useful);
    const double tasks = groups * std::ceil(1.0 * job.layout.columns() / systems);
    const DenseWork work = work_of(job, systems);

    // Padding and scratch space add a few lines.
    const double lines = job.rows + job.columns + systems * job.b_count;
    const double bytes = (work.entries * lanes + 64 * lines) * number_bytes(job.dtype);
    least_bytes = std::min(least_bytes, bytes);
    if (bytes > memory) return;
    const double most = std::min(tasks, std::floor(memory / bytes));
    const LapackShare share =
        uses_lanes
            ? LapackShare{static_cast<int>(std::min<double>(most, useful)), LapackTurn::kNone}
            : share_lapack(work, most, useful);
    const double time = std::ceil(tasks / share.workers) * time_of(work) / share.speed;
    if (time >= best_time) return;
    best_time = time;
    best = {kernels, {uses_lanes, share.workers, systems, share.turn}};
  };

  consider(usable.back(), false);
  if (job.routine != DenseRoutine::kHetrf && job.routine != DenseRoutine::kHetrs) {
    for (const LaneKernels* kernels : preferred_kernels()) consider(kernels, true);
  }
  if (!best.kernels) {
    throw TooLarge("one matrix's workspace", least_bytes, memory, "bytes",
                   "use a smaller matrix, or single precision");
  }
  return best;
}

}  // namespace jax_sla
