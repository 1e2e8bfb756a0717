// BiCGStab (van der Vorst), preconditioned on the right. A breakdown ends the cycle, and the next
// one starts with a new shadow residual.
#pragma once

#include "core/krylov/cycle.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class Bicgstab {
  using X = Real<P>;

 public:
  Bicgstab() = default;
  template <class Memory>
  JAX_SLA_ANYWHERE Bicgstab(int64_t n, Memory& memory) {
    for (P** vector : {&shadow_, &p_, &z_, &v_, &t_}) *vector = memory.template take<P>(n);
  }

  template <class Team, class System>
  JAX_SLA_ANYWHERE void run(const Team& team, const System& system, P* r, P* d,
                            Cycle<X>& cycle) const {
    const auto matrix = system.matrix;
    const auto& preconditioner = system.preconditioner;
    const Pointwise<P> scale = preconditioner.pointwise();
    const int64_t n = matrix.rows;
    P *shadow = shadow_, *p = p_, *z = z_, *v = v_, *t = t_;  // z is M p, and then M r

    P rho = from_real<P>(team.sum(n, [=](int64_t i) {
      const P residual = shadow[i] = p[i] = r[i];
      z[i] = scale(i, residual);
      return squared_modulus(residual);
    }));
    const X rho_noise = 4 * Limits<P>::epsilon() * cycle.residual_norm;
    while (true) {
      preconditioner.complete(team, p, z);
      const P alpha = rho * reciprocal(team.sum(n, [=](int64_t i) {
                        const P product = v[i] = matrix.row_times(i, z);
                        return inner(shadow[i], product);
                      }));
      const Mask<X> first_half = cycle.admit(alpha);
      team.for_each(n, [=](int64_t i) {
        d[i] = select(first_half, plus_product(d[i], z[i], alpha), d[i]);
        const P residual = r[i] = minus_product(r[i], v[i], alpha);
        z[i] = scale(i, residual);
      });

      preconditioner.complete(team, r, z);
      const auto [overlap, t_square] = team.sum(n, [=](int64_t i) {
        const P product = t[i] = matrix.row_times(i, z);
        return Both{inner(product, r[i]), squared_modulus(product)};
      });
      const P quotient = overlap * reciprocal(t_square);
      const P omega = select(taint(quotient) == 0, quotient, P{});
      const Mask<X> second_half = first_half & (taint(quotient) == 0);
      const auto [next_rho, square] = team.sum(n, [=](int64_t i) {
        d[i] = select(second_half, plus_product(d[i], z[i], omega), d[i]);
        const P residual = r[i] = minus_product(r[i], t[i], omega);
        return Both{inner(shadow[i], residual), squared_modulus(residual)};
      });
      cycle.count(square_root(square), kLeastGain<P>);
      // Once rho is rounding noise, so are the coefficients that follow.
      cycle.stop_unless(magnitude(next_rho) > rho_noise * square_root(square));
      if (!cycle.is_running()) return;

      const P beta = next_rho * reciprocal(rho) * (alpha * reciprocal(omega));
      rho = next_rho;
      team.for_each(n, [=](int64_t i) {
        const P direction = p[i] = plus_product(r[i], minus_product(p[i], v[i], omega), beta);
        z[i] = scale(i, direction);
      });
    }
  }

 private:
  P *shadow_, *p_, *z_, *v_, *t_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
