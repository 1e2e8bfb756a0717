// A thread block runs one system's whole Krylov solve, and then goes on to another.
#pragma once

#include "core/krylov/driver.h"
#include "core/krylov/loading.h"
#include "core/thread_block/job.h"
#include "core/thread_block/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T, class Team>
class KrylovWorker {
  using X = Real<T>;

 public:
  // The arrays that an iteration reads most come first, and so get the near memory.
  JAX_SLA_ANYWHERE KrylovWorker(Team team, const ThreadBlockJob& job, ThreadBlockMemory& memory)
      : team_(team),
        job_(job),
        m_(job.plan.rows(job.transpose).size()),
        n_(job.plan.rows(!job.transpose).size()),
        recurrence_(job.options, n_, memory),
        system_(job.plan, job.options, job.transpose, memory),
        driver_(system_, job.options, memory) {
    system_.take_the_rest(true, memory);
    recurrence_.take_stand_in(job.options, n_, memory);
  }

  // The bytes that each step on a square matrix reads. The other arrays are read once in a round.
  static int64_t hot_bytes(const ThreadBlockJob& job) {
    ThreadBlockMemory memory;
    const int64_t n = job.plan.rows(!job.transpose).size();
    AnyRecurrence<T>(job.options, n, memory);
    ScaledSystem<T>(job.plan, job.options, job.transpose, memory);
    memory.take<T>(2 * n);  // the residual and the correction
    return memory.far.used;
  }

  JAX_SLA_ANYWHERE void run(int64_t first, int64_t stride) {
    const ThreadBlockLayout& layout = job_.layout;
    for (int64_t k = first; k < layout.systems(); k += stride) {
      const int64_t member = k / layout.columns, matrix = layout.matrix(member);
      load_and_probe(team_, static_cast<System<T>&>(system_), m_ > n_, job_.first_guess,
                     job_.options, driver_.spare_vectors(),
                     [&](bool scalable) { load(matrix, scalable); });
      if (job_.solves()) solve(layout.system(member, k % layout.columns));
    }
  }

 private:
  JAX_SLA_ANYWHERE void load(int64_t matrix, bool scalable) {
    const ThreadBlockPlan& plan = job_.plan;
    const T* given = static_cast<const T*>(job_.values) + matrix * plan.value_count();
    team_.for_each(plan.entry_count(), [&](int64_t k) {
      const PreciseSum<T> sum = sum_of_duplicates(plan, given, k);
      const int64_t at = job_.transpose ? plan.mirror[k] : k;
      system_.matrix.values[at] = sum.high, system_.matrix.lost[at] = sum.low;
    });
    system_.scale(team_, scalable);
    job_.stored ? recall_state(matrix) : set_up(matrix);
  }

  JAX_SLA_ANYWHERE void recall_state(int64_t matrix) const {
    const Preconditioner<T>& made = system_.preconditioner;
    const T* stored = static_cast<const T*>(job_.stored) + matrix * made.state_size();
    if (job_.transpose) {
      made.recall_transposed(team_, job_.plan, [=](int64_t k) { return stored[k]; });
    } else {
      copy_each(team_, made.state_size(), stored, made.state());
    }
    made.convert_diagonal(team_, false);
  }

  JAX_SLA_ANYWHERE void set_up(int64_t matrix) const {
    const Preconditioner<T>& made = system_.preconditioner;
    made.set_up(team_);
    if (job_.solves()) return;
    made.convert_diagonal(team_, true);
    const int64_t size = made.state_size();
    copy_each(team_, size, made.state(), static_cast<T*>(job_.to_store) + matrix * size);
  }

  JAX_SLA_ANYWHERE void solve(int64_t system) {
    const T* b = static_cast<const T*>(job_.b) + system * m_;
    const T* guess = static_cast<const T*>(job_.first_guess);
    T* x = static_cast<T*>(job_.solutions.x) + system * n_;
    const auto& iterate = driver_.iterate;
    copy_each(team_, m_, b, iterate.b);
    if (guess) copy_each(team_, n_, guess + system * n_, iterate.x);
    const Outcome<X> outcome = driver_.solve(team_, recurrence_, m_ < n_, guess != nullptr);
    copy_each(team_, n_, iterate.x, x);
    const X residual = norm_of(team_, job_.options.undamped(m_), iterate.rounded);
    team_.single([&] {
      store_report(job_.solutions, system, outcome.status, outcome.iterations, residual,
                   outcome.may_lack_rank, outcome.error);
    });
    if (outcome.status > status_code<X>(Status::kPrecisionLimit)) {
      fill_failed(team_, job_.failure_fill, b, m_, x, n_);
    }
  }

  Team team_;
  const ThreadBlockJob& job_;
  int64_t m_, n_;
  AnyRecurrence<T> recurrence_;
  ScaledSystem<T> system_;
  Driver<T, System<T>> driver_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
