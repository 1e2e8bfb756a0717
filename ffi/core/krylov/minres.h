// MINRES (Paige and Saunders), for Hermitian A and positive definite M. Its own estimate is of the
// residual in M's norm, so the residual itself is updated too, and tested in the 2-norm.
#pragma once

#include <utility>

#include "core/krylov/cycle.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class Minres {
  using X = Real<P>;

 public:
  template <class Memory>
  JAX_SLA_ANYWHERE Minres(int64_t n, Memory& memory) {
    for (P*& vector : vectors_) vector = memory.template take<P>(n);
  }

  template <class Team, class System, class Confirm>
  JAX_SLA_ANYWHERE void run(const Team& team, const System& system, P* r, P* d, Cycle<X>& cycle,
                            const Confirm& confirm) const {
    const auto matrix = system.matrix;
    const auto& preconditioner = system.preconditioner;
    const Pointwise<P> scale = preconditioner.pointwise();
    const int64_t n = matrix.rows;
    // u is the Lanczos vector times beta, z is M u, and w is a search direction.
    P *u = vectors_[0], *other_u = vectors_[1], *z = vectors_[2], *next_z = vectors_[3];
    P *w = vectors_[4], *other_w = vectors_[5];
    const auto weighted_square = [&](const P* in, P* out) {
      preconditioner.apply(team, in, out);
      return team.sum(n, [=](int64_t i) { return real_inner(in[i], out[i]); });
    };

    team.for_each(n, [=](int64_t i) {
      u[i] = r[i];
      other_u[i] = w[i] = other_w[i] = P{};
    });
    X beta = square_root(weighted_square(u, z));
    X growth{}, cosine = splat<X>(-1), sine{}, delta_bar{}, epsilon{}, phi_bar = beta;
    while (cycle.is_running()) {
      const X unit = reciprocal(beta);
      const X alpha = unit * team.sum(n, [=](int64_t i) {
        const P next = other_u[i] = matrix.row_times(i, z) * unit - other_u[i] * growth;
        return real_inner(z[i], next);
      });
      const X pointwise_square = team.sum(n, [=, overlap = alpha * unit](int64_t i) {
        const P next = other_u[i] = other_u[i] - u[i] * overlap;
        return real_inner(next, next_z[i] = scale(i, next));
      });
      beta = square_root(preconditioner.is_pointwise() ? pointwise_square
                                                       : weighted_square(other_u, next_z));
      growth = beta * unit;

      // The last two rotations act on the new column of the tridiagonal matrix, then a new one.
      const X delta = cosine * delta_bar + sine * alpha, old_epsilon = epsilon;
      const X gamma_bar = sine * delta_bar - cosine * alpha;
      epsilon = sine * beta;
      delta_bar = -cosine * beta;
      const X inverse_gamma = reciprocal(hypotenuse(gamma_bar, beta));
      cosine = gamma_bar * inverse_gamma;
      sine = beta * inverse_gamma;
      const X phi = cosine * phi_bar;
      phi_bar = sine * phi_bar;

      const Mask<X> stepping = cycle.admit(phi * inverse_gamma);
      const X shrink = sine * sine, push = phi * inverse_gamma;
      cycle.count(square_root(team.sum(
                      n,
                      [=](int64_t i) {
                        const P direction = other_w[i] =
                            (z[i] * unit - other_w[i] * old_epsilon - w[i] * delta) * inverse_gamma;
                        d[i] = select(stepping, d[i] + direction * phi, d[i]);
                        return squared_modulus(r[i] = r[i] * shrink - other_u[i] * push);
                      })),
                  kLeastGain<P>);
      confirm(r);
      std::swap(u, other_u), std::swap(z, next_z), std::swap(w, other_w);
    }
  }

 private:
  P* vectors_[6];
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
