// A block runs one system's whole Krylov solve, and then goes on to another.
#pragma once

#include "core/block/job.h"
#include "core/block/memory.h"
#include "core/krylov/any_recurrence.h"
#include "core/krylov/loading.h"
#include "core/krylov/unit_norms.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class T, class Team>
class KrylovWorker {
  using X = Real<T>;

 public:
  // The arrays that an iteration reads most come first, and so get the near memory.
  JAX_SLA_ANYWHERE KrylovWorker(Team team, const BlockJob& job, BlockMemory& memory)
      : team_(team),
        job_(job),
        m_(job.plan.rows(job.transpose).size()),
        n_(job.plan.rows(!job.transpose).size()),
        recurrence_(job.options, n_, memory),
        system_(make_system<T>(job.plan, job.options, job.transpose, memory)),
        driver_(system_, job.options, memory),
        unit_norms_(system_, job.options, job.plan, job.transpose, memory) {}

  JAX_SLA_ANYWHERE void run(int64_t first, int64_t stride) const {
    const BlockLayout& layout = job_.layout;
    for (int64_t k = first; k < layout.systems(); k += stride) {
      const int64_t member = k / layout.columns, matrix = layout.matrix(member);
      const X scale = load(static_cast<const T*>(job_.values) + matrix * job_.plan.value_count());
      set_up(matrix);
      if (job_.solves()) solve(layout.system(member, k % layout.columns), scale);
    }
  }

 private:
  // Returns the scale that has normalised the matrix.
  JAX_SLA_ANYWHERE X load(const T* given) const {
    const BlockPlan& plan = job_.plan;
    T* values = system_.matrix.values;
    team_.for_each(plan.entry_count(), [&](int64_t k) {
      values[job_.transpose ? plan.mirror[k] : k] = merged_entry(plan, given, k);
    });
    return finish_loading(team_, plan, job_.options, job_.transpose, system_);
  }

  JAX_SLA_ANYWHERE void set_up(int64_t matrix) const {
    const Preconditioner<T>& made = system_.preconditioner;
    const int64_t size = made.state_size();
    unit_norms_.set_up(team_);
    if (job_.stored) {
      const T* stored = static_cast<const T*>(job_.stored) + matrix * size;
      if (!job_.transpose) return copy_each(team_, size, stored, made.state());
      return made.recall_transposed(team_, job_.plan, [=](int64_t k) { return stored[k]; });
    }
    made.set_up(team_);
    if (!job_.solves())
      copy_each(team_, size, made.state(), static_cast<T*>(job_.to_store) + matrix * size);
  }

  JAX_SLA_ANYWHERE void solve(int64_t system, X scale) const {
    const T* b = static_cast<const T*>(job_.b) + system * m_;
    const T* guess = static_cast<const T*>(job_.first_guess);
    T* x = static_cast<T*>(job_.solutions.x) + system * n_;
    copy_each(team_, m_, b, driver_.b);
    if (guess) copy_each(team_, n_, guess + system * n_, driver_.x);
    const auto run_cycle = [&](T* r, T* d, Cycle<X>& cycle) {
      unit_norms_.around(team_, r, d,
                         [&](const System<T>& on) { recurrence_.run(team_, on, r, d, cycle); });
    };
    const Outcome<X> outcome = driver_.solve(team_, scale, guess != nullptr, run_cycle);
    copy_each(team_, n_, driver_.x, x);
    const X residual = norm_of(team_, job_.options.undamped(m_), driver_.r) * outcome.residual_unit;
    team_.single([&] {
      store_report(job_.solutions, system, outcome.status, outcome.iterations, residual, false,
                   Limits<T>::infinity());
    });
    if (outcome.status > status_code<X>(Status::kPrecisionLimit)) {
      fill_failed(team_, job_.failure_fill, b, m_, x, n_);
    }
  }

  Team team_;
  const BlockJob& job_;
  int64_t m_, n_;
  AnyRecurrence<T> recurrence_;
  System<T> system_;
  Driver<T, System<T>> driver_;
  UnitNorms<T> unit_norms_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
