// One right-hand side in each lane, from the caller's buffer to a checked and reported solution.
#pragma once

#include "core/checks/scaled_vectors.h"
#include "cpu/direct/columns.h"
#include "cpu/direct/job.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Stores each lane's report for its system.
template <class X>
JAX_SLA_INLINE void report(const Solutions& to, const int64_t* systems,
                           const SolveReport<X>& found) {
  using Integers = Pack<int32_t, kLanes<X>>;
  const Integers codes = convert<Integers>(found.status), counts = convert<Integers>(found.steps);
  Status* const statuses = to.status;
  int32_t* const iterations = to.iterations;
  auto* const residuals = static_cast<Float<X>*>(to.residual);
  auto* const errors = static_cast<Float<X>*>(to.error);
  for (int i = 0; i < kLanes<X>; ++i) {
    const int64_t system = systems[i];
    statuses[system] = static_cast<Status>(lane(codes, i));
    iterations[system] = lane(counts, i);
    residuals[system] = lane(found.residual, i);
    errors[system] = lane(found.error, i);
  }
}

template <class X>
JAX_SLA_INLINE void report(const Solutions& to, const int64_t* systems,
                           const SolveReport<Twin<X>>& found) {
  const auto& [status, steps, residual, error] = found;
  report<X>(to, systems, {status.low, steps.low, residual.low, error.low});
  report<X>(to, systems + kLanes<X>, {status.high, steps.high, residual.high, error.high});
}

template <class Matrix, class V>
class CheckedSolve {
 public:
  using X = Real<V>;
  using PerMatrix = typename Matrix::X;

  // Puts the scaled right-hand sides of `systems`, one for each lane, in v.b and v.x.
  CheckedSolve(const DirectJob& job, const Matrix& matrix, const SolveVectors<V>& v,
               const int64_t* systems)
      : job_(job), matrix_(matrix), v_(v), systems_(systems), scale_(read_and_scale()) {}

  // Refines the first solution in v.x, and stores all results.
  template <class Factor, class Check>
  void finish(const Factor& factor, PerMatrix status_of_factor, const Check& check,
              bool has_residual = false) {
    const X of_factor = status_of_factor + X{};
    const Mask<V> wanted = scale_.is_finite() & (of_factor == 0);
    const auto refined = refine(matrix_, factor, job_.transpose, v_, wanted, check, has_residual);
    const auto store = [&](const auto& unscaled) {
      Losses<X> losses{};
      if (has_columns()) {
        for (int64_t j = 0; j < matrix_.size(); ++j) v_.spare[j] = unscaled(losses, j);
        columns_of(job_.solutions.x).write(v_.spare);
        return losses;
      }
      LaneArrays<V>(job_.solutions.x, matrix_.size(), systems_)
          .write(matrix_.size(), [&](int64_t j) { return unscaled(losses, j); });
      return losses;
    };
    report(job_.solutions, systems_,
           scale_.finish(matrix_, job_.transpose, v_, refined, of_factor, store));
  }

 private:
  bool has_columns() const { return job_.side_by_side > 1; }
  LaneColumns<V> columns_of(const void* buffer) const {
    return {buffer, matrix_.size(), job_.side_by_side, systems_};
  }

  VectorScale<V> read_and_scale() const {
    const int32_t* position = matrix_.rows(job_.transpose).position;
    if (has_columns() && job_.plan.is_dense()) {
      columns_of(job_.b).read(v_.b);
    } else if (has_columns()) {
      columns_of(job_.b).read(v_.spare);
      for (int64_t i = 0; i < matrix_.size(); ++i) v_.b[position[i]] = v_.spare[i];
    } else {
      LaneArrays<V>(job_.b, matrix_.size(), systems_)
          .read(matrix_.size(), [=, b = v_.b](int64_t i, V value) { b[position[i]] = value; });
    }
    return {matrix_, job_.transpose, v_};
  }

  const DirectJob& job_;
  const Matrix& matrix_;
  const SolveVectors<V>& v_;
  const int64_t* systems_;
  VectorScale<V> scale_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
