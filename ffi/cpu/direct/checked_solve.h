// One right-hand side in each lane, from the caller's buffer to a checked and reported solution.
#pragma once

#include "core/checks/scaled_vectors.h"
#include "cpu/direct/job.h"
#include "cpu/interleave.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// Stores each lane's status, steps and residual for its system.
template <class X>
JAX_SLA_INLINE void report(const Solutions& to, const int64_t* systems, X status, X steps,
                           X residual) {
  using Integers = Pack<int32_t, kLanes<X>>;
  const Integers codes = convert<Integers>(status), counts = convert<Integers>(steps);
  Status* const statuses = to.status;
  int32_t* const iterations = to.iterations;
  auto* const residuals = static_cast<Float<X>*>(to.residual);
  for (int i = 0; i < kLanes<X>; ++i) {
    const int64_t system = systems[i];
    statuses[system] = static_cast<Status>(lane(codes, i));
    iterations[system] = lane(counts, i);
    residuals[system] = lane(residual, i);
    static_cast<Float<X>*>(to.error)[system] = Limits<X>::infinity();
  }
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
  template <class Factor, class Measure>
  void finish(const Factor& factor, PerMatrix verdict, Status if_inaccurate,
              const Measure& shortfall) {
    const X verdicts = verdict + X{};
    const Mask<V> wanted = scale_.is_finite() & (verdicts == 0);
    const auto refined = refine(matrix_, factor, job_.transpose, v_, wanted, shortfall);
    const auto store = [&](const auto& unscaled) {
      Losses<X> losses{};
      LaneArrays<V>(job_.solutions.x, matrix_.size(), systems_)
          .write(matrix_.size(), [&](int64_t j) { return unscaled(losses, j); });
      return losses;
    };
    const auto [status, steps, residual] =
        scale_.finish(matrix_, job_.transpose, v_, refined, verdicts, if_inaccurate, store);
    report(job_.solutions, systems_, status, steps, residual);
  }

 private:
  VectorScale<V> read_and_scale() const {
    const int32_t* position = matrix_.rows(job_.transpose).position;
    LaneArrays<V>(job_.b, matrix_.size(), systems_)
        .read(matrix_.size(), [=, b = v_.b](int64_t i, V value) { b[position[i]] = value; });
    return {matrix_, job_.transpose, v_};
  }

  const DirectJob& job_;
  const Matrix& matrix_;
  const SolveVectors<V>& v_;
  const int64_t* systems_;
  VectorScale<V> scale_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
