// The fast path of a direct solve. A thread block takes a group of systems, one in each of its
// lanes. Those that fail its checks are left with Status::kNeedsPivoting.
#pragma once

#include "core/checks/verdict.h"
#include "core/direct/stored_scales.h"
#include "core/thread_block/checked_solve.h"
#include "core/thread_block/level_factor.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T, class Team>
class DirectWorker {
  using X = Real<T>;

 public:
  JAX_SLA_ANYWHERE DirectWorker(Team team, const ThreadBlockJob& job, ThreadBlockMemory& memory)
      : DirectWorker(team, job, Interleaved{memory}) {}

  JAX_SLA_ANYWHERE void run(int64_t first, int64_t stride) const {
    const ThreadBlockLayout& layout = job_.layout;
    for (int64_t group = first; group * team_.lanes() < layout.systems(); group += stride) {
      const int64_t own = group * team_.lanes() + team_.lane();
      const int64_t k = smaller(own, layout.systems() - 1), member = k / layout.columns;
      run_system(layout.matrix(member), layout.system(member, k % layout.columns), k != own);
    }
  }

 private:
  JAX_SLA_ANYWHERE DirectWorker(Team team, const ThreadBlockJob& job, Interleaved&& memory)
      : team_(team),
        job_(job),
        factor_(team, job, memory),
        matrix_(team, job.plan, job.structure, memory),
        v_(job.plan.size(), memory),
        probe_(job.plan.size(), memory) {}

  JAX_SLA_ANYWHERE void run_system(int64_t matrix, int64_t system, bool is_spare) const {
    const Findings<T> findings = matrix_.load_and_scale(job_.values, matrix);
    if (!job_.solves()) return store(matrix, make(findings, {}), is_spare);

    const ThreadBlockSolve<T, Team> solve{job_, matrix_, v_, system, is_spare};
    const VectorScale<T> scale = solve.begin();
    const int64_t size = job_.factor_size();
    const FactorTag tag = job_.factors ? job_.factors.tags[matrix] : FactorTag{};
    Verdict<X> verdict;
    if (team_.any(tag.layout != FactorLayout::kSupernodal)) {
      verdict = make(findings, v_.x);
    } else {
      const T* stored = numbers_of(matrix);
      verdict = recalled_verdict(job_.structure, findings, status_code<X>(tag.status),
                                 [&](int k) { return stored[size + k]; });
      copy_each(team_, size, stored, factor_.values());
      factor_.solve(v_.x, job_.transpose);
    }
    const ResidualCheck<ThreadBlockMatrix<T, Team>, X> check{matrix_, job_.transpose,
                                                             verdict.condition_of(job_.transpose)};
    const bool wanted = scale.is_finite() && verdict.status == 0;
    solve.finish(scale, refine(matrix_, factor_, job_.transpose, v_, wanted, check),
                 verdict.status);
  }

  // Factors, and returns the verdict. Also solves for `x` in place, unless that is null.
  JAX_SLA_ANYWHERE Verdict<X> make(Findings<T> findings, Strided<T> x) const {
    const PivotExtremes<X> pivots = factor_.factorise(matrix_);
    factor_.solve(x, job_.transpose, probe_, matrix_);
    return probed_verdict(job_.structure, findings, pivots, probe_, matrix_, factor_,
                          job_.transpose || !job_.solves());
  }

  JAX_SLA_ANYWHERE T* numbers_of(int64_t matrix) const {
    return static_cast<T*>(job_.factors.numbers) + matrix * job_.factors.stride;
  }

  // A rejected factor may hold NaN, which would trip jax_debug_nans on a healthy system.
  JAX_SLA_ANYWHERE void store(int64_t matrix, Verdict<X> verdict, bool is_spare) const {
    const int64_t size = job_.factor_size();
    const auto status = static_cast<Status>(static_cast<int>(verdict.status));
    T* stored = numbers_of(matrix);
    team_.for_each(is_spare ? 0 : job_.factors.stride, [&](int64_t k) {
      if (k == 0) job_.factors.tags[matrix] = {FactorLayout::kSupernodal, status};
      if (k < size) {
        stored[k] = status == Status::kSuccess ? factor_.values()[k] : T{};
      } else if (const int64_t line = k - size - StoredFactors::kEstimates; line < 0) {
        stored[k] = from_real<T>(verdict.stored_condition(k > size));
      } else {
        stored[k] = from_real<T>(stored_scale(line));
      }
    });
  }

  // For a CPU, which may get the factor. The rows come first, and then any columns.
  JAX_SLA_ANYWHERE X stored_scale(int64_t line) const {
    const int64_t n = matrix_.size();
    if (line >= (job_.structure == Structure::kGeneral ? 2 * n : n)) return 0;
    const auto axis = matrix_.rows(line >= n);
    const int32_t at = axis.position[line % n];
    return StoredScale<X>{axis.scale[at], axis.weight[at]}.packed();
  }

  Team team_;
  const ThreadBlockJob& job_;
  LevelFactor<T, Team> factor_;
  ThreadBlockMatrix<T, Team> matrix_;
  SolveVectors<T, Strided> v_;
  Probe<T, Strided> probe_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
