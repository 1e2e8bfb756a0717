// One worker's state: it solves a group of systems, or one, from start to finish in its cache.
#pragma once

#include "core/krylov/driver.h"
#include "cpu/krylov/folded_cg.h"
#include "cpu/krylov/loader.h"
#include "cpu/krylov/sliced_system.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Reports lane i of an outcome.
template <class X>
void report(const KrylovJob& job, int64_t system, const Outcome<X>& outcome, int i,
            Float<X> residual) {
  store_report(job.solutions, system, lane(outcome.status, i), lane(outcome.iterations, i),
               residual, lane(outcome.may_lack_rank, i), lane(outcome.error, i));
}

// `FoldedCg`, if there is one, takes the lanes that it suits, whatever their neighbours.
template <class P, class Lower>
class Recurrences : public AnyRecurrence<P> {
 public:
  using Folded = std::optional<FoldedCg<P, Lower>>;

  Recurrences(const KrylovOptions& options, int64_t n, Folded folded, Arena& arena)
      : AnyRecurrence<P>(options, n, arena), folded_(std::move(folded)) {
    this->take_stand_in(options, n, arena);
  }

  template <class E>
  void load(const System<E>& system) {
    if (folded_) is_folded_ = select(folded_->load(system), Real<P>{} == 0, Mask<P>{});
  }

  template <class Team, class System, class Confirm>
  void run(const Team& team, const System& system, P* r, P* normal, P* d, Cycle<Real<P>>& cycle,
           const Confirm& confirm) const {
    if (const Mask<P> others = cycle.active & !is_folded_; any_lane(cycle.active & is_folded_)) {
      cycle.stop_unless(is_folded_);
      folded_->run(team, system.facts.has_scaled_rows, r, d, cycle, confirm);
      cycle.active = others;
      if (!cycle.is_running()) return;
    }
    AnyRecurrence<P>::run(team, system, r, normal, d, cycle, confirm);
  }

 private:
  Folded folded_;
  Mask<P> is_folded_{};
};

// Each lane holds a system.
template <class P>
class GroupWorker {
  using X = Real<P>;

 public:
  static constexpr int kSystems = kLanes<P>;

  GroupWorker(const KrylovJob& job, const KrylovSchedule& schedule)
      : job_(job),
        loader_(job, arena_),
        driver_(loader_.system, job.options, arena_),
        recurrence_(job.options, job.columns(), folded(schedule), arena_) {}

  void run(int64_t group, const CpuTeam& given) {
    const BatchLayout& layout = job_.layout;
    LaneRows<P> matrices, systems;
    for (int i = 0; i < kSystems; ++i) {
      const int64_t k = smaller(group * kSystems + i, layout.systems() - 1);
      matrices[i] = layout.matrix(k / layout.columns());
      systems[i] = layout.system(k / layout.columns(), k % layout.columns());
    }
    const CpuTeam team(given);
    const bool is_new = loader_.turns_to(matrices);
    if (!job_.b) return store_set_up(team, matrices);
    if (is_new) {
      load_and_probe(team, static_cast<System<P>&>(loader_.system), job_.rows() > job_.columns(),
                     job_.first_guess, job_.options, driver_.spare_vectors(),
                     [&](Mask<X> scalable) { loader_.load(team, scalable); });
      recurrence_.load(loader_.system);
    }
    solve(given, systems);
  }

 private:
  std::optional<FoldedCg<P, LowerByRows<P>>> folded(const KrylovSchedule& schedule) {
    if (schedule.team_size > 1 || !job_.can_fold()) return {};
    return {{{job_.plan.plain, arena_}, job_.plan, job_.columns(), arena_}};
  }

  void store_set_up(const CpuTeam& team, const LaneRows<P>& matrices) {
    loader_.load(team, X{} == 0);
    const Preconditioner<P>& made = loader_.system.preconditioner;
    made.convert_diagonal(team, true);
    const int64_t size = made.state_size();
    write_packs(made.state(), size, {job_.state_to_store, size, matrices.data()});
  }

  void solve(const CpuTeam team, const LaneRows<P>& systems) {
    const int64_t m = job_.rows(), n = job_.columns();
    const auto& iterate = driver_.iterate;
    read_packs({job_.b, m, systems.data()}, m, iterate.b);
    if (job_.first_guess) read_packs({job_.first_guess, n, systems.data()}, n, iterate.x);
    const Outcome<X> outcome = driver_.solve(team, recurrence_, m < n, job_.first_guess);
    write_packs(iterate.x, n, {job_.solutions.x, n, systems.data()});
    const X residual = norm_of(team, job_.options.undamped(m), iterate.rounded);
    for (int i = 0; i < kSystems; ++i) report(job_, systems[i], outcome, i, lane(residual, i));
  }

  const KrylovJob& job_;
  Arena arena_;
  Loader<P> loader_;
  Driver<P, System<P>> driver_;
  Recurrences<P, LowerByRows<P>> recurrence_;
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
        system_{{schedule.slices, loader_.system.matrix.lost != nullptr, arena_},
                {schedule.adjoint_slices, loader_.system.adjoint.lost != nullptr, arena_},
                {loader_.system.preconditioner, schedule.slices.size(), arena_},
                {},
                {}},
        recurrence_(recurrences()),
        driver_(system_, job.options, arena_) {}

  void run(int64_t k, const CpuTeam& given) {
    const BatchLayout& layout = job_.layout;
    const int64_t m = job_.rows(), n = job_.columns();
    if (loader_.turns_to({layout.matrix(k / layout.columns())})) {
      load_and_probe(SliceTeam(given), system_, m > n, job_.first_guess, job_.options,
                     driver_.spare_vectors(), [&](Mask<X> scalable) {
                       loader_.load(CpuTeam(given), scalable[0]);
                       system_.load(loader_.system, std::min(m, n));
                       recurrence_.load(loader_.system);
                     });
    }
    const int64_t system = layout.system(k / layout.columns(), k % layout.columns());
    const auto& iterate = driver_.iterate;
    fill_packs(static_cast<const F*>(job_.b) + system * m, m, iterate.b);
    if (job_.first_guess) {
      fill_packs(static_cast<const F*>(job_.first_guess) + system * n, n, iterate.x);
    }
    const Outcome<X> outcome =
        driver_.solve(SliceTeam(given), recurrence_, m < n, job_.first_guess);
    std::copy_n(reinterpret_cast<const F*>(iterate.x), n,
                static_cast<F*>(job_.solutions.x) + system * n);
    const auto* residual = reinterpret_cast<const F*>(iterate.rounded);
    report(job_, system, outcome, 0, norm_of(CpuTeam(given), job_.options.undamped(m), residual));
  }

 private:
  int64_t packs() const { return (job_.columns() + kLanes<X> - 1) / kLanes<X>; }

  Recurrences<X, LowerByDiagonals<X>> recurrences() {
    std::optional<FoldedCg<X, LowerByDiagonals<X>>> folded;
    if (auto lower =
            job_.can_fold() ? LowerByDiagonals<X>::of(job_.plan.plain, arena_) : std::nullopt) {
      folded.emplace(std::move(*lower), job_.plan, packs(), arena_);
    }
    // Once the values are in slices, the other vectors take their place.
    arena_.overlapping(loader_.system.matrix.values, job_.plan.entry_count());
    return {job_.options, packs(), std::move(folded), arena_};
  }

  const KrylovJob& job_;
  Arena arena_;
  Loader<F> loader_;
  SlicedSystem<X> system_;
  Recurrences<X, LowerByDiagonals<X>> recurrence_;
  Driver<X, SlicedSystem<X>> driver_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
