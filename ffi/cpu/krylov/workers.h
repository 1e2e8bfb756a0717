// One worker's state: it solves a group of systems, or one, from start to finish in its cache.
#pragma once

#include "core/krylov/any_recurrence.h"
#include "core/krylov/unit_norms.h"
#include "cpu/krylov/loader.h"
#include "cpu/krylov/sliced_system.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// Reports lane i of an outcome. `residual` is the norm of the driver's, without damping rows.
template <class X>
void report(const Solutions& solutions, int64_t system, const Outcome<X>& outcome, int i,
            Float<X> residual) {
  store_report(solutions, system, lane(outcome.status, i), lane(outcome.iterations, i),
               residual * lane(outcome.residual_unit, i), false, Limits<X>::infinity());
}

// Each lane holds a system.
template <class P>
class GroupWorker {
  using X = Real<P>;

 public:
  static constexpr int kSystems = kLanes<P>;

  GroupWorker(const KrylovJob& job, const KrylovSchedule&)
      : job_(job),
        loader_(job, arena_),
        driver_(loader_.system, job.options, arena_),
        recurrence_(job.options, job.columns(), arena_),
        unit_norms_(loader_.system, job.options, job.plan, job.transpose, arena_) {}

  void run(int64_t group, const CpuTeam& given) {
    const BatchLayout& layout = job_.layout;
    LaneRows<P> matrices, systems;
    for (int i = 0; i < kSystems; ++i) {
      const int64_t k = smaller(group * kSystems + i, layout.systems() - 1);
      matrices[i] = layout.matrix(k / layout.columns());
      systems[i] = layout.system(k / layout.columns(), k % layout.columns());
    }
    if (loader_.load(CpuTeam(given), matrices)) unit_norms_.set_up(CpuTeam(given));
    if (job_.b) return solve(given, systems);
    const Preconditioner<P>& made = loader_.system.preconditioner;
    const int64_t size = made.state_size();
    write_packs(made.state(), size, {job_.state_to_store, size, matrices.data()});
  }

 private:
  void solve(const CpuTeam team, const LaneRows<P>& systems) const {
    const int64_t m = job_.rows(), n = job_.columns();
    read_packs({job_.b, m, systems.data()}, m, driver_.b);
    if (job_.first_guess) read_packs({job_.first_guess, n, systems.data()}, n, driver_.x);
    const auto run_cycle = [&](P* r, P* d, Cycle<X>& cycle) {
      unit_norms_.around(team, r, d,
                         [&](const System<P>& on) { recurrence_.run(team, on, r, d, cycle); });
    };
    const Outcome<X> outcome = driver_.solve(team, loader_.scale, job_.first_guess, run_cycle);
    write_packs(driver_.x, n, {job_.solutions.x, n, systems.data()});
    const X residual = norm_of(team, job_.options.undamped(m), driver_.r);
    for (int i = 0; i < kSystems; ++i)
      report(job_.solutions, systems[i], outcome, i, lane(residual, i));
  }

  const KrylovJob& job_;
  Arena arena_;
  Loader<P> loader_;
  Driver<P, System<P>> driver_;
  AnyRecurrence<P> recurrence_;
  UnitNorms<P> unit_norms_;
};

// The lanes hold rows of one system.
template <class X>
class SliceWorker {
  using F = Float<X>;

 public:
  static constexpr int kSystems = 1;

  SliceWorker(const KrylovJob& job, const KrylovSchedule& schedule)
      : job_(job),
        loader_(job, arena_),
        system_{{schedule.slices, arena_},
                {schedule.adjoint_slices, arena_},
                {loader_.system.preconditioner, schedule.slices.size(), arena_}},
        // Once the values are in slices, the vectors take their place.
        driver_(system_, job.options,
                arena_.overlapping(loader_.system.matrix.values, job.plan.entry_count())),
        recurrence_(job.options, (job.columns() + kLanes<X> - 1) / kLanes<X>, arena_) {}

  void run(int64_t k, const CpuTeam& given) {
    const BatchLayout& layout = job_.layout;
    if (loader_.load(CpuTeam(given), {layout.matrix(k / layout.columns())})) {
      system_.matrix.load(loader_.system.matrix.values);
      system_.adjoint.load(loader_.system.adjoint.values);
      system_.preconditioner.load();
    }
    const int64_t system = layout.system(k / layout.columns(), k % layout.columns());
    const int64_t m = job_.rows(), n = job_.columns();
    fill_packs(static_cast<const F*>(job_.b) + system * m, m, driver_.b);
    if (job_.first_guess)
      fill_packs(static_cast<const F*>(job_.first_guess) + system * n, n, driver_.x);

    const SliceTeam team(given);
    const Outcome<X> outcome = driver_.solve(
        team, splat<X>(loader_.scale), job_.first_guess,
        [&](X* r, X* d, Cycle<X>& cycle) { recurrence_.run(team, system_, r, d, cycle); });
    std::copy_n(reinterpret_cast<const F*>(driver_.x), n,
                static_cast<F*>(job_.solutions.x) + system * n);
    report(
        job_.solutions, system, outcome, 0,
        norm_of(CpuTeam(given), job_.options.undamped(m), reinterpret_cast<const F*>(driver_.r)));
  }

 private:
  const KrylovJob& job_;
  Arena arena_;
  Loader<F> loader_;
  SlicedSystem<X> system_;
  Driver<X, SlicedSystem<X>> driver_;
  AnyRecurrence<X> recurrence_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
