// A rough cost model of one iteration. It only has to rank choices that differ by whole factors.
#include <cmath>
#include <utility>

#include "core/too_large.h"
#include "cpu/krylov/job.h"
#include "cpu/team.h"

namespace jax_sla {
namespace {

// Nanoseconds for each pack of the workspace in one iteration. Narrow packs are bound by latency,
// and wide ones by the bandwidth of the cache that holds them.
double time_per_pack(double pack_bytes, double workspace_bytes) {
  constexpr double kCoreCacheBytes = 2e6;
  return std::max(0.5 + pack_bytes / 110, workspace_bytes < kCoreCacheBytes ? 0 : pack_bytes / 22);
}

class IterationCosts {
 public:
  IterationCosts(const KrylovJob& job, const Threads& threads, double memory)
      : job_(job),
        threads_(threads),
        memory_(memory),
        number_bytes_(number_bytes(job.dtype)),
        float_bytes_(float_bytes(job.dtype)) {
    const KrylovOptions& options = job.options;
    const PreconditionerChoice& preconditioner = options.preconditioner;
    const double basis = options.recurrence == Recurrence::kGmres ? options.restart : 0;
    matrix_numbers_ = job.plan.entry_count() * (options.is_least_squares() ? 2.0 : 1.0);
    state_numbers_ = preconditioner.state_size(job.plan) *
                     (preconditioner.has_blocks() || preconditioner.is_multigrid() ? 2.0 : 1.0);
    vector_numbers_ = (10 + basis) * std::max(job.rows(), job.columns()) + basis * basis / 2;
    // For scaling, the checks and BiCGStab as a stand-in. No step reads them.
    idle_numbers_ = 2.0 * job.plan.entry_count() + 12.0 * std::max(job.rows(), job.columns());
    idle_numbers_ += job.can_fold() * (job.plan.entry_count() / 2.0 + 5.0 * job.rows());
    const double least = (numbers() + idle_numbers_) * number_bytes_;
    if (least > memory) {
      throw TooLarge(
          "one system's workspace", least, memory, "bytes",
          "use a lighter preconditioner, a shorter restart for GMRES, or a coarser system");
    }
  }

  void consider_systems(const LaneKernels* kernels, KrylovLanes lanes_hold) {
    const int lanes = lanes_hold == KrylovLanes::kSystems ? width(kernels) : 1;
    const double bytes = numbers() * lanes * number_bytes_;
    const double iteration =
        (100 + numbers() + state_numbers_) * time_per_pack(lanes * number_bytes_, bytes);
    adopt_if_best(spread(kernels, lanes_hold, lanes, bytes, iteration));
  }

  void consider_rows(const LaneKernels* kernels) {
    // A V-cycle leaves too few iterations to repay the cutting of slices.
    if (!job_.b || number_bytes_ != float_bytes_ || job_.plan.entry_count() == 0 ||
        job_.options.preconditioner.is_multigrid()) {
      return;
    }
    // Cutting slices takes time, so first ask whether the best imaginable ones would win.
    const int lanes = width(kernels);
    if (with_slices(kernels, matrix_numbers_ / lanes, 0).time >= best_.time) return;
    Slices slices(job_.plan.rows(job_.transpose), job_.columns(), lanes), adjoint;
    if (job_.options.is_least_squares())
      adjoint = {job_.plan.rows(!job_.transpose), job_.rows(), lanes};
    if (std::max(slices.slot_count(), adjoint.slot_count()) * lanes > UINT32_MAX) return;
    Choice choice = with_slices(kernels, slices.slot_count() + adjoint.slot_count(),
                                slices.gathered_slots + adjoint.gathered_slots);
    choice.schedule.slices = std::move(slices);
    choice.schedule.adjoint_slices = std::move(adjoint);
    adopt_if_best(std::move(choice));
  }

  Scheduled<KrylovSchedule> take_best() { return {best_.kernels, std::move(best_.schedule)}; }

 private:
  static constexpr double kLikelyIterations = 20;

  struct Choice {
    double time = INFINITY;
    const LaneKernels* kernels = nullptr;
    KrylovSchedule schedule = {};
  };

  int width(const LaneKernels* kernels) const { return kernels->vector_bytes / float_bytes_; }
  double numbers() const { return matrix_numbers_ + state_numbers_ + vector_numbers_; }

  Choice with_slices(const LaneKernels* kernels, double slots, double gathered_slots) const {
    const int lanes = width(kernels);
    const double packs = slots + vector_numbers_ / lanes, bytes = packs * kernels->vector_bytes;
    // Loading, and all but diagonal preconditioners, still take one number at a time.
    const double unvectorised = 4 * matrix_numbers_ / kLikelyIterations +
                                (job_.options.preconditioner.is_diagonal() ? 0 : state_numbers_);
    const double iteration = (150 + packs) * time_per_pack(kernels->vector_bytes, bytes) +
                             0.4 * gathered_slots * lanes + unvectorised;
    return spread(kernels, KrylovLanes::kRows, 1, bytes + numbers() * number_bytes_, iteration);
  }

  // Threads take groups of systems, and any that are left over join their teams.
  Choice spread(const LaneKernels* kernels, KrylovLanes lanes_hold, int systems, double bytes,
                double iteration) const {
    bytes += idle_numbers_ * systems * number_bytes_;
    if (bytes > memory_) return {};
    const double groups = std::ceil(1.0 * job_.layout.systems() / systems);
    const int useful = threads_.worth_using(groups * iteration * (job_.b ? kLikelyIterations : 1));
    const int workers =
        static_cast<int>(std::min({1.0 * useful, groups, memory_ / std::max(bytes, 1.0)}));
    // A team meets several times in each iteration.
    const int team =
        std::min({useful / workers, threads_.worth_using(iteration / 6), CpuTeam::kMostWorkers});
    const double time = std::ceil(groups / workers) * iteration / std::pow(team, 0.8);
    return {time, kernels, {lanes_hold, workers, team, {}, {}, workers * bytes}};
  }

  void adopt_if_best(Choice choice) {
    if (choice.time < best_.time) best_ = std::move(choice);
  }

  const KrylovJob& job_;
  const Threads& threads_;
  double memory_;
  int number_bytes_, float_bytes_;
  double matrix_numbers_, state_numbers_, vector_numbers_,
      idle_numbers_;  // in one system's workspace
  Choice best_;
};

}  // namespace

Scheduled<KrylovSchedule> choose_schedule(const KrylovJob& job, const Threads& threads,
                                          double memory) {
  IterationCosts model(job, threads, memory);
  const auto usable = preferred_kernels();
  model.consider_systems(usable.front(), KrylovLanes::kNothing);
  for (const LaneKernels* kernels : usable) model.consider_systems(kernels, KrylovLanes::kSystems);
  model.consider_rows(usable.back());
  return model.take_best();
}

}  // namespace jax_sla
