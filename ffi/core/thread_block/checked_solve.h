// One system of a direct solve, from the caller's buffer to a checked and reported solution.
#pragma once

#include "core/checks/scaled_vectors.h"
#include "core/thread_block/matrix.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T, class Team>
struct ThreadBlockSolve {
  using X = Real<T>;

  const ThreadBlockJob& job;
  const ThreadBlockMatrix<T, Team>& matrix;
  const SolveVectors<T, Strided>& v;
  int64_t system;
  bool is_spare = false;  // a lane that only fills its group, and must store nothing

  // Puts the scaled right-hand side in v.b and v.x.
  JAX_SLA_ANYWHERE VectorScale<T> begin() const {
    const T* b = static_cast<const T*>(job.b) + system * matrix.size();
    const int32_t* position = matrix.rows(job.transpose).position;
    matrix.team().for_each(matrix.size(), [&](int64_t i) { v.b[position[i]] = b[i]; });
    return {matrix, job.transpose, v};
  }

  // Stores v.x and the report on it, and returns its status.
  template <bool kIsLastResort>
  JAX_SLA_ANYWHERE Status finish(const VectorScale<T>& scale,
                                 const Refinement<T, kIsLastResort>& refined, X of_factor) const {
    T* x = static_cast<T*>(job.solutions.x) + system * matrix.size();
    const auto store = [&](const auto& unscaled) {
      return tally<Losses<X>>(matrix.team(), matrix.size(), [&](Losses<X>& losses, int64_t j) {
        const T value = unscaled(losses, j);
        if (!is_spare) x[j] = value;
      });
    };
    const SolveReport<X> found = scale.finish(matrix, job.transpose, v, refined, of_factor, store);
    matrix.team().single([&] {
      if (is_spare) return;
      store_report(job.solutions, system, found.status, static_cast<int64_t>(found.steps),
                   found.residual, kIsLastResort, found.error);
    });
    return static_cast<Status>(static_cast<int>(found.status));
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
