// LSQR (Paige and Saunders), which minimises |r| over the Krylov space of A^H A.
#pragma once

#include "core/krylov/bidiagonal.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
class Lsqr {
  using X = Real<P>;

 public:
  template <class Memory>
  JAX_SLA_ANYWHERE Lsqr(int64_t n, Memory& memory)
      : v_(memory.template take<P>(n)), w_(memory.template take<P>(n)) {}

  template <class Team, class System>
  JAX_SLA_ANYWHERE void run(const Team& team, const System& system, P* r, P* d,
                            Cycle<X>& cycle) const {
    const int64_t n = system.adjoint.rows;
    P *v = v_, *w = w_;
    Bidiagonal<P, System> basis(team, system, r, v, cycle);
    team.for_each(n, [=, unit = reciprocal(basis.alpha)](int64_t i) { w[i] = v[i] * unit; });

    for (X phi_bar = basis.beta, rho_bar = basis.alpha; cycle.is_running();) {
      basis.step(team);
      const X inverse_rho = reciprocal(hypotenuse(rho_bar, basis.beta));
      const X cosine = rho_bar * inverse_rho, sine = basis.beta * inverse_rho;
      const X step = cosine * phi_bar * inverse_rho, turn = sine * basis.alpha * inverse_rho;
      rho_bar = -cosine * basis.alpha;
      phi_bar = sine * phi_bar;

      const Mask<X> stepping = cycle.admit(step);
      team.for_each(n, [=, unit = reciprocal_or_zero(basis.alpha)](int64_t i) {
        const P direction = w[i];
        d[i] = select(stepping, d[i] + direction * step, d[i]);
        w[i] = v[i] * unit - direction * turn;
      });
      basis.count(cycle, phi_bar * magnitude(rho_bar), phi_bar);
    }
  }

 private:
  P *v_, *w_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
