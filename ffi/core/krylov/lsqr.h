// LSQR (Paige and Saunders), which minimises |r| over the Krylov space of A^H A.
#pragma once

#include "core/krylov/bidiagonal.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The rotations that make the bidiagonal matrix triangular.
template <class X>
struct LsqrRotations {
  X phi_bar, rho_bar;  // they start as beta and alpha
  X inverse_rho{}, step{}, turn{};

  JAX_SLA_ANYWHERE void advance(X alpha, X beta) {
    inverse_rho = reciprocal(hypotenuse(rho_bar, beta));
    const X cosine = rho_bar * inverse_rho, sine = beta * inverse_rho;
    step = cosine * phi_bar * inverse_rho, turn = sine * alpha * inverse_rho;
    rho_bar = -cosine * alpha;
    phi_bar = sine * phi_bar;
  }

  JAX_SLA_ANYWHERE X residual_norm() const { return phi_bar; }
  JAX_SLA_ANYWHERE X normal_norm() const { return phi_bar * magnitude(rho_bar); }
};

template <class P>
class Lsqr {
  using X = Real<P>;

 public:
  template <class Memory>
  JAX_SLA_ANYWHERE Lsqr(int64_t n, Memory& memory) : w_(memory.template take<P>(n)) {}

  template <class Team, class System>
  JAX_SLA_ANYWHERE void run(const Team& team, const System& system, P* r, P* v, P* d,
                            Cycle<X>& cycle) const {
    const int64_t n = system.adjoint.rows;
    P* w = w_;
    Bidiagonal basis(team, system.matrix, system.adjoint, r, v, cycle.residual_norm);
    team.for_each(n, [=, unit = reciprocal(basis.alpha)](int64_t i) { w[i] = v[i] * unit; });

    for (LsqrRotations<X> qr{basis.beta, basis.alpha}; cycle.is_running();) {
      basis.step(team);
      qr.advance(basis.alpha, basis.beta);
      const X step = qr.step, turn = qr.turn;
      const Mask<X> stepping = cycle.admit(step);
      team.for_each(n, [=, unit = reciprocal_or_zero(basis.alpha)](int64_t i) {
        const P direction = w[i];
        d[i] = select(stepping, d[i] + direction * step, d[i]);
        w[i] = v[i] * unit - direction * turn;
      });
      basis.count(cycle, qr.normal_norm(), qr.residual_norm());
    }
  }

 private:
  P* w_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
