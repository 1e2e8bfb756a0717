// Makes a `System` from a matrix's values: it scales them, and notes what the entries alone show.
#pragma once

#include "core/krylov/equilibration.h"
#include "core/krylov/options.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class ScaledSystem : public System<P> {
  using X = Real<P>;

 public:
  using System<P>::matrix, System<P>::adjoint, System<P>::preconditioner, System<P>::scales,
      System<P>::facts;

  template <class Memory>
  JAX_SLA_ANYWHERE ScaledSystem(const RowPlan& plan, const KrylovOptions& options, bool transpose,
                                Memory& memory)
      : ScaledSystem({plan.rows(transpose), memory.template take<P>(plan.entry_count())}, plan,
                     options, transpose, memory) {}

  // Takes the arrays that no iteration on a square matrix reads, which may lie in slower memory.
  template <class Memory>
  JAX_SLA_ANYWHERE void take_the_rest(bool has_duplicates, Memory& memory) {
    // Lanes that hold rows read whole packs of these.
    const auto reals = [&](int64_t count) { return memory.template take<X>(count + kMostLanes); };
    scales = {reals(matrix.rows), reals(adjoint.rows), reals(matrix.rows)};
    scratch_ = memory.template take<P>(matrix.rows);
    adjoint.values = memory.template take<P>(entries_);
    if (!has_duplicates) return;
    matrix.lost = memory.template take<P>(entries_);
    if (options_.is_least_squares()) adjoint.lost = memory.template take<P>(entries_);
  }

  // Takes the caller's values in `matrix` to those of R A C. Lanes that are not `scalable` are only
  // multiplied by one number. The preconditioner is then ready to be set up or recalled.
  template <class Team>
  JAX_SLA_OUTLINED void scale(const Team& team, Mask<X> scalable) {
    X overall;
    const Mask<X> is_scaled = choose_scales(team, scalable, overall);
    PreconditionerUnits<P> units{.values = matrix.values};
    if (any_lane(is_scaled)) units = {scales.row, scales.column, overall, matrix.values, scratch_};
    if (units.row && !preconditioner.is_pointwise()) {
      units.values = adjoint.values;
      team.for_each(entries_, [&](int64_t k) { units.values[k] = matrix.values[k] * overall; });
    }
    preconditioner.adopt(units);

    apply_scales(team, matrix.values, any_lane(is_scaled), overall);
    if (matrix.lost) apply_scales(team, matrix.lost, any_lane(is_scaled), overall);
    if (options_.is_least_squares()) {
      fill_adjoint(team, matrix.values, adjoint.values);
      if (matrix.lost) fill_adjoint(team, matrix.lost, adjoint.lost);
    } else {
      set_weights(team);
      if (options_.checks_error) inspect_rows(team);
    }
  }

 private:
  static constexpr int kMostLanes = 16;

  template <class Memory>
  JAX_SLA_ANYWHERE ScaledSystem(const RowMatrix<P>& own, const RowPlan& plan,
                                const KrylovOptions& options, bool transpose, Memory& memory)
      : System<P>{own,
                  {plan.rows(!transpose), nullptr},
                  {options.preconditioner, plan, own, memory},
                  {},
                  {}},
        options_(options),
        entries_(plan.entry_count()),
        mirror_(plan.mirror.data()),
        transpose_(transpose) {}

  template <class Team>
  JAX_SLA_ANYWHERE void fill_adjoint(const Team& team, const P* from, P* to) const {
    team.for_each(entries_, [=, mirror = mirror_, transpose = transpose_](int64_t k) {
      to[transpose ? k : mirror[k]] = conjugate(from[transpose ? mirror[k] : k]);
    });
  }

  // Returns the lanes whose lines get scales of their own. It leaves the rows' largest magnitudes
  // in `weight`, unless this is least squares.
  template <class Team>
  JAX_SLA_ANYWHERE Mask<X> choose_scales(const Team& team, Mask<X> scalable, X& overall) {
    const int64_t m = matrix.rows, n = adjoint.rows;
    const Scales<X> to = scales;
    const auto rows = team.sum(
        m, [=, of = matrix](int64_t i) { return Extremes<X>::of(to.weight[i] = of.row_peak(i)); });
    // A caller's tolerance asks for a residual, and only the rows matter to that.
    const bool is_thorough = options_.checks_error || options_.is_least_squares();
    Extremes<X> columns = rows;
    if (is_thorough) {
      fill_adjoint(team, matrix.values, adjoint.values);
      columns = team.sum(n, [of = adjoint](int64_t j) { return Extremes<X>::of(of.row_peak(j)); });
    }
    Mask<X> wanted = m < n ? rows.are_apart() : columns.are_apart();
    if (m == n) wanted = wanted || rows.are_apart();
    if (options_.preconditioner.kind == PreconditionerKind::kUnitNorms) wanted = rows.largest > 0;
    wanted = wanted && scalable && (rows.tainted == 0);

    overall = normaliser(select(wanted, (rows + columns).middle(), rows.largest));
    team.for_each(m, [=](int64_t i) { to.row[i] = overall; });
    team.for_each(n, [=](int64_t j) { to.column[j] = splat<X>(1); });
    facts = {.taint = rows.tainted,
             .order = splat<X>(m),
             .least_row_scale = overall,
             .least_column_scale = splat<X>(1),
             .largest_column_scale = splat<X>(1),
             .spread = splat<X>(1)};
    if (any_lane(wanted)) equilibrate(team, wanted, is_thorough, overall);
    if (options_.is_least_squares()) mark_lines(team);
    return wanted;
  }

  template <class Team>
  JAX_SLA_ANYWHERE void equilibrate(const Team& team, Mask<X> wanted, bool is_thorough, X overall) {
    const int64_t m = matrix.rows, n = adjoint.rows;
    const Scales<X> to = scales;
    const Equilibration<P, Team> choice{team,
                                        matrix,
                                        adjoint,
                                        keeps_symmetry(team),
                                        to.row,
                                        to.column,
                                        reinterpret_cast<X*>(scratch_)};
    if (m != n) {
      choice.to_unit_norms(wanted, m < n ? matrix : adjoint, m < n ? to.row : to.column,
                           m < n ? splat<X>(1) : overall);
    } else if (is_thorough) {
      choice.thoroughly(wanted, to.weight);
    } else {
      choice.by_row_peaks(wanted, to.weight);
    }
    const auto rows = team.sum(m, [=](int64_t i) { return Extremes<X>::of(to.row[i]); });
    const auto columns = team.sum(n, [=](int64_t j) { return Extremes<X>::of(to.column[j]); });
    facts.least_row_scale = rows.least;
    facts.least_column_scale = columns.least, facts.largest_column_scale = columns.largest;
    facts.has_scaled_rows = rows.largest > rows.least;
    facts.spread = rows.largest / rows.least * (columns.largest / columns.least);
  }

  // Returns the lanes to scale symmetrically. BiCGStab too converges sooner if a symmetric matrix
  // stays so. A wrong guess does it no harm, so only the first entry of each row is compared.
  template <class Team>
  JAX_SLA_ANYWHERE Mask<X> keeps_symmetry(const Team& team) const {
    X mismatches = splat<X>(!options_.needs_symmetry());
    if (options_.recurrence == Recurrence::kBicgstab) {
      mismatches = team.sum(matrix.rows, [of = matrix, mirror = mirror_](int64_t i) {
        const X own = magnitude(of.values[of.start[i]]);
        const X gap = magnitude(own - magnitude(of.values[mirror[of.start[i]]]));
        return select(gap > own / 1024, splat<X>(1), X{});
      });
    }
    return mismatches == 0;
  }

  // An empty line of a rectangular matrix is no reason to leave the others unscaled.
  template <class Team>
  JAX_SLA_ANYWHERE void mark_lines(const Team& team) {
    const RowMatrix<P> lines = matrix.rows <= adjoint.rows ? matrix : adjoint;
    const X kept = splat<X>(matrix.rows == adjoint.rows);
    facts.has_empty_lines = 0 < team.sum(lines.rows, [=, weight = scales.weight](int64_t i) {
      return 1 - (weight[i] = select(lines.row_peak(i) > 0, splat<X>(1), kept));
    });
  }

  template <class Team>
  JAX_SLA_ANYWHERE void apply_scales(const Team& team, P* values, bool by_lines, X overall) const {
    if (!by_lines) {
      return team.for_each(entries_, [=](int64_t k) { values[k] = values[k] * overall; });
    }
    const bool by_columns =
        any_lane((facts.least_column_scale != 1) || (facts.largest_column_scale != 1));
    team.for_each(matrix.rows, [=, of = matrix, by = scales](int64_t i) {
      const X row = by.row[i];
      for (int64_t k = of.start[i]; k < of.start[i + 1]; ++k) {
        values[k] = by_columns ? scaled_entry<true>(values[k], row, by.column[of.column[k]])
                               : values[k] * row;
      }
    });
  }

  template <class Team>
  JAX_SLA_ANYWHERE void set_weights(const Team& team) const {
    team.for_each(matrix.rows, [of = matrix, to = scales](int64_t i) {
      const X size = to.weight[i] * to.row[i];
      const X weight = select(size > 0, reciprocal(size), X{});
      to.weight[i] = signed_like(real_part(of.values[of.diagonal[i]]), weight);
    });
  }

  struct RowSummary {
    X least_margin = splat<X>(Limits<X>::max()), wrong_shares{}, largest_leak{}, leaks{};

    JAX_SLA_INLINE RowSummary operator+(RowSummary other) const {
      return {smaller(least_margin, other.least_margin), wrong_shares + other.wrong_shares,
              larger(largest_leak, other.largest_leak), leaks + other.leaks};
    }
  };

  // If each diagonal entry exceeds the rest of its row, the least margin bounds the inverse
  // (Varah). A row's leak is its sum over its sum of magnitudes, and so is zero if A maps a
  // constant to zero. Off-diagonal entries with the diagonal's sign are wrong for a Z-matrix, but
  // finite elements give a few.
  template <class Team>
  JAX_SLA_ANYWHERE void inspect_rows(const Team& team) {
    constexpr Float<P> kEpsilon = Limits<P>::epsilon();
    const RowSummary found = team.sum(matrix.rows, [of = matrix, by = scales](int64_t i) {
      const P diagonal = of.values[of.diagonal[i]];
      const X sign = signed_like(real_part(diagonal), splat<X>(1));
      X sum{}, unscaled_sum{}, wrong{}, right{}, imaginary{};
      PreciseSum<X> leak;
      for (int64_t k = of.start[i]; k < of.start[i + 1]; ++k) {
        const P entry = of.values[k];
        const X size = modulus(entry), unscale = invert_power(by.column[of.column[k]]);
        const X along = real_part(entry) * sign * unscale;
        sum += size, unscaled_sum += size * unscale;
        if (k != of.diagonal[i]) wrong += larger(along, X{}), right -= smaller(along, X{});
        if constexpr (kIsComplex<P>) imaginary += magnitude(entry.im);
        leak.add(along);
      }
      const X rounding = sum * (kEpsilon * (of.start[i + 1] - of.start[i]));
      const X unit = 1 / (unscaled_sum + Limits<P>::min()), share = leak.value() * unit;
      const Mask<X> is_foreign = (imaginary > 0) || (wrong > right);
      return RowSummary{2 * modulus(diagonal) - sum - rounding,
                        select(is_foreign, splat<X>(of.rows), wrong * unit),
                        magnitude(share) + select(imaginary > 0, splat<X>(1), X{}), share};
    });
    facts.inverse_norm = select(found.least_margin > 0, 1 / found.least_margin, facts.inverse_norm);
    facts.is_diffusive = found.wrong_shares <= facts.order * Float<P>{kWrongSignShare};
    facts.is_floating = (found.largest_leak <= 4 * kEpsilon) &&
                        (magnitude(found.leaks) <= facts.order * (kEpsilon / 2));
  }

  JAX_SLA_INLINE static X modulus(P entry) {
    if constexpr (kIsComplex<P>) {
      return select(entry.im == 0, magnitude(entry), square_root(squared_modulus(entry)));
    } else {
      return magnitude(entry);
    }
  }

  KrylovOptions options_;
  int64_t entries_;
  const int32_t* mirror_;
  bool transpose_;
  P* scratch_ = nullptr;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
