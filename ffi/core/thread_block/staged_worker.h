// The stages of `stages.h`: the checks of `DirectWorker`, a piece at a time.
#pragma once

#include "core/checks/verdict.h"
#include "core/thread_block/checked_solve.h"
#include "core/thread_block/stages.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// One system, with what its stages and those of its member keep for each other.
template <class T, class Team>
class StagedSystem {
  using X = Real<T>;

 public:
  JAX_SLA_ANYWHERE StagedSystem(Team team, const StagedJob& job, Interleaved&& of_member,
                                Interleaved&& of_system)
      : team_(team),
        job_(job),
        n_(job.plan.size()),
        matrix_(team, job.plan, job.structure, of_member),
        probe_(n_, of_member),
        verdict_(of_member.memory.take<Verdict<X>>(1)),
        v_(n_, of_system),
        progress_(of_system.memory.take<Progress>(1)) {}

  JAX_SLA_ANYWHERE void run(int64_t member, int64_t column) {
    const int64_t index = member * job_.layout.columns + column;
    probe_.z = v_.r = {static_cast<T*>(job_.vectors) + index * n_, 0};
    if (job_.is_for_systems())
      return step_system(job_.layout.system(job_.first_member + member, column));
    if (job_.stage == Stage::kLoad) load(job_.layout.matrix(job_.first_member + member));
    if (job_.stage == Stage::kHandOver) hand_over(member);
    if (job_.stage == Stage::kTakeSigns) probe_.take_signs(matrix_);
    if (job_.stage == Stage::kRepeatSigns) copy_each(team_, n_, probe_.p, probe_.z);
    if (job_.stage == Stage::kMeasureProbe) measure_probe();
  }

 private:
  struct Progress {
    VectorScale<T> scale;
    Refinement<T, false> refinement;
  };

  JAX_SLA_ANYWHERE void load(int64_t matrix) const {
    const Findings<T> findings = matrix_.load_and_scale(job_.values, matrix);
    // Until the probe has been measured, the condition is not known.
    const X unknown = Limits<T>::infinity();
    team_.single(
        [&] { *verdict_ = {first_status(job_.structure, findings, {}), unknown, unknown}; });
    set_to_zero(team_, n_, probe_.z);
    probe_.aim(matrix_);
  }

  // A member that has failed already becomes the identity, so that it cannot affect the others.
  JAX_SLA_ANYWHERE void hand_over(int64_t member) const {
    T* values = static_cast<T*>(job_.matrices) + member * job_.plan.entry_count();
    team_.for_each(n_, [&](int64_t i) {
      matrix_.in_row(i, [&](int32_t k, int32_t j) {
        values[k] = verdict_->status == 0 ? matrix_.entry(k, job_.mirrored) : from_real<T>(i == j);
      });
    });
  }

  // No library has a status for each member, so the pivoting kernel finds out why a factor is bad.
  JAX_SLA_ANYWHERE void measure_probe() const {
    const ProbeSizes<X> found = probe_.measure(matrix_);
    team_.single([&] {
      X status = verdict_->status;
      if (status == 0 && !(found.singularity_score() < kClearBelow<T>)) {
        status = status_code<X>(Status::kNeedsPivoting);
      }
      *verdict_ = one_sided_verdict(job_.structure, n_, status, found.condition);
    });
  }

  JAX_SLA_ANYWHERE void step_system(int64_t system) const {
    const ThreadBlockSolve<T, Team> solve{job_, matrix_, v_, system};
    if (job_.stage == Stage::kBegin) {
      const VectorScale<T> scale = solve.begin();
      team_.single([&] { progress_->scale = scale; });
      copy_each(team_, n_, v_.b, v_.r);
    } else if (job_.stage == Stage::kConjugate) {
      team_.for_each(n_, [&](int64_t i) { v_.r[i] = conjugate(v_.r[i]); });
    } else if (job_.stage == Stage::kFinish) {
      find_residual_precisely(matrix_, job_.transpose, v_.b, v_.x, v_.r, v_.size, v_.spare);
      Refinement<T, false> refinement = progress_->refinement;
      refinement.finish_without_solves();
      solve.finish(progress_->scale, refinement, verdict_->status);
    } else {
      refine();
    }
  }

  JAX_SLA_ANYWHERE void refine() const {
    const ResidualCheck<ThreadBlockMatrix<T, Team>, X> check{
        matrix_, job_.transpose, verdict_->condition_of(job_.transpose)};
    Refinement<T, false> refinement;
    if (job_.stage == Stage::kCheck) {
      copy_each(team_, n_, v_.r, v_.x);
      const bool wanted = progress_->scale.is_finite() && verdict_->status == 0;
      refinement.begin(matrix_, job_.transpose, v_, wanted, check);
    } else {
      refinement = progress_->refinement;
      if (!refinement.active) return;
      refinement.take_step(job_.step, matrix_, job_.transpose, v_, check);
    }
    team_.single([&] { progress_->refinement = refinement; });
  }

  Team team_;
  const StagedJob& job_;
  int64_t n_;
  ThreadBlockMatrix<T, Team> matrix_;
  Probe<T, Strided> probe_;
  Verdict<X>* verdict_;
  SolveVectors<T, Strided> v_;
  Progress* progress_;
};

template <class T, class Team>
class StagedWorker {
 public:
  JAX_SLA_ANYWHERE StagedWorker(Team team, const StagedJob& job, ThreadBlockMemory&)
      : team_(team), job_(job) {}

  JAX_SLA_ANYWHERE void run(int64_t first, int64_t stride) const {
    const int64_t columns = job_.layout.columns;
    const auto part = [](Region all, int64_t k) { return Region{all.start + k * all.capacity}; };
    for (int64_t task = first; task < job_.tasks(); task += stride) {
      const int64_t system = job_.is_for_systems() ? task : task * columns;
      ThreadBlockMemory of_member{{}, part(job_.of_members, system / columns)};
      ThreadBlockMemory of_system{{}, part(job_.of_systems, system)};
      StagedSystem<T, Team>(team_, job_, {of_member}, {of_system})
          .run(system / columns, system % columns);
    }
  }

 private:
  Team team_;
  const StagedJob& job_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
