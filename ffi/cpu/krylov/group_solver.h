// Solves groups of systems, one in each SIMD lane, from start to finish in one worker's cache.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <variant>

#include "core/krylov/bicgstab.h"
#include "core/krylov/cg.h"
#include "core/krylov/driver.h"
#include "core/krylov/gmres.h"
#include "core/krylov/lsmr.h"
#include "core/krylov/lsqr.h"
#include "core/krylov/minres.h"
#include "core/krylov/unit_norms.h"
#include "cpu/interleave.h"
#include "cpu/krylov/job.h"
#include "cpu/memory.h"
#include "cpu/team.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
class GroupSolver {
  using X = Real<P>;
  using Rows = std::array<int64_t, kLanes<P>>;
  using AnyRecurrence = std::variant<Cg<P>, Bicgstab<P>, Gmres<P>, Minres<P>, Lsqr<P>, Lsmr<P>>;

 public:
  GroupSolver(const KrylovJob& job, const CpuTeam& team)
      : job_(job),
        team_(team),
        system_(make_system()),
        driver_(system_, job.options, arena_),
        recurrence_(make_recurrence()) {
    if (job.options.preconditioner.kind == PreconditionerKind::kUnitNorms) {
      const bool is_wide = job.plan.plain.size() < job.plan.transposed.size();
      unit_norms_.emplace(system_, is_wide != job.transpose, arena_);
    }
  }

  void run(int64_t group) {
    const BatchLayout& layout = job_.layout;
    Rows matrices, systems;
    for (int i = 0; i < kLanes<P>; ++i) {
      const int64_t k = smaller(group * kLanes<P> + i, layout.systems() - 1);
      matrices[i] = layout.matrix(k / layout.columns());
      systems[i] = layout.system(k / layout.columns(), k % layout.columns());
    }
    if (loaded_ != matrices) load(loaded_.emplace(matrices));
    if (job_.b) return solve(systems);

    const Preconditioner<P>& preconditioner = system_.preconditioner;
    write(job_.state_to_store, preconditioner.state_size(), matrices, preconditioner.state());
  }

 private:
  System<P> make_system() {
    const RowPlan& plan = job_.plan;
    const int64_t entries = plan.entry_count();
    const RowMatrix<P> matrix(plan.rows(job_.transpose), arena_.take<P>(entries));
    const RowMatrix<P> adjoint(plan.rows(!job_.transpose),
                               arena_.take<P>(job_.options.is_least_squares() ? entries : 0));
    return {matrix, adjoint, {job_.options.preconditioner, plan, matrix, arena_}};
  }

  AnyRecurrence make_recurrence() {
    const int64_t n = job_.columns();
    switch (job_.options.recurrence) {
      case Recurrence::kBicgstab:
        return Bicgstab<P>(n, arena_);
      case Recurrence::kGmres:
        return Gmres<P>(n, job_.restart(), arena_);
      case Recurrence::kMinres:
        return Minres<P>(n, arena_);
      case Recurrence::kLsqr:
        return Lsqr<P>(n, arena_);
      case Recurrence::kLsmr:
        return Lsmr<P>(n, arena_);
      default:
        return Cg<P>(n, arena_);
    }
  }

  [[gnu::noinline]] static void read(const void* buffer, int64_t n, const Rows& rows, P* to) {
    LaneArrays<P>(buffer, n, rows.data()).read(n, [=](int64_t k, P value) { to[k] = value; });
  }
  [[gnu::noinline]] static void write(void* buffer, int64_t n, const Rows& rows, const P* from) {
    LaneArrays<P>(buffer, n, rows.data()).write(n, [=](int64_t k) { return from[k]; });
  }

  void load(const Rows& matrices) {
    const RowPlan& plan = job_.plan;
    const int64_t entries = plan.entry_count();
    const int32_t *slots = plan.slots.data(), *mirror = plan.mirror.data();
    const bool transpose = job_.transpose;
    P *values = system_.matrix.values, *adjoint = system_.adjoint.values;
    set_to_zero(team_, entries, values);
    LaneArrays<P>(job_.values, plan.value_count(), matrices.data())
        .read(plan.value_count(), [=](int64_t k, P value) {
          P& entry = values[transpose ? mirror[slots[k]] : slots[k]];
          entry = entry + value;
        });
    matrix_scale_ = normalise(team_, entries, values);
    if (job_.options.is_least_squares()) {
      team_.for_each(entries, [=](int64_t k) {
        adjoint[transpose ? k : mirror[k]] = conjugate(values[transpose ? mirror[k] : k]);
      });
    }
    if (unit_norms_) unit_norms_->set_up(team_);
    job_.stored_state ? recall_state(matrices) : system_.preconditioner.set_up(team_);
  }

  void recall_state(const Rows& matrices) const {
    const Preconditioner<P>& preconditioner = system_.preconditioner;
    const int64_t size = preconditioner.state_size();
    if (!job_.transpose) return read(job_.stored_state, size, matrices, preconditioner.state());
    const LaneArrays<P> stored(job_.stored_state, size, matrices.data());
    for (int64_t k = 0; k < size; ++k) {
      preconditioner.state()[preconditioner.transposed_position(job_.plan, k)] = stored.get(k);
    }
  }

  void run_cycle(P* r, P* d, Cycle<X>& cycle) const {
    const auto on = [&](const System<P>& system) {
      std::visit([&](const auto& each) { each.run(team_, system, r, d, cycle); }, recurrence_);
    };
    unit_norms_ ? unit_norms_->around(team_, r, d, on) : on(system_);
  }

  void solve(const Rows& systems) const {
    read(job_.b, job_.rows(), systems, driver_.b);
    if (job_.first_guess) read(job_.first_guess, job_.columns(), systems, driver_.x);
    const Outcome<X> outcome =
        driver_.solve(team_, matrix_scale_, job_.first_guess != nullptr,
                      [&](P* r, P* d, Cycle<X>& cycle) { run_cycle(r, d, cycle); });
    const Solutions& solutions = job_.solutions;
    write(solutions.x, job_.columns(), systems, driver_.x);
    for (int i = 0; i < kLanes<P>; ++i) {
      solutions.status[systems[i]] = static_cast<Status>(static_cast<int>(lane(outcome.status, i)));
      solutions.iterations[systems[i]] = static_cast<int32_t>(lane(outcome.iterations, i));
      static_cast<Float<P>*>(solutions.residual)[systems[i]] = lane(outcome.residual, i);
      solutions.pivoted[systems[i]] = false;
    }
  }

  const KrylovJob& job_;
  CpuTeam team_;
  Arena arena_;
  System<P> system_;
  Driver<P> driver_;
  AnyRecurrence recurrence_;
  std::optional<UnitNorms<P>> unit_norms_;
  std::optional<Rows> loaded_;  // right-hand sides that share matrices need not load them again
  X matrix_scale_{};
};

template <class P>
void solve_groups(const KrylovJob& job, const KrylovSchedule& schedule, const Threads& threads) {
  const CpuTeam team(threads, schedule.team_workers);
  std::vector<std::unique_ptr<GroupSolver<P>>> solvers(schedule.group_workers);
  const int64_t groups = (job.layout.systems() + kLanes<P> - 1) / kLanes<P>;
  threads.for_each(schedule.group_workers, groups, [&](int worker, int64_t group) {
    if (!solvers[worker]) solvers[worker] = std::make_unique<GroupSolver<P>>(job, team);
    solvers[worker]->run(group);
  });
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
