// One right-hand side in each lane, from the caller's buffer to a checked and reported solution.
#pragma once

#include <cmath>

#include "core/direct/refinement.h"
#include "cpu/direct/job.h"
#include "cpu/interleave.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class M, class V>
class CheckedSolve {
 public:
  using X = Real<V>;

  // Puts the scaled right-hand sides of `systems`, one for each lane, in v.b and v.x.
  CheckedSolve(const DirectJob& job, const ScaledMatrix<M>& matrix, const SolveVectors<V>& v,
               const int64_t* systems)
      : job_(job), matrix_(matrix), v_(v), systems_(systems), n_(job.plan.size()) {
    const Axis<Real<M>> rows = matrix.rows(job.transpose);
    V* b = v.b;
    LaneArrays<V>(job.b, n_, systems).read(n_, [=](int64_t i, V value) {
      b[rows.position[i]] = value;
    });

    // The scaled b is brought near 1 too. Its size may lie outside the range of the dtype, but
    // the square root of that size cannot.
    X root{}, tainted{};
    for (int64_t i = 0; i < n_; ++i) {
      const X size = magnitude(b[i]);
      const X candidate = root_power(floor_power(size)) * root_power(rows.scale[i]);
      root = larger(root, select(size > 0, candidate, X{}));
      tainted += taint(b[i]);
    }
    finite_ = tainted == 0;
    root_ = floor_power(root);
    const X down = invert_power(root_);
    X size{};
    for (int64_t i = 0; i < n_; ++i) {
      const V scaled = b[i] * down * rows.scale[i] * down;
      v.x[i] = b[i] = scaled;
      size = larger(size, magnitude(scaled) * invert_power(rows.scale[i]));
    }
    unit_ = normaliser(size);
  }

  // Refines the first solution in v.x, and stores all results. A lane reports its `verdict` on the
  // factor if that is a failure, and `if_inaccurate` if refinement falls short.
  template <class Factor, class Measure>
  void finish(const Factor& factor, Real<M> verdict, Status if_inaccurate, const Measure& measure) {
    const X verdicts = verdict + X{};
    const Refined<V> refined =
        refine(matrix_, factor, job_.transpose, v_, finite_ & (verdicts == 0), measure);
    const Mask<V> representable = store_solution();
    const X squared_residual = squared_relative_residual();
    for (int i = 0; i < kLanes<V>; ++i) {
      auto status = static_cast<Status>(static_cast<int32_t>(lane(verdicts, i)));
      if (status == Status::kSuccess && !lane(refined.accurate, i)) status = if_inaccurate;
      if (status == Status::kSuccess && !lane(representable, i)) status = Status::kNonFinite;
      if (!lane(finite_, i)) status = Status::kNonFinite;
      const Solutions& out = job_.solutions;
      out.status[systems_[i]] = status;
      out.iterations[systems_[i]] = static_cast<int32_t>(lane(refined.steps, i));
      static_cast<Float<V>*>(out.residual)[systems_[i]] = std::sqrt(lane(squared_residual, i));
    }
  }

 private:
  Mask<V> store_solution() const {
    const Axis<Real<M>> columns = matrix_.columns(job_.transpose);
    const V* x = v_.x;
    const X root = root_;
    X tainted{};
    LaneArrays<V>(job_.solutions.x, n_, systems_).write(n_, [&](int64_t j) {
      const int32_t at = columns.position[j];
      const V value = x[at] * root * columns.scale[at] * root;
      tainted += taint(value);
      return value;
    });
    return tainted == 0;
  }

  // (|b - A x| / |b|)^2 in the caller's scale, or 0 for b = 0.
  X squared_relative_residual() const {
    const Real<M>* scale = matrix_.rows(job_.transpose).scale;
    X b_sum{}, r_sum{};
    const X unit = unit_, most = splat<X>(Limits<V>::max());
    for (int64_t i = 0; i < n_; ++i) {
      const X unscale = smaller(unit * invert_power(scale[i]), most);
      b_sum += squared_modulus(v_.b[i] * unscale);
      r_sum += squared_modulus(v_.r[i] * unscale);
    }
    return r_sum / (b_sum + Limits<V>::min());
  }

  const DirectJob& job_;
  const ScaledMatrix<M>& matrix_;
  const SolveVectors<V>& v_;
  const int64_t* systems_;
  int64_t n_;
  X root_;  // b was divided by its square
  X unit_;  // takes b near 1 once its rows are unscaled
  Mask<V> finite_;
};

template <class M>
void load_matrices(const DirectJob& job, const int64_t* rows, ScaledMatrix<M>& matrix) {
  const int64_t count = job.plan.value_count();
  const LaneArrays<M> values(job.values, count, rows);
  matrix.load([&](const auto& put) { values.read(count, put); });
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
