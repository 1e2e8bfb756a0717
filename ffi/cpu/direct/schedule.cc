// A rough cost model. It only has to rank choices that differ by whole factors.
#include "cpu/direct/schedule.h"

#include <algorithm>
#include <cmath>

#include "core/too_large.h"

namespace jax_sla {
namespace {

// A step on full vectors takes longer than on one number, mostly for the cache that it needs.
double slowdown(int lanes, int vector_bytes) { return lanes == 1 ? 1 : 1.1 + vector_bytes / 80.0; }

class CostModel {
 public:
  CostModel(const DirectJob& job, const Threads& threads, double memory)
      : job_(job), threads_(threads), memory_(memory) {
    with_dtype(job.dtype, [&]<class T>() {
      number_bytes_ = sizeof(T);
      float_bytes_ = sizeof(Float<T>);
    });
    const Plan& plan = job.plan;
    const double sides = job.structure == Structure::kGeneral ? 2 : 1;
    const double arithmetic = number_bytes_ == float_bytes_ ? 1 : 3;
    const double solve = 20.0 * plan.size() + plan.slot_count() + plan.triangle_size() + 100;
    const double factor =
        sides * (0.3 * plan.summary[0].multiply_adds + 4.0 * plan.triangle_size());
    matrix_time_ =
        arithmetic * (2.0 * plan.slot_count() + (job.stored_factor ? 0 : factor + solve));
    column_time_ = job.b ? arithmetic * solve : 0;
  }

  void consider(const LaneKernels* kernels, LanesHold lanes_hold) {
    const int width = kernels->vector_bytes / float_bytes_;
    const int member_lanes = lanes_hold == LanesHold::kMembers ? width : 1;
    const int vector_lanes = lanes_hold == LanesHold::kNothing ? 1 : width;
    const double member_groups = std::ceil(1.0 * job_.layout.members() / member_lanes);
    const double column_groups =
        std::ceil(1.0 * job_.layout.columns() * member_lanes / vector_lanes);
    const double matrix_time = matrix_time_ * slowdown(member_lanes, kernels->vector_bytes);
    const double column_time = column_time_ * slowdown(vector_lanes, kernels->vector_bytes);

    const Plan& plan = job_.plan;
    const double matrix_numbers =
        factor_size(plan, job_.structure) + plan.slot_count() + 8.0 * plan.size();
    const double vector_bytes = 5.0 * plan.size() * vector_lanes * number_bytes_;
    const double worker_bytes = matrix_numbers * member_lanes * number_bytes_ + vector_bytes;
    least_bytes_ = std::min(least_bytes_, worker_bytes);
    if (worker_bytes > memory_) return;

    const double useful =
        threads_.worth_using(member_groups * (matrix_time + column_groups * column_time));
    const double workers = std::min({useful, member_groups, std::floor(memory_ / worker_bytes)});
    const double helpers =
        std::min({std::floor(useful / workers), column_groups,
                  1.0 * threads_.worth_using(column_groups * column_time),
                  1 + std::floor((memory_ / workers - worker_bytes) / vector_bytes)});
    const double time = std::ceil(member_groups / workers) *
                        (matrix_time + std::ceil(column_groups / helpers) * column_time);
    if (time >= best_time_) return;
    best_time_ = time;
    best_ = {kernels, {lanes_hold, static_cast<int>(workers), static_cast<int>(helpers)}};
  }

  ScheduledKernels best() const {
    if (!best_.kernels) throw TooLarge("one factor's workspace", least_bytes_, memory_, "bytes");
    return best_;
  }

 private:
  const DirectJob& job_;
  const Threads& threads_;
  double memory_;
  int number_bytes_, float_bytes_;
  double matrix_time_, column_time_;  // nanoseconds, for one lane
  double best_time_ = INFINITY, least_bytes_ = INFINITY;
  ScheduledKernels best_{};
};

}  // namespace

ScheduledKernels choose_schedule(const DirectJob& job, const Threads& threads, double memory) {
  CostModel model(job, threads, memory);
  const auto usable = usable_kernels();
  model.consider(usable.back(), LanesHold::kNothing);
  // Narrower vectors suit small batches. SSE2 has no fused multiply-add, so it is a last resort.
  for (const LaneKernels* kernels : usable.subspan(usable.size() > 1 ? 1 : 0)) {
    model.consider(kernels, LanesHold::kMembers);
    model.consider(kernels, LanesHold::kColumns);
  }
  return model.best();
}

}  // namespace jax_sla
