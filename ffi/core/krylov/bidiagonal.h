// The Golub-Kahan bidiagonalisation that LSQR and LSMR share:
//
//     beta u = B v - alpha u        alpha v = B^H u - beta v
//
// The arrays hold beta u and alpha v, which saves the passes that would normalise them.
#pragma once

#include "core/krylov/cycle.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P, class System>
class Bidiagonal {
  using X = Real<P>;

 public:
  X alpha, beta;

  // `u` holds the residual.
  template <class Team>
  JAX_SLA_ANYWHERE Bidiagonal(const Team& team, const System& system, P* u, P* v,
                              const Cycle<X>& cycle)
      : system_(system), u_(u), v_(v) {
    beta = norm_of(team, system.matrix.rows, u);
    set_to_zero(team, system.adjoint.rows, v);
    alpha = half_step(team, system.adjoint, u, beta, v, X{});
    matrix_norm_ = alpha;
    // With a preconditioner B is not A, and the norms of the two problems differ.
    residual_ratio_ = cycle.residual_norm / beta;
    normal_ratio_ = cycle.normal_norm / (alpha * beta);
  }

  template <class Team>
  JAX_SLA_ANYWHERE void step(const Team& team) {
    beta = half_step(team, system_.matrix, v_, alpha, u_, beta);
    alpha = half_step(team, system_.adjoint, u_, beta, v_, alpha);
    matrix_norm_ = larger(matrix_norm_, hypotenuse(alpha, beta));
  }

  // Records a step from its estimates of |B^H r| and |r|. Once the first is rounding noise beside
  // the second, further steps could only pick up the null space.
  JAX_SLA_ANYWHERE void count(Cycle<X>& cycle, X normal_norm, X residual_norm) const {
    const Mask<X> is_noise = normal_norm <= Limits<P>::epsilon() * matrix_norm_ * residual_norm;
    const X estimate = cycle.measure(normal_norm * normal_ratio_, residual_norm * residual_ratio_);
    cycle.count(select(is_noise, X{}, estimate));
  }

 private:
  // Updates `to` from `from`, given the norms of both, and returns its new norm.
  template <class Team, class Matrix>
  JAX_SLA_OUTLINED static X half_step(const Team& team, const Matrix matrix, const P* from,
                                      X from_norm, P* to, X to_norm) {
    const X unit = reciprocal_or_zero(from_norm), back = from_norm * reciprocal_or_zero(to_norm);
    return square_root(team.sum(matrix.rows, [=](int64_t i) {
      return squared_modulus(to[i] = matrix.row_times(i, from) * unit - to[i] * back);
    }));
  }

  const System& system_;
  P *u_, *v_;
  X matrix_norm_, residual_ratio_, normal_ratio_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
