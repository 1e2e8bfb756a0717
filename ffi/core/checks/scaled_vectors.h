// Scales the caller's right-hand side to suit the scaled matrix, and unscales the solution.
#pragma once

#include "core/checks/refinement.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class X>
struct SolveReport {
  X status, steps, residual, error;
};

// What unscaling has done to a solution: the largest entry that vanished, and a sum of taints.
template <class X>
using Losses = Both<Largest<X>, X>;

template <class V>
class VectorScale {
 public:
  using X = Real<V>;

  // v.b holds the caller's b, in the matrix's order. This scales it, and copies it to v.x.
  template <class Matrix, class Vectors>
  JAX_SLA_INLINE VectorScale(const Matrix& matrix, bool transpose, const Vectors& v) {
    const int64_t n = matrix.size();
    const auto scale = matrix.rows(transpose).scale;
    const auto b = v.b, x = v.x;

    // The scaled b is then brought to a fixed size. Its size before that may lie outside the range
    // of the dtype, so the code works with the square root, which cannot.
    const auto [root, largest] =
        tally<Both<Largest<X>, Peak<V>>>(matrix.team(), n, [&](auto& total, int64_t i) {
          const X size = magnitude(b[i]);
          const X candidate = root_power(floor_power(size)) * root_power(scale[i]);
          total.first.add(select(size > 0, candidate, X{}));
          total.second.add(b[i]);
        });
    finite_ = largest.value() >= 0;
    root_ = floor_power(root.value * std::ldexp(Float<V>{1}, -kRootOfSize));
    root_unit_ = root_power(normaliser(largest.value()));
    const X down = invert_power(root_), unit = root_unit_ * root_unit_;
    squares_ = matrix.team().sum(n, [&](int64_t i) {
      const X square = squared_modulus(b[i] * unit);
      const V scaled = WidePower<X>(down, scale[i]).times(b[i]);
      x[i] = b[i] = scaled;
      return Both<X, X>{square, select(magnitude(scaled) == 0, square, X{})};
    });
  }

  JAX_SLA_INLINE Mask<V> is_finite() const { return finite_; }

  // Unscales and stores the solution in v.x. A lane whose factor failed reports `of_factor`.
  //
  // `store(unscaled)` keeps each x_j = unscaled(losses, j), and returns the sum of those losses.
  template <class Matrix, class Vectors, class Refined, class Store>
  JAX_SLA_INLINE SolveReport<X> finish(const Matrix& matrix, bool transpose, const Vectors& v,
                                       const Refined& refined, X of_factor,
                                       const Store& store) const {
    const auto columns = matrix.columns(transpose);
    const Losses<X> losses = store([&, x = v.x, root = root_](Losses<X>& total, int64_t j) {
      const int32_t at = columns.position[j];
      const V scaled = x[at], value = WidePower<X>(root, columns.scale[at]).times(scaled);
      const auto vanished = magnitude(value) < Limits<V>::min();  // a GPU keeps subnormal numbers
      total.first.add(select(vanished, magnitude(scaled), X{}));
      total.second += taint(value);
      x[at] = select(vanished, V{}, scaled);
      return JAX_SLA_ON_GPU ? select(vanished, V{}, value) : value;
    });
    // Underflow is no failure, but the residual and the error are those of what the caller gets.
    X error = refined.estimate();
    if (const Mask<V> has_lost = losses.first.value > 0; matrix.team().any(has_lost)) {
      find_residual(matrix, transpose, v.b, v.x, v.r);
      error = larger(error, select(has_lost, underflow_error(matrix, columns.scale, v.x), X{}));
    }

    const X non_finite = status_code<X>(Status::kNonFinite), of_refinement = refined.status();
    X status = select((losses.second == 0) | (of_refinement != 0), of_refinement, non_finite);
    status = select(of_factor == 0, status, of_factor);
    const Mask<V> is_estimated = finite_ & (of_factor == 0) & (losses.second == 0);
    return {select(finite_, status, non_finite), refined.steps,
            relative_residual(matrix, transpose, v.r),
            select(is_estimated, error, splat<X>(Limits<V>::infinity()))};
  }

 private:
  // The scaled b has size 2^(2 kRootOfSize). That leaves a factor of 1 / eps^2 above it for x to
  // grow into, and all the rest of the range below it for small unknowns.
  static constexpr int kRootOfSize = Limits<V>::max_exponent / 2 - Limits<V>::digits;

  // The smallest normal number, relative to the caller's x.
  template <class Matrix, class Scales, class Array>
  JAX_SLA_OUTLINED X underflow_error(const Matrix& matrix, Scales scale, Array x) const {
    const auto size = tally<Largest<X>>(matrix.team(), matrix.size(), [&](auto& total, int64_t i) {
      total.add(WidePower<X>(root_, scale[i]).times(magnitude(x[i])));
    });
    return Limits<V>::min() / (size.value + Limits<V>::min());
  }

  // |b - A x| / |b| in the caller's scale, or 0 for b = 0.
  template <class Matrix, class Array>
  JAX_SLA_INLINE X relative_residual(const Matrix& matrix, bool transpose, Array r) const {
    const auto scale = matrix.rows(transpose).scale;
    const X root = root_ * root_unit_;
    const X square = matrix.team().sum(matrix.size(), [&](int64_t i) {
      return squared_modulus(WidePower<X>(root, invert_power(scale[i])).times(r[i]));
    });
    return square_root((square + squares_.second) / (squares_.first + Limits<V>::min()));
  }

  X root_;              // b was divided by its square
  X root_unit_;         // its square takes the caller's b near 1, for the two sums of squares
  Both<X, X> squares_;  // of all b, and of entries too small to survive scaling
  Mask<V> finite_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
