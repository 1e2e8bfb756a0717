// A rough cost model of one iteration. It only has to rank choices that differ by whole factors.
#include "cpu/krylov/schedule.h"

#include <cmath>

#include "core/too_large.h"
#include "cpu/team.h"

namespace jax_sla {
namespace {

// The numbers that one lane holds.
double workspace_numbers(const KrylovJob& job) {
  const KrylovOptions& options = job.options;
  const double matrices = (options.is_least_squares() ? 2 : 1) *
                          (options.preconditioner.kind == PreconditionerKind::kUnitNorms ? 2 : 1);
  const double basis = options.recurrence == Recurrence::kGmres ? job.restart() : 0;
  const double state = options.preconditioner.state_size(job.plan);
  return matrices * job.plan.entry_count() + (options.preconditioner.has_blocks() ? 2 : 1) * state +
         (10 + basis) * std::max(job.rows(), job.columns()) + basis * basis / 2;
}

// Nanoseconds for each number that an iteration touches. One lane is bound by latency; many are
// bound by the bandwidth of the cache that holds them.
double time_per_number(double pack_bytes, double workspace_bytes) {
  constexpr double kCoreCacheBytes = 1.5e6;
  return 0.45 + pack_bytes / (workspace_bytes < kCoreCacheBytes ? 200 : 20);
}

}  // namespace

std::pair<const LaneKernels*, KrylovSchedule> choose_schedule(const KrylovJob& job,
                                                              const Threads& threads,
                                                              double memory) {
  const auto [number_bytes, float_bytes] = with_dtype(
      job.dtype, []<class T>() { return std::pair<int, int>(sizeof(T), sizeof(Float<T>)); });
  const double numbers = workspace_numbers(job);
  if (numbers * number_bytes > memory) {
    throw TooLarge("one system's workspace", numbers * number_bytes, memory, "bytes");
  }
  const double likely_iterations = job.b ? 20 : 1;
  std::pair<const LaneKernels*, KrylovSchedule> best{};
  double best_time = INFINITY;

  const auto consider = [&](const LaneKernels* kernels, int lanes) {
    const double bytes = numbers * lanes * number_bytes;
    if (bytes > memory) return;
    const double groups = std::ceil(1.0 * job.layout.systems() / lanes);
    const double iteration = (100 + numbers) * time_per_number(lanes * number_bytes, bytes);
    const int useful = threads.worth_using(groups * iteration * likely_iterations);
    const int workers = static_cast<int>(std::min({1.0 * useful, groups, memory / (bytes + 1)}));
    // A team meets several times in each iteration.
    const int team = std::min(
        {useful / std::max(workers, 1), threads.worth_using(iteration / 6), CpuTeam::kMostWorkers});
    const double time = std::ceil(groups / workers) * iteration / std::pow(team, 0.8);
    if (best.first && time >= best_time) return;
    best_time = time;
    best = {kernels, {lanes > 1, std::max(workers, 1), team}};
  };
  // SSE2 has no fused multiply-add, so it is a last resort.
  auto usable = usable_kernels();
  if (usable.size() > 1) usable = usable.subspan(1);
  consider(usable.front(), 1);
  for (const LaneKernels* kernels : usable) consider(kernels, kernels->vector_bytes / float_bytes);
  return best;
}

}  // namespace jax_sla
