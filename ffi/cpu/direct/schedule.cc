// A rough cost model. It only has to rank choices that differ by whole factors.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/too_large.h"
#include "cpu/dense/cost.h"
#include "cpu/direct/job.h"

namespace jax_sla {
namespace {

// A step on full vectors takes longer than on one number, mostly for the cache that it needs.
double slowdown(int lanes, int vector_bytes) { return lanes == 1 ? 1 : 1.1 + vector_bytes / 80.0; }

// A step on twin vectors, over that on one vector.
constexpr double kTimeOfTwin = 1.3;

// Threads share the solve of one matrix from so many entries on.
constexpr int64_t kLeastShared = 20000;

class CostModel {
 public:
  CostModel(const DirectJob& job, const Threads& threads, double memory)
      : job_(job),
        threads_(threads),
        memory_(memory),
        number_bytes_(number_bytes(job.dtype)),
        float_bytes_(float_bytes(job.dtype)) {}

  void consider(const LaneKernels* kernels, LanesHold lanes_hold) {
    const int width = kernels->vector_bytes / float_bytes_;
    const bool deals_out = lanes_hold == LanesHold::kMembersThenColumns;
    const int member_lanes = lanes_hold == LanesHold::kMembers || deals_out ? width : 1;
    // Real columns go in twins, as `ColumnPack` says, unless they are a sparse matrix's few.
    const bool has_twins = (lanes_hold == LanesHold::kColumns || deals_out) &&
                           !is_complex(job_.dtype) && width < 8 &&
                           (job_.plan.is_dense() || job_.layout.columns() >= 4 * width);
    const int vector_lanes = lanes_hold == LanesHold::kNothing ? 1 : has_twins ? 2 * width : width;
    const double member_groups = std::ceil(1.0 * job_.layout.members() / member_lanes);
    const double column_groups =
        deals_out ? width * std::ceil(1.0 * job_.layout.columns() / vector_lanes)
                  : std::ceil(1.0 * job_.layout.columns() * member_lanes / vector_lanes);
    const Plan& plan = job_.plan;
    const auto [matrix_time, time_per_pack] =
        job_.triangle     ? triangular_times(lanes_hold)
        : plan.is_dense() ? dense_times(lanes_hold, kernels->vector_bytes)
                          : sparse_times(member_lanes, vector_lanes, kernels->vector_bytes);
    const double column_time = (has_twins ? kTimeOfTwin : 1) * time_per_pack;
    const double entries = plan.is_dense() ? plan.size() * (plan.size() + 32.0) : plan.slot_count();
    const double matrix_numbers = (job_.determinants.gradient || deals_out ? 2 : 1) *
                                      (factor_size(plan, job_.structure) + entries) +
                                  (plan.has_duplicates() + !plan.entries.empty()) * entries +
                                  10.0 * plan.size();
    const double vector_bytes = 7.0 * plan.size() * vector_lanes * number_bytes_;
    const double worker_bytes = matrix_numbers * member_lanes * number_bytes_ + vector_bytes;
    least_bytes_ = std::min(least_bytes_, worker_bytes);
    if (worker_bytes > memory_) return;

    const double useful =
        threads_.worth_using(member_groups * (matrix_time + column_groups * column_time));
    double workers = std::min({useful, member_groups, std::floor(memory_ / worker_bytes)});
    LapackTurn::Kind turn = LapackTurn::kNone;
    double speed = 1;
    if (plan.is_dense() && member_lanes == 1 && !job_.stored_factor && !job_.triangle) {
      const LapackShare share = share_lapack(dense_work(), workers, static_cast<int>(useful));
      workers = share.workers, turn = share.turn, speed = share.speed;
    }
    double helpers = std::min({std::floor(useful / workers), deals_out ? 1 : column_groups,
                               1.0 * threads_.worth_using(column_groups * column_time),
                               1 + std::floor((memory_ / workers - worker_bytes) / vector_bytes)});
    // Threads take a group of columns each, or else all share the rows of one group after another.
    const int sharers = plan.slot_count() < kLeastShared ? 1 : static_cast<int>(useful / workers);
    const auto rounds = [&](double apart) {
      const double speedup = member_lanes == 1 ? speedup_by_rows(std::floor(sharers / apart)) : 1;
      return std::ceil(column_groups / apart) / speedup;
    };
    if (rounds(1) < rounds(helpers)) helpers = 1;
    const double time =
        std::ceil(member_groups / workers) * (matrix_time / speed + rounds(helpers) * column_time);
    if (time >= best_time_) return;
    best_time_ = time;
    const double bytes = workers * (worker_bytes + (helpers - 1) * vector_bytes);
    best_ = {
        kernels,
        {lanes_hold, static_cast<int>(workers), static_cast<int>(helpers), turn, sharers, bytes}};
  }

  Scheduled<DirectSchedule> best() const {
    if (!best_.kernels) throw TooLarge("one factor's workspace", least_bytes_, memory_, "bytes");
    return best_;
  }

 private:
  // Nanoseconds for one group: to load and factor its matrices, and to solve for its vectors.
  struct Times {
    double matrix, column;
  };

  double arithmetic() const { return number_bytes_ == float_bytes_ ? 1 : 3; }

  // Of one solve that so many threads share. Each needs a few of the sweeps' tasks to stay busy.
  double speedup_by_rows(double threads) const {
    const double busy = std::min(threads, std::floor(job_.plan.tasks.size() / 3.0));
    return std::pow(std::max(busy, 1.0), 0.85);
  }

  Times sparse_times(int member_lanes, int vector_lanes, int vector_bytes) const {
    const Plan& plan = job_.plan;
    const double sides = job_.structure == Structure::kGeneral ? 2 : 1;
    const double solve = 20.0 * plan.size() + plan.slot_count() + plan.triangle_size() + 100;
    const bool is_alone = member_lanes == 1 && !job_.determinants.sign;
    // A band of one matrix is factored only as far as each side reaches.
    const double products = is_alone && plan.bandwidth() > 0
                                ? plan.size() * (plan.summary[0].lower_bandwidth * 1.0) *
                                      plan.summary[0].upper_bandwidth / 2
                                : plan.summary[0].multiply_adds;
    const double factor = sides * (0.3 * products + 4.0 * plan.triangle_size());
    const double determinant =
        (job_.determinants.sign ? solve : 0) + (job_.determinants.gradient ? 2 * factor : 0);
    // One matrix is read in place. Lanes have to transpose it, and a stored factor too, which is
    // far slower once a group's does not fit the cache.
    const double stored = job_.stored_factor ? factor_size(plan, job_.structure) : 0;
    const double transposing = stored * (stored * member_lanes * number_bytes_ > 2e6 ? 10 : 1);
    const double loading = (is_alone && stored ? 0 : 2.0 * plan.slot_count()) +
                           (member_lanes > 1 && job_.b ? transposing : 0);
    const double matrix = loading + (job_.stored_factor ? 0 : factor + solve) + determinant;
    // The checks of one real vector have its rows in their lanes.
    const double vector =
        vector_lanes == 1 && arithmetic() == 1 ? solve - 12.0 * plan.size() : solve;
    return {arithmetic() * matrix * slowdown(member_lanes, vector_bytes),
            job_.b ? arithmetic() * vector * slowdown(vector_lanes, vector_bytes) : 0};
  }

  DenseWork dense_work() const {
    const double n = job_.plan.size(),
                 share = job_.structure == Structure::kPositiveDefinite ? 6 : 3;
    return {job_.dtype, n, job_.stored_factor ? 0 : n * n * n / share, 2 * n * n};
  }

  // Without lanes of vectors, a solve still fills its vectors along each row.
  Times dense_times(LanesHold lanes_hold, int vector_bytes) const {
    const double n = job_.plan.size();
    const auto column = [&](double per_row, double per_entry) {
      return job_.b ? arithmetic() * (100 + per_row * n + per_entry * n * n) : 0;
    };
    const double in_lanes = lanes_time(dense_work(), vector_bytes);
    switch (lanes_hold) {
      case LanesHold::kNothing:
        return {lapack_time(dense_work()), column(30, float_bytes_ / 32.0)};
      case LanesHold::kMembers:
        return {in_lanes, column(30, 1)};
      case LanesHold::kColumns:
        return {lapack_time(dense_work()), column(30, 1)};
      default:
        return {in_lanes + 4 * n * n, column(20, 0.6)};
    }
  }

  Times triangular_times(LanesHold lanes_hold) const {
    const double n = job_.plan.size(), parts = number_bytes_ / float_bytes_;
    const double in_lanes = parts * parts * (60 + 20 * n + 0.7 * n * n);
    const double one_matrix = 30 + 10 * n + number_bytes_ / 40.0 * n * n;
    switch (lanes_hold) {
      case LanesHold::kNothing:
        return {one_matrix, parts * parts * (40 + 50 * n + float_bytes_ / 80.0 * n * n)};
      case LanesHold::kMembers:
        return {100 + 2.5 * parts * n * n, in_lanes};
      default: {
        if (job_.layout.columns() < 4) return {one_matrix, in_lanes};
        // Many columns mostly need no extra precision, after a probe that costs one more pack.
        const double plainly = parts * parts * (40 + 4 * n + 0.09 * n * n);
        return {one_matrix + 1.5 * plainly, plainly};
      }
    }
  }

  const DirectJob& job_;
  const Threads& threads_;
  double memory_;
  int number_bytes_, float_bytes_;
  double best_time_ = INFINITY, least_bytes_ = INFINITY;
  Scheduled<DirectSchedule> best_{};
};

// Threads take whole members while those divide among them and fit, and share the panels of the
// rest.
DirectSchedule blocked_schedule(const DirectJob& job, const Threads& threads, double memory) {
  const Plan& plan = job.plan;
  const int64_t members = job.layout.members(), columns = job.layout.columns();
  const bool is_own = !job.stored_factor && !job.factor_to_store, has_columns = columns > 2;
  const double numbers = (is_own + !!job.determinants.gradient) * factor_size(plan, job.structure) +
                         (2 + plan.has_duplicates()) * plan.slot_count() + 16.0 * plan.size();
  const double vector_bytes = has_columns ? 8.0 * plan.size() * 128 : 0;
  const double bytes = numbers * number_bytes(job.dtype) + vector_bytes;
  if (bytes > memory) throw TooLarge("one factor's workspace", bytes, memory, "bytes");

  const int useful =
      std::min(threads.worth_using(1.0 * members * plan.triangle_size()), most_lapack_callers());
  int workers = static_cast<int>(std::min<double>({1.0 * useful, 1.0 * members, memory / bytes}));
  if (members < 4 * workers) workers = std::gcd(workers, static_cast<int>(members));
  const bool has_room = useful * vector_bytes + workers * bytes <= memory;
  return {has_columns ? LanesHold::kColumns : LanesHold::kNothing,
          workers,
          columns > 32 && has_room ? useful / workers : 1,
          LapackTurn::kSerial,
          useful / workers,
          workers * bytes};
}

}  // namespace

Scheduled<DirectSchedule> choose_schedule(const DirectJob& job, const Threads& threads,
                                          double memory) {
  if (job.plan.is_blocked())
    return {usable_kernels().back(), blocked_schedule(job, threads, memory)};
  CostModel model(job, threads, memory);
  model.consider(usable_kernels().back(), LanesHold::kNothing);
  for (const LaneKernels* kernels : preferred_kernels()) {
    model.consider(kernels, LanesHold::kMembers);
    if (!job.plan.is_dense()) continue;
    model.consider(kernels, LanesHold::kColumns);
    if (job.b && !job.plan.has_duplicates() && !job.triangle)
      model.consider(kernels, LanesHold::kMembersThenColumns);
  }
  if (!job.plan.is_dense()) model.consider(usable_kernels().back(), LanesHold::kColumns);
  return model.best();
}

}  // namespace jax_sla
