// What products with an irregular vector tell about a matrix: its symmetry, and its rank.
#pragma once

#include "core/krylov/lsqr.h"
#include "core/krylov/options.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Vectors that are free between solves.
template <class P>
struct SpareVectors {
  P *u, *v;  // as long as the matrix's longer side
  P* r;      // at least as long as the shorter one
};

// With v = A u, a Hermitian A has u^H A v = v^H v. The terms of the difference have random signs.
template <class Team, class System, class P>
JAX_SLA_OUTLINED Mask<P> is_unsymmetric(const Team& team, const System& system,
                                        const SpareVectors<P> spare) {
  const auto matrix = system.matrix;
  team.for_each(matrix.rows, [=](int64_t i) { spare.u[i] = from_real<P>(System::probe(i)); });
  team.for_each(matrix.rows, [=](int64_t i) { spare.v[i] = matrix.row_times(i, spare.u); });
  const auto [gap, square] = team.sum(matrix.rows, [=](int64_t i) {
    const Real<P> size = squared_modulus(spare.v[i]);
    return Both{inner(spare.u[i], matrix.row_times(i, spare.v)) - from_real<P>(size), size};
  });
  const Real<P> typical_sum = square / square_root(system.facts.order);
  return magnitude(gap) > kAsymmetryTolerance<P> * typical_sum + 8 * Limits<P>::epsilon() * square;
}

// Whether the entries of every product with A add up to zero.
template <class Team, class System, class P>
JAX_SLA_OUTLINED Mask<P> has_zero_column_sums(const Team& team, const System& system, P* spare) {
  const auto matrix = system.matrix;
  team.for_each(matrix.rows, [=](int64_t i) { spare[i] = from_real<P>(System::probe(i)); });
  const auto [total, square] = team.sum(
      matrix.rows, [=, row = system.scales.row, least = system.facts.least_row_scale](int64_t i) {
        const P term = matrix.row_times(i, spare) * (least * invert_power(row[i]));
        return Both{term, squared_modulus(term)};
      });
  return magnitude(total) <= kAsymmetryTolerance<P> * square_root(square);
}

// Whether a vector that is null in the 2-norm is not null for some small row of `tall`. Large rows
// are then hiding singular values. A true null vector is off by at most `blur` in each row.
template <class Team, class Matrix, class P>
JAX_SLA_ANYWHERE Mask<P> is_seen_by_a_line(const Team& team, const Matrix tall, const P* null,
                                           const Real<P>* ones, Real<P> blur) {
  using X = Real<P>;
  return 0 < team.sum(tall.rows, [=](int64_t j) {
    const Mask<X> sees = magnitude(tall.row_times(j, null)) > blur * tall.row_bound(j, ones);
    return select(sees, splat<X>(1), X{});
  });
}

// Runs LSQR towards a probe on the shorter side, which it can meet only if the rank is full. By
// then it has found every singular value, so its triangular factor gives the norm of the
// pseudo-inverse.
template <class Team, class System, class P>
JAX_SLA_OUTLINED void find_rank(const Team& team, System& system, Mask<P> wanted, bool is_tall,
                                const KrylovOptions& options, const SpareVectors<P> spare) {
  using X = Real<P>;
  const auto wide = is_tall ? system.adjoint : system.matrix;
  const auto tall = is_tall ? system.matrix : system.adjoint;
  const X norm = square_root(team.sum(wide.rows, [=, weight = system.scales.weight](int64_t i) {
    return squared_modulus(spare.r[i] = spare.u[i] = from_real<P>(System::probe(i) * weight[i]));
  }));
  team.for_each(tall.rows, [=](int64_t j) { spare.v[j] = tall.row_times(j, spare.u); });

  Bidiagonal basis(team, wide, tall, spare.u, spare.v, norm);
  LsqrRotations<X> qr{basis.beta, basis.alpha};
  MatrixFacts<X>& facts = system.facts;
  // The squared norms of LSQR's direction, and of the factor's inverse.
  X direction = splat<X>(1), inverse{}, left{};
  for (uint32_t step = 0;; ++step) {
    const Mask<X> was_open = wanted && !(facts.has_full_rank || facts.lacks_rank);
    const Mask<X> is_met = qr.residual_norm() <= Float<X>{kRankProbeResidual};
    const Mask<X> is_orthogonal =
        basis.is_orthogonal(qr.normal_norm(), qr.residual_norm(), splat<X>(kRankTolerance<X>));
    facts.has_full_rank = facts.has_full_rank || (was_open && is_met);
    facts.lacks_rank = facts.lacks_rank || (was_open && !is_met && is_orthogonal);
    facts.inverse_norm =
        select(was_open && (is_met || is_orthogonal), square_root(inverse), facts.inverse_norm);
    const Mask<X> is_open = was_open && !is_met && !is_orthogonal;
    facts.norm = select(was_open, basis.matrix_norm(), facts.norm);
    left = select(was_open, qr.residual_norm(), left);
    if (!any_lane(is_open) || step == options.checking_steps()) break;

    basis.step(team);
    qr.advance(basis.alpha, basis.beta);
    // The residual is sine^2 times the last one, less phi_bar cosine u.
    const X kept = squared_modulus(basis.beta * qr.inverse_rho);
    team.for_each(wide.rows, [=, along = qr.step](int64_t i) {
      spare.r[i] = select(is_open, spare.r[i] * kept - spare.u[i] * along, spare.r[i]);
    });
    inverse += direction * qr.inverse_rho * qr.inverse_rho;
    direction = 1 + direction * qr.turn * qr.turn;
    facts.steps = select(is_open, facts.steps + 1, facts.steps);
  }
  if (!any_lane(wanted && facts.lacks_rank)) return;
  const X blur = 16 * kRankTolerance<X> * facts.norm * facts.inverse_norm * left;
  const Mask<X> hides = wanted && facts.lacks_rank &&
                        is_seen_by_a_line(team, tall, spare.r, system.scales.weight, blur);
  facts.inverse_norm = select(hides, splat<X>(1 / Limits<X>::epsilon()), facts.inverse_norm);
}

// Loads a system by `load(scalable)`, and probes it. Scaling changes which solution has the least
// norm, so a least-squares problem that may lack rank is loaded again without it.
template <class Team, class System, class P, class Load>
JAX_SLA_ANYWHERE void load_and_probe(const Team& team, System& system, bool is_tall, bool has_guess,
                                     const KrylovOptions& options, const SpareVectors<P> spare,
                                     const Load& load) {
  using X = Real<P>;
  MatrixFacts<X>& facts = system.facts;
  MatrixFacts<X> scaled;
  Mask<X> scalable = X{} == 0;
  for (bool is_first = true;; is_first = false) {
    load(scalable);
    if (options.checks_symmetry) facts.is_unsymmetric = is_unsymmetric(team, system, spare);
    if (any_lane(facts.is_floating)) {
      facts.is_conservative = facts.is_floating && has_zero_column_sums(team, system, spare.u);
    }
    if (!options.is_least_squares()) return;
    const bool is_needed = options.checks_error || (has_guess && options.damping_rows == 0);
    const Mask<X> wanted =
        (facts.taint == 0) && (splat<X>(is_needed) > 0 || facts.spread > 1 || !scalable);
    if (!any_lane(wanted)) return;
    find_rank(team, system, wanted, is_tall, options, spare);
    if (!is_first) break;
    scaled = facts;
    scalable = facts.has_full_rank || (facts.spread <= 1);
    if (!any_lane(!scalable)) return;
  }
  // Without scaling, singular values may be too small to be told from zero. Then only this bound
  // holds.
  const X bound = scaled.inverse_norm * scaled.spread;
  const Mask<X> may_hide = !scalable && !(bound * kRankTolerance<X> < Float<X>{1} / 16);
  facts.inverse_norm = select(may_hide, larger(bound, facts.inverse_norm), facts.inverse_norm);
  facts.steps = select(scalable, facts.steps, facts.steps + scaled.steps);
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
