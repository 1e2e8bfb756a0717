// LSMR (Fong and Saunders), which minimises |A^H r| over the Krylov space of A^H A. The names
// are those of their paper.
#pragma once

#include "core/krylov/bidiagonal.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// |r| from a third sequence of rotations.
template <class X>
class LsmrResidual {
 public:
  JAX_SLA_ANYWHERE explicit LsmrResidual(X beta) : beta_ddot_(beta) {}

  JAX_SLA_ANYWHERE X update(X cosine, X sine, X theta_bar, X rho_bar, X zeta) {
    const X inverse = reciprocal(hypotenuse(rho_dot_, theta_bar));
    const X cosine_tilde = rho_dot_ * inverse, sine_tilde = theta_bar * inverse;
    beta_dot_ = cosine_tilde * cosine * beta_ddot_ - sine_tilde * beta_dot_;
    beta_ddot_ = -sine * beta_ddot_;
    const X tau_tilde = remainder_ * inverse;
    remainder_ = zeta - sine_tilde * rho_bar * tau_tilde;
    rho_dot_ = cosine_tilde * rho_bar;
    return hypotenuse(beta_dot_ - remainder_ / rho_dot_, beta_ddot_);
  }

 private:
  X beta_ddot_, beta_dot_{}, rho_dot_ = splat<X>(1), remainder_{};
};

template <class P>
class Lsmr {
  using X = Real<P>;

 public:
  template <class Memory>
  JAX_SLA_ANYWHERE Lsmr(int64_t n, Memory& memory) {
    for (P** vector : {&h_, &h_bar_}) *vector = memory.template take<P>(n);
  }

  template <class Team, class System>
  JAX_SLA_ANYWHERE void run(const Team& team, const System& system, P* r, P* v, P* d,
                            Cycle<X>& cycle) const {
    const int64_t n = system.adjoint.rows;
    P *h = h_, *h_bar = h_bar_;
    Bidiagonal basis(team, system.matrix, system.adjoint, r, v, cycle.residual_norm);
    team.for_each(n, [=, unit = reciprocal(basis.alpha)](int64_t i) {
      h[i] = v[i] * unit;
      h_bar[i] = P{};
    });

    LsmrResidual<X> residual(basis.beta);
    X zeta_bar = basis.alpha * basis.beta, alpha_bar = basis.alpha;
    X cosine_bar = splat<X>(1), sine_bar{}, inverse_rhos{};  // 1 / (rho rho_bar)
    while (cycle.is_running()) {
      basis.step(team);
      const X rho = hypotenuse(alpha_bar, basis.beta);
      const X cosine = alpha_bar / rho, sine = basis.beta / rho, theta = sine * basis.alpha;
      alpha_bar = cosine * basis.alpha;

      const X theta_bar = sine_bar * rho, rho_bar = hypotenuse(cosine_bar * rho, theta);
      cosine_bar = cosine_bar * rho / rho_bar;
      sine_bar = theta / rho_bar;
      const X zeta = cosine_bar * zeta_bar, turn_bar = theta_bar * rho * inverse_rhos;
      zeta_bar = -sine_bar * zeta_bar;
      inverse_rhos = reciprocal(rho * rho_bar);

      const X step = zeta * inverse_rhos, turn = theta / rho;
      const Mask<X> stepping = cycle.admit(step);
      team.for_each(n, [=, unit = reciprocal_or_zero(basis.alpha)](int64_t i) {
        const P direction = h_bar[i] = h[i] - h_bar[i] * turn_bar;
        d[i] = select(stepping, d[i] + direction * step, d[i]);
        h[i] = v[i] * unit - h[i] * turn;
      });
      basis.count(cycle, magnitude(zeta_bar),
                  residual.update(cosine, sine, theta_bar, rho_bar, zeta));
    }
  }

 private:
  P *h_, *h_bar_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
