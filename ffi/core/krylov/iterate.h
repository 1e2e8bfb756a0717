// The solution so far, and what its true residual says about it.
//
// It is held as x + low, in twice the working precision. Its residual can then fall far below what
// rounding x leaves, which is what shows the error of an ill-conditioned system.
#pragma once

#include "core/krylov/cycle.h"
#include "core/krylov/options.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// A residual relative to each tolerance. For least squares it is that of the normal equations.
template <class X>
struct Misfit {
  X relative;  // the larger of that for the given rows and that for rows of equal size
  X absolute;  // over `atol`

  // The factor on the residual that would just meet the tolerances.
  JAX_SLA_ANYWHERE X needed(double rtol) const {
    return larger(static_cast<Float<X>>(rtol) / relative, 1 / absolute);
  }
};

// The sizes of a true residual. All are for the scaled system, and for x + low unless they say so.
template <class X>
struct ResidualNorms {
  X norm;                        // of the residual, or for least squares its `NormalMeasure`
  X residual_norm, normal_norm;  // |r| and, for least squares, |A^H r|
  X peak;                        // the largest magnitude in r
  X noise;                    // about the most that rounding x can add to the last of those norms
  Misfit<X> misfit, rounded;  // the second is that of x alone

  // `x_peak` is the largest magnitude in x, and `x_size` that in the caller's units over the
  // largest column scale. In both units, errors of e in the scaled x are relatively at most e /
  // x_size.
  X x_peak, x_size;
  X lost;       // the size of `low` beside x, in the caller's units
  X worst_row;  // the componentwise backward error
  Mask<X> is_precise;

  JAX_SLA_ANYWHERE static ResidualNorms plain(X norm, X noise, Misfit<X> misfit) {
    ResidualNorms norms{};
    norms.norm = norms.residual_norm = norms.peak = norm;
    norms.noise = noise, norms.misfit = norms.rounded = misfit;
    return norms;
  }
};

template <class P, class System>
class Iterate {
  using X = Real<P>;
  using F = Float<P>;
  static constexpr F kEpsilon = Limits<P>::epsilon();

 public:
  // `b` and any guess in `x` start in the caller's units. `finish` takes x back to them.
  P *b, *x, *r;
  P* rounded;  // the residual of x alone
  P* normal;   // A^H r, for least squares
  X b_norm{}, normal_b_norm{}, first_noise{};

  // `spare` is only used by `measure`.
  template <class Memory>
  JAX_SLA_ANYWHERE Iterate(const System& system, const KrylovOptions& options, P* spare,
                           Memory& memory)
      : system_(system),
        options_(options),
        m_(system.matrix.rows),
        n_(options.is_least_squares() ? system.adjoint.rows : m_),
        spare_(spare) {
    for (P** vector : {&b, &r, &rounded}) *vector = memory.template take<P>(m_);
    for (P** vector : {&x, &low_}) *vector = memory.template take<P>(n_);
    size_ = memory.template take<X>(m_);
    normal = memory.template take<P>(options.is_least_squares() ? n_ : 0);
  }

  // Scales b, and any guess. Returns 0 in the lanes where they are finite.
  template <class Team>
  JAX_SLA_OUTLINED X begin(const Team& team, bool has_guess) {
    const Scales<X> scales = system_.scales;
    // R b may lie outside the range of the dtype, but the square root of that cannot.
    const auto [root, peak] = team.sum(m_, [=, b = b](int64_t i) {
      const X size = magnitude(b[i]),
              each = root_power(floor_power(size)) * root_power(scales.row[i]);
      return Both{real_peak(select(size > 0, each, X{})), real_peak(b[i])};
    });
    units_ = {floor_power(root.value()), root_power(normaliser(peak.value())), splat<X>(1)};
    const auto [square, equal_peak] =
        team.sum(m_, [=, *this, is_square = !options_.is_least_squares()](int64_t i) {
          const P scaled = WidePower<X>(invert_power(units_.root), scales.row[i]).times(b[i]);
          rounded[i] = r[i] = b[i] = scaled;
          return Both{squared_modulus(scaled),
                      real_peak(is_square ? scaled * scales.weight[i] : scaled)};
        });
    b_norm = square_root(square);
    units_.equal = normaliser(equal_peak.value());
    const X guess_taint = has_guess ? taint(peak_of(team, n_, x)) : X{};
    team.for_each(n_, [=, *this](int64_t j) {
      x[j] = has_guess ? units_.inward(scales.column[j], x[j]) : P{};
      low_[j] = P{};
    });
    options_.is_least_squares() ? set_normal_references(team) : set_references(team);
    return taint(peak.value()) + guess_taint;
  }

  // The norms for x = 0 on a square matrix, which takes no product.
  JAX_SLA_ANYWHERE ResidualNorms<X> at_zero() const {
    const Misfit<X> misfit = misfit_of(given_norm_, equal_norm_);
    return ResidualNorms<X>::plain(b_norm, kEpsilon * b_norm, misfit);
  }

  template <class Team>
  JAX_SLA_ANYWHERE void clear(const Team& team, Mask<X> lanes) const {
    team.for_each(n_, [=, x = x](int64_t j) { x[j] = select(lanes, P{}, x[j]); });
  }

  // Adds d times `factor`. The sum is taken to the caller's units and back, so that any underflow
  // or overflow there shows in the next residual.
  template <class Team>
  JAX_SLA_OUTLINED void add(const Team& team, Mask<X> lanes, const P* d, X factor) const {
    team.for_each(n_, [=, *this, column = system_.scales.column](int64_t j) {
      PreciseSum<P> sum{x[j]};
      sum.add(low_[j] + d[j] * factor);
      const P kept = units_.inward(column[j], units_.outward(column[j], sum.high));
      x[j] = select(lanes, kept, x[j]);
      low_[j] = select(lanes, sum.low + (sum.high - kept), low_[j]);
    });
  }

  // Updates the residuals. `suffices(norms)` says in which lanes working precision will do.
  template <class Team, class Suffices>
  JAX_SLA_ANYWHERE ResidualNorms<X> measure(const Team& team, const Suffices& suffices) const {
    ResidualNorms<X> norms{};
    Mask<X> wanted = X{} == 0;
    if (!options_.is_least_squares() && !options_.checks_error) {
      norms = measure_plainly(team);
      wanted = !suffices(norms);
      if (!any_lane(wanted)) return norms;
    }
    ResidualNorms<X> precise = options_.is_least_squares() ? measure_normal_equations(team)
                                                           : measure_precisely(team, wanted);
    precise.is_precise = wanted;
    for (const auto size :
         {&ResidualNorms<X>::norm, &ResidualNorms<X>::residual_norm, &ResidualNorms<X>::noise}) {
      precise.*size = select(wanted, precise.*size, norms.*size);
    }
    for (const auto each : {&ResidualNorms<X>::misfit, &ResidualNorms<X>::rounded}) {
      precise.*each = {select(wanted, (precise.*each).relative, norms.misfit.relative),
                       select(wanted, (precise.*each).absolute, norms.misfit.absolute)};
    }
    return precise;
  }

  // The misfit of `residual` times `factor`, for a square system.
  template <class Team>
  JAX_SLA_ANYWHERE Misfit<X> misfit(const Team& team, const P* residual, X factor) const {
    return misfit_of(team.sum(m_, [=, units = units_, scales = system_.scales](int64_t i) {
      return units.squares(scales, i, residual[i] * factor);
    }));
  }

  // Takes x to the caller's units, and makes the norm of `rounded` relative to that of their b.
  template <class Team>
  JAX_SLA_OUTLINED void finish(const Team& team, Mask<X> is_finite, X tainted) const {
    const Scales<X> scales = system_.scales;
    team.for_each(n_, [=, *this](int64_t j) {
      x[j] = select(is_finite, units_.outward(scales.column[j], x[j]), P{});
    });
    team.for_each(m_, [=, *this, unit = reciprocal_or_zero(given_norm_) + tainted](int64_t i) {
      rounded[i] = units_.as_given(scales.row[i], rounded[i]) * unit;
    });
  }

 private:
  // The scaled b is R b / root^2. `given_root` and `equal` bring b near 1 in the two norms that the
  // tolerances use: that of the rows as given, and that of rows scaled to equal size.
  struct Units {
    X root, given_root, equal;

    JAX_SLA_INLINE P outward(X column, P value) const {
      return WidePower<X>(root, column).times(value);
    }
    JAX_SLA_INLINE P inward(X column, P value) const {
      return WidePower<X>(invert_power(root), invert_power(column)).times(value);
    }
    JAX_SLA_INLINE P as_given(X row, P value) const {
      return WidePower<X>(root * given_root, invert_power(row)).times(value);
    }
    // Row i's terms in the squares of those two norms.
    template <class V>
    JAX_SLA_INLINE Both<X, X> squares(const Scales<X>& scales, int64_t i, V value) const {
      const WidePower<X> to_given(root * given_root, invert_power(scales.row[i]));
      return {squared_modulus(to_given.times(value)),
              squared_modulus(value * scales.weight[i] * equal)};
    }
  };

  template <class V>
  JAX_SLA_INLINE static Peak<X> real_peak(V value) {
    return peak_at(magnitude(value) + taint(value));
  }

  JAX_SLA_ANYWHERE Misfit<X> misfit_of(X given, X equal) const {
    return {larger(ratio(equal, equal_norm_), ratio(given, reference_norm_)), ratio(given, atol_)};
  }
  JAX_SLA_ANYWHERE Misfit<X> misfit_of(Both<X, X> squares) const {
    return misfit_of(square_root(squares.first), square_root(squares.second));
  }

  JAX_SLA_ANYWHERE X atol_times(X root) const {
    return options_.atol > 0 ? static_cast<F>(options_.atol) * root * root : X{};
  }

  template <class Team>
  JAX_SLA_ANYWHERE void set_references(const Team& team) {
    const auto [given, equal] =
        team.sum(m_, [b = b, units = units_, scales = system_.scales](int64_t i) {
          return units.squares(scales, i, b[i]);
        });
    reference_norm_ = given_norm_ = square_root(given), equal_norm_ = square_root(equal);
    atol_ = atol_times(units_.given_root);
  }

  // The misfit leaves room for the rounding of the residual itself.
  template <class Team>
  JAX_SLA_OUTLINED ResidualNorms<X> measure_plainly(const Team& team) const {
    const auto [scaled, weighted] =
        team.sum(m_, [*this, matrix = system_.matrix, scales = system_.scales](int64_t i) {
          const X size = magnitude(b[i]) + matrix.row_bound(i, x);
          const X square = squared_modulus(rounded[i] = r[i] = b[i] - matrix.row_times(i, x));
          const X most = kIsComplex<P> ? square_root(square) : magnitude(r[i]);
          return Both{Both{square, size * size},
                      units_.squares(scales, i, most + size * (kEpsilon / 4))};
        });
    const X norm = square_root(scaled.first);
    const Misfit<X> misfit = misfit_of(weighted);
    return ResidualNorms<X>::plain(norm, kEpsilon * square_root(scaled.second), misfit);
  }

  // Sets `size_` to |b| + |A| |x|, and returns the residual of x + low.
  template <class Matrix>
  JAX_SLA_INLINE PreciseSum<P> find_residual(const Matrix& matrix, int64_t i,
                                             Mask<X> wanted) const {
    PreciseSum<P> rest = matrix.row_residual(i, x, b[i]).normalised();
    rounded[i] = select(wanted, rest.high, rounded[i]);
    size_[i] = magnitude(b[i]) + matrix.row_bound(i, x);
    rest.add(P{} - matrix.row_times(i, low_));
    return rest.normalised();
  }

  template <class Team>
  JAX_SLA_ANYWHERE void measure_x(const Team& team, ResidualNorms<X>& norms) const {
    const X unit = invert_power(system_.facts.largest_column_scale);
    const auto [scaled, given] =
        team.sum(n_, [=, *this, column = system_.scales.column](int64_t j) {
          const X share = column[j] * unit;
          return Both{real_peak(x[j]), Both{real_peak(x[j] * share), real_peak(low_[j] * share)}};
        });
    norms.x_peak = scaled.value(), norms.x_size = given.first.value();
    norms.lost = ratio(given.second.value(), norms.x_size);
  }

  template <class Team>
  JAX_SLA_OUTLINED ResidualNorms<X> measure_precisely(const Team& team, Mask<X> wanted) const {
    ResidualNorms<X> norms{};
    measure_x(team, norms);
    const Scales<X> scales = system_.scales;
    const auto [peaks, size_square] = team.sum(m_, [=, *this, matrix = system_.matrix](int64_t i) {
      const P found = find_residual(matrix, i, wanted).high;
      // A row at its noise level counts as solved, or large rows would hide the small ones.
      const P kept = select(magnitude(found) <= size_[i] * (4 * kEpsilon * kEpsilon), P{}, found);
      r[i] = select(wanted, kept, r[i]);
      return Both{Both{real_peak(kept), real_peak(size_[i])}, size_[i] * size_[i]};
    });
    norms.peak = peaks.first.value(), norms.noise = kEpsilon * square_root(size_square);

    const X unit = normaliser(norms.peak);
    const X negligible =
        kNegligibleRow<P> * peaks.second.value() * ratio(norms.x_size, norms.x_peak);
    const auto [square, worst_row] = team.sum(m_, [=, r = r, size = size_](int64_t i) {
      const X misfit = ratio(larger(magnitude(r[i]) - negligible, X{}), size[i]);
      return Both{squared_modulus(r[i] * unit), real_peak(misfit)};
    });
    const auto weighted = team.sum(m_, [=, *this](int64_t i) {
      return Both{units_.squares(scales, i, r[i]), units_.squares(scales, i, rounded[i])};
    });
    norms.norm = norms.residual_norm = square_root(square) * invert_power(unit);
    norms.worst_row = worst_row.value();
    norms.misfit = misfit_of(weighted.first), norms.rounded = misfit_of(weighted.second);
    return norms;
  }

  // Least squares.

  // The norms of r and of A^H r, and a fixed multiple of the caller's own A^H r.
  struct NormalNorms {
    X residual, normal, given;
  };

  // `product(j)` gives A^H r, and may read `spare_`. This then overwrites it.
  template <class Team, class Product>
  JAX_SLA_ANYWHERE NormalNorms normal_norms(const Team& team, const P* residual,
                                            const Product& product) const {
    const MatrixFacts<X> facts = system_.facts;
    const Scales<X> scales = system_.scales;
    // These are at least eps^2, and their squares must not underflow in single precision.
    constexpr F kUp = 0x1p20, kDown = 0x1p-20;
    const auto [square, given_square] = team.sum(n_, [=](int64_t j) {
      const P entry = product(j) * kUp;
      const X share = facts.least_column_scale * invert_power(scales.column[j]);
      // If b is all but orthogonal to the range they underflow anyway, and must not pass for zero.
      const X least = select(magnitude(entry) > 0, splat<X>(Limits<X>::min()), X{});
      return Both{squared_modulus(entry) + least, squared_modulus(entry * share)};
    });
    // Rows are scaled only if A x = b has a solution, so that this product does not cancel.
    const X residual_square = team.sum(m_, [=, spare = spare_](int64_t i) {
      const X share = facts.least_row_scale * invert_power(scales.row[i]);
      spare[i] = residual[i] * (kUp * share) * share;
      return squared_modulus(residual[i] * kUp);
    });
    X given = given_square;
    if (any_lane(facts.has_scaled_rows)) {
      const X by_rows = team.sum(n_, [=, spare = spare_, adjoint = system_.adjoint](int64_t j) {
        const X share = facts.least_column_scale * invert_power(scales.column[j]);
        return squared_modulus(adjoint.row_times(j, spare) * share);
      });
      given = select(facts.has_scaled_rows, by_rows, given);
    }
    return {square_root(residual_square) * kDown, square_root(square) * kDown,
            square_root(given) * kDown};
  }

  template <class Team>
  JAX_SLA_OUTLINED void set_normal_references(const Team& team) {
    const NormalNorms found = normal_norms(team, b, [b = b, adjoint = system_.adjoint](int64_t j) {
      return adjoint.row_residual(j, b, P{}).value();
    });
    equal_norm_ = normal_b_norm = found.normal, reference_norm_ = found.given;
    first_noise =
        kEpsilon * square_root(team.sum(n_, [b = b, adjoint = system_.adjoint](int64_t j) {
          return squared_modulus(adjoint.row_bound(j, b));
        }));
    given_norm_ = square_root(team.sum(m_, [*this, row = system_.scales.row](int64_t i) {
      return squared_modulus(units_.as_given(row[i], b[i]));
    }));
    const MatrixFacts<X>& facts = system_.facts;
    atol_ =
        atol_times(facts.least_row_scale * invert_power(units_.root)) * facts.least_column_scale;
  }

  template <class Team>
  JAX_SLA_OUTLINED ResidualNorms<X> measure_normal_equations(const Team& team) const {
    ResidualNorms<X> norms{};
    measure_x(team, norms);
    const auto matrix = system_.matrix, adjoint = system_.adjoint;
    team.for_each(m_, [=, *this](int64_t i) {
      const PreciseSum<P> rest = find_residual(matrix, i, X{} == 0);
      r[i] = rest.high, spare_[i] = rest.low;
    });
    const NormalNorms found = normal_norms(team, r, [=, *this](int64_t j) {
      return normal[j] = adjoint.row_times(j, spare_) - adjoint.row_residual(j, r, P{}).value();
    });
    team.for_each(m_, [=, *this](int64_t i) { spare_[i] = matrix.row_times(i, low_); });
    const NormalNorms of_rounded = normal_norms(
        team, rounded, [=, *this](int64_t j) { return normal[j] + adjoint.row_times(j, spare_); });
    norms.noise = kEpsilon * square_root(team.sum(n_, [=, size = size_](int64_t j) {
                    return squared_modulus(adjoint.row_bound(j, size));
                  }));

    norms.residual_norm = found.residual, norms.normal_norm = found.normal;
    norms.norm = NormalMeasure<X>{b_norm, normal_b_norm}(found.normal, found.residual);
    norms.misfit = misfit_of(found.given, norms.norm);
    norms.rounded = misfit_of(of_rounded.given, larger(norms.norm, of_rounded.normal));
    return norms;
  }

  const System& system_;
  KrylovOptions options_;
  int64_t m_, n_;
  P *spare_, *low_;
  X* size_;
  Units units_{};
  X given_norm_{};                     // of the caller's b, in those units
  X reference_norm_{}, equal_norm_{};  // what `rtol` is relative to
  X atol_{};
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
