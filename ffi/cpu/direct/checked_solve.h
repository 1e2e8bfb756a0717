// One right-hand side in each lane, from the caller's buffer to a checked and reported solution.
#pragma once

#include <cmath>

#include "core/direct/refinement.h"
#include "cpu/direct/job.h"
#include "cpu/interleave.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// Stores each lane's status, steps and residual for its system.
template <class X>
JAX_SLA_INLINE void report(const auto& to, const int64_t* systems, X status, X steps, X residual) {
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
      : job_(job), matrix_(matrix), v_(v), systems_(systems), n_(job.plan.size()) {
    const Axis<PerMatrix> rows = matrix.rows(job.transpose);
    V* b = v.b;
    LaneArrays<V>(job.b, n_, systems).read(n_, [=](int64_t i, V value) {
      b[rows.position[i]] = value;
    });

    // The scaled b is brought to a fixed size too. Its own may lie outside the range of the dtype,
    // but the square root of that cannot.
    X root{};
    Peak<V> largest;
    for (int64_t i = 0; i < n_; ++i) {
      const X size = magnitude(b[i]);
      const X candidate = root_power(floor_power(size)) * root_power(rows.scale[i]);
      root = larger(root, select(size > 0, candidate, X{}));
      largest.add(b[i]);
    }
    finite_ = largest.value() >= 0;
    root_ = floor_power(root * std::ldexp(Float<V>{1}, -kRootOfSize));
    root_unit_ = root_power(normaliser(largest.value()));
    const X down = invert_power(root_), unit = root_unit_ * root_unit_;
    X total{}, lost{};
    for (int64_t i = 0; i < n_; ++i) {
      const X square = squared_modulus(b[i] * unit);
      const V scaled = WidePower<X>(down, rows.scale[i]).times(b[i]);
      v.x[i] = b[i] = scaled;
      total += square;
      lost += select(magnitude(scaled) == 0, square, X{});
    }
    b_squared_ = total;
    lost_squared_ = lost;
  }

  // Refines the first solution in v.x, and stores all results. A lane reports its `verdict` on the
  // factor if that is a failure, and `if_inaccurate` if refinement falls short.
  template <class Factor, class Measure>
  void finish(const Factor& factor, PerMatrix verdict, Status if_inaccurate,
              const Measure& shortfall) {
    const X verdicts = verdict + X{};
    const Refined<V> refined =
        refine(matrix_, factor, job_.transpose, v_, finite_ & (verdicts == 0), shortfall);
    const Mask<V> representable = store_solution();
    const X residual = square_root(squared_relative_residual());
    const auto code = [](Status status) { return splat<X>(static_cast<Float<V>>(status)); };
    X status = select(representable, code(Status::kSuccess), code(Status::kNonFinite));
    status = select(refined.accurate, status, code(if_inaccurate));
    status = select(verdicts == 0, status, verdicts);
    status = select(finite_, status, code(Status::kNonFinite));
    report(job_.solutions, systems_, status, refined.steps, residual);
  }

 private:
  // The scaled b has size 2^(2 kRootOfSize). That leaves a factor of 1 / eps^2 above it for x to
  // grow into, and all the rest of the range below it for small unknowns.
  static constexpr int kRootOfSize = Limits<V>::max_exponent / 2 - Limits<V>::digits;

  // Returns the lanes in which x is finite.
  Mask<V> store_solution() const {
    const Axis<PerMatrix> columns = matrix_.columns(job_.transpose);
    V* x = v_.x;
    const X root = root_;
    X tainted{}, flushed{};
    LaneArrays<V>(job_.solutions.x, n_, systems_).write(n_, [&](int64_t j) {
      const int32_t at = columns.position[j];
      const V scaled = x[at], value = WidePower<X>(root, columns.scale[at]).times(scaled);
      const auto vanished = magnitude(value) == 0;
      flushed = larger(flushed, select(vanished, magnitude(scaled), X{}));
      x[at] = select(vanished, V{}, scaled);
      tainted += taint(value);
      return value;
    });
    // Underflow is no failure, but the residual is that of what the caller gets.
    if (any_lane(flushed > 0)) find_residual(matrix_, job_.transpose, v_.b, x, v_.r);
    return tainted == 0;
  }

  // (|b - A x| / |b|)^2 in the caller's scale, or 0 for b = 0.
  X squared_relative_residual() const {
    const PerMatrix* scale = matrix_.rows(job_.transpose).scale;
    const X root = root_ * root_unit_;
    X total = lost_squared_;
    for (int64_t i = 0; i < n_; ++i) {
      total += squared_modulus(WidePower<X>(root, invert_power(scale[i])).times(v_.r[i]));
    }
    return total / (b_squared_ + Limits<V>::min());
  }

  const DirectJob& job_;
  const Matrix& matrix_;
  const SolveVectors<V>& v_;
  const int64_t* systems_;
  int64_t n_;
  X root_;       // b was divided by its square
  X root_unit_;  // its square takes the caller's b near 1, for the two sums of squares
  X b_squared_, lost_squared_;  // of all b, and of entries too small to survive scaling
  Mask<V> finite_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
