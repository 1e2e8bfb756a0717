// Conjugate gradients (Hestenes and Stiefel), for Hermitian definite A and M.
#pragma once

#include "core/krylov/cycle.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class Cg {
  using X = Real<P>;

 public:
  template <class Memory>
  JAX_SLA_ANYWHERE Cg(int64_t n, Memory& memory)
      : p_(memory.template take<P>(n)), q_(memory.template take<P>(n)) {}

  template <class Team, class System, class Confirm>
  JAX_SLA_ANYWHERE void run(const Team& team, const System& system, P* r, P* d, Cycle<X>& cycle,
                            const Confirm& confirm) const {
    const auto matrix = system.matrix;
    const auto& preconditioner = system.preconditioner;
    const Pointwise<P> scale = preconditioner.pointwise();
    const int64_t n = matrix.rows;
    P *p = p_, *q = q_;
    // Leaves M r in z.
    const auto weighted_square = [&](P* z) {
      preconditioner.apply(team, r, z);
      return team.sum(n, [=](int64_t i) { return real_inner(r[i], z[i]); });
    };

    for (X rho = weighted_square(p); cycle.is_running();) {
      const X alpha = rho / team.sum(n, [=](int64_t i) {
        const P product = q[i] = matrix.row_times(i, p);
        return real_inner(p[i], product);
      });
      const Mask<X> stepping = cycle.admit(alpha);
      const auto [square, pointwise_rho] = team.sum(n, [=](int64_t i) {
        const P residual = r[i] = r[i] - q[i] * alpha;
        return Both{squared_modulus(residual), real_inner(residual, scale(i, residual))};
      });
      cycle.count(square_root(square));
      confirm(r);
      // The residual may rise for n steps, but only on a singular matrix by far over 1 / sqrt(eps).
      cycle.stop_unless(cycle.estimate * kRootEpsilon<P> < 64 * cycle.residual_norm);

      const X next_rho = preconditioner.is_pointwise() ? pointwise_rho : weighted_square(q);
      const X beta = next_rho / rho;
      const P* z = preconditioner.is_pointwise() ? r : q;
      rho = next_rho;
      team.for_each(n, [=](int64_t i) {
        const P direction = p[i];
        d[i] = select(stepping, d[i] + direction * alpha, d[i]);
        p[i] = scale(i, z[i]) + direction * beta;
      });
    }
  }

 private:
  P *p_, *q_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
