// CG for Hermitian matrices, with half the traffic of `Cg`.
//
// Jacobi's preconditioner is folded into the matrix: with S = D^-1/2, S A S = I + L + L^H,
// and plain CG on that takes the same steps. Only L is kept, by a `Lower` of `folded_lower.h`.
#pragma once

#include "core/interrupt.h"
#include "core/krylov/cycle.h"
#include "cpu/krylov/folded_lower.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P, class Lower>
class FoldedCg {
  using X = Real<P>;

 public:
  // The vectors have n packs.
  FoldedCg(Lower lower, const RowPlan& plan, int64_t n, Arena& arena)
      : lower_(std::move(lower)), mirror_(plan.mirror.data()), n_(n) {
    const int64_t margin = lower_.margin();
    for (P** vector : {&v_.r, &v_.d, &v_.q}) *vector = arena.take<P>(n);
    v_.p = take_zeros<P>(arena, n + 2 * margin) + margin;
    std::fill_n(v_.root = arena.take<X>(n), n, splat<X>(1));
  }

  // Returns the lanes that it suits: Hermitian to rounding, with a positive diagonal that M
  // inverts. E is P, or one number if the lanes of P hold rows.
  template <class E>
  [[gnu::noinline]] Mask<E> load(const System<E>& system) {
    using Y = Real<E>;
    const RowMatrix<E> a = system.matrix;
    const E* inverse = system.preconditioner.pointwise().diagonal;
    Y *const root = reinterpret_cast<Y*>(v_.root), *const scale = reinterpret_cast<Y*>(v_.q);
    Y misfit{};
    auto put = lower_.writer();
    for (int64_t i = 0; i < a.rows; ++i) {
      const E diagonal = a.values[a.diagonal[i]];
      root[i] = square_root(real_part(diagonal)), scale[i] = reciprocal(root[i]);
      Y gap = magnitude(inverse[i] * real_part(diagonal) - from_real<E>(splat<Y>(1)));
      for (int64_t k = a.start[i]; k < a.diagonal[i]; ++k) {
        const Y both = scale[i] * scale[a.column[k]];
        put(i, a.column[k], a.values[k] * both);
        gap = larger(gap, magnitude(a.values[k] - conjugate(a.values[mirror_[k]])) * both);
      }
      misfit = larger(gap, misfit) + taint(scale[i]);
    }
    return misfit <= 16 * Limits<X>::epsilon();
  }

  // As `Cg::run`. The lanes that are not active keep their r.
  template <class Team, class Confirm>
  [[gnu::noinline]] void run(const Team& team, Mask<X> needs_confirming, P* given_r, P* given_d,
                             Cycle<X>& cycle, const Confirm& confirm) const {
    const FoldedVectors<P> v = v_;
    const Mask<X> own = cycle.active;
    X alpha{}, beta{}, rho = team.sum(n_, [=](int64_t i) {
      v.d[i] = v.p[i] = P{};
      return squared_modulus(v.r[i] = given_r[i] * reciprocal(v.root[i]));
    });
    Mask<X> stepping{};
    while (cycle.is_running()) {
      Interruptible::check();
      alpha = rho / lower_.turn_and_multiply(team, v, stepping, alpha, beta);
      stepping = cycle.admit(alpha);
      const auto [next_rho, square] = lower_.update_residual(team, v, alpha);
      cycle.count(square_root(square));
      if (any_lane(stepping & cycle.reached_goal & needs_confirming)) {
        for (int64_t i = 0; i < n_; ++i) given_r[i] = select(own, v.r[i] * v.root[i], given_r[i]);
        confirm(given_r);
      }
      cycle.stop_unless(cycle.estimate * kRootEpsilon<P> < 64 * cycle.residual_norm);
      beta = next_rho / rho, rho = next_rho;
    }
    for (int64_t i = 0; i < n_; ++i) {
      const P step = select(stepping, v.d[i] + v.p[i] * alpha, v.d[i]);
      given_d[i] = select(own, given_d[i] + step * reciprocal(v.root[i]), given_d[i]);
    }
  }

 private:
  Lower lower_;
  const int32_t* mirror_;
  int64_t n_;
  FoldedVectors<P> v_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
