// The Golub-Kahan bidiagonalisation that LSQR and LSMR share:
//
//     beta u = A v - alpha u        alpha v = A^H u - beta v
//
// The arrays hold beta u and alpha v, which saves the passes that would normalise them.
#pragma once

#include "core/krylov/cycle.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P, class Matrix>
class Bidiagonal {
  using X = Real<P>;

 public:
  X alpha, beta;

  // `u` holds the residual r, and `v` holds A^H r. That product cancels near a solution, and later
  // ones do not, so it is the only one that needs extra precision.
  template <class Team>
  JAX_SLA_ANYWHERE Bidiagonal(const Team& team, const Matrix& matrix, const Matrix& adjoint, P* u,
                              P* v, X residual_norm)
      : beta(residual_norm), matrix_(matrix), adjoint_(adjoint), u_(u), v_(v) {
    matrix_norm_ = alpha =
        square_root(team.sum(adjoint.rows, [=, unit = reciprocal_or_zero(beta)](int64_t j) {
          return squared_modulus(v[j] = v[j] * unit);
        }));
  }

  template <class Team>
  JAX_SLA_ANYWHERE void step(const Team& team) {
    beta = half_step(team, matrix_, v_, alpha, u_, beta);
    alpha = half_step(team, adjoint_, u_, beta, v_, alpha);
    matrix_norm_ = larger(matrix_norm_, hypotenuse(alpha, beta));
  }

  JAX_SLA_ANYWHERE X matrix_norm() const { return matrix_norm_; }  // an estimate from below

  // Whether r is orthogonal to the range, given |A^H r| and |r|.
  JAX_SLA_ANYWHERE Mask<X> is_orthogonal(X normal_norm, X residual_norm, X tolerance) const {
    return normal_norm <= tolerance * matrix_norm_ * residual_norm;
  }

  // Records a step from its estimates of those two.
  JAX_SLA_ANYWHERE void count(Cycle<X>& cycle, X normal_norm, X residual_norm) const {
    const Mask<X> is_done = is_orthogonal(normal_norm, residual_norm, cycle.rank_tolerance);
    cycle.count(select(is_done, X{}, cycle.measure(normal_norm, residual_norm)));
  }

 private:
  // Updates `to` from `from`, given the norms of both, and returns its new norm.
  template <class Team>
  JAX_SLA_OUTLINED static X half_step(const Team& team, const Matrix matrix, const P* from,
                                      X from_norm, P* to, X to_norm) {
    const X unit = reciprocal_or_zero(from_norm), back = from_norm * reciprocal_or_zero(to_norm);
    return square_root(team.sum(matrix.rows, [=](int64_t i) {
      return squared_modulus(to[i] = matrix.row_times(i, from) * unit - to[i] * back);
    }));
  }

  const Matrix &matrix_, &adjoint_;
  P *u_, *v_;
  X matrix_norm_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
