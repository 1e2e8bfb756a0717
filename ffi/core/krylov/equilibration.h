// Chooses R and C, so that the norms of the iteration see every row and column of R A C.
// `_krylov/equilibration.py` makes the same choices.
#pragma once

#include "core/checks/scaling.h"
#include "core/krylov/system.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The least and the largest of sizes that are not zero.
template <class X>
struct Extremes {
  X least = splat<X>(Limits<X>::max()), largest{}, tainted{};

  JAX_SLA_INLINE static Extremes of(X size) {
    return {select(size > 0, size, splat<X>(Limits<X>::max())), size, taint(size)};
  }
  JAX_SLA_INLINE Extremes operator+(Extremes other) const {
    return {smaller(least, other.least), larger(largest, other.largest), tainted + other.tainted};
  }

  JAX_SLA_ANYWHERE Mask<X> are_apart() const { return largest / Float<X>{kWidestSpread} > least; }
  JAX_SLA_ANYWHERE X middle() const { return square_root(least) * square_root(largest); }
};

template <class P, class Team>
struct Equilibration {
  using X = Real<P>;

  const Team& team;
  const RowMatrix<P> matrix, adjoint;  // not yet scaled
  const Mask<X> is_symmetric;          // those lanes get C = R
  X *const row, *const column;
  X* const scratch;

  // One step, from the rows' largest magnitudes, for the lanes that are `wanted`.
  JAX_SLA_ANYWHERE void by_row_peaks(Mask<X> wanted, const X* peak) const {
    start(wanted, [=](int64_t i) { return peak[i]; });
  }

  // Gives a square matrix a unit diagonal, which is all that a definite or dominant one needs.
  // Other matrices are left with large rows, or rows without a diagonal, and get further sweeps.
  JAX_SLA_OUTLINED void thoroughly(Mask<X> wanted, const X* peak) const {
    start(wanted, [&](int64_t i) { return magnitude(matrix.safe_diagonal(i)); });
    if (any_lane(!is_symmetric)) balance(wanted && !is_symmetric && has_large_rows());
    const X hollow_rows = team.sum(matrix.rows, [&](int64_t i) {
      const Mask<X> is_hollow = is_zero(matrix.values[matrix.diagonal[i]]) && (peak[i] > 0);
      return select(is_hollow, splat<X>(1), X{});
    });
    even_out(wanted && (has_large_rows() || (hollow_rows > 0)));
    team.for_each(matrix.rows, [&](int64_t i) {
      row[i] = floor_power(row[i]), column[i] = floor_power(column[i]);
    });
  }

  // Least squares may scale only the shorter side. `lines` has those lines as its rows.
  JAX_SLA_ANYWHERE void to_unit_norms(Mask<X> wanted, const RowMatrix<P> lines, X* scale,
                                      X across) const {
    team.for_each(lines.rows, [=](int64_t i) {
      const X unit = normaliser(lines.row_peak(i));
      X square{};
      for (int64_t k = lines.start[i]; k < lines.start[i + 1]; ++k) {
        square += squared_modulus(lines.values[k] * unit);
      }
      const X found = floor_power(unit * normaliser(square_root(square)) * invert_power(across));
      scale[i] = select(wanted && (square > 0), found, scale[i]);
    });
  }

 private:
  static constexpr int kMostSweeps = 100;
  static constexpr Float<P> kLargestRowSum = 8, kLargestImbalance = 1.125;

  template <class Size>
  JAX_SLA_ANYWHERE void start(Mask<X> wanted, const Size& size_of) const {
    team.for_each(matrix.rows, [&](int64_t i) {
      const X given = size_of(i), size = select(given > 0, given, splat<X>(1));
      const X scale = select(is_symmetric, symmetric_scale(size), normaliser(size));
      row[i] = select(wanted, scale, row[i]);
      column[i] = select(wanted && is_symmetric, scale, column[i]);
    });
  }

  JAX_SLA_INLINE X row_sum(int64_t i) const { return row[i] * matrix.row_bound(i, column); }
  JAX_SLA_INLINE X column_sum(int64_t j) const { return column[j] * adjoint.row_bound(j, row); }

  JAX_SLA_ANYWHERE Mask<X> has_large_rows() const {
    const auto largest = team.sum(matrix.rows, [&](int64_t i) { return Largest<X>{row_sum(i)}; });
    return largest.value > 2 * kLargestRowSum;  // the scaled diagonal may be 2 and more
  }

  // The factor that a sweep asks for, or 1 for a line that is empty or out of range.
  JAX_SLA_INLINE static X usable(Mask<X> wanted, X factor) {
    return select(wanted && (factor > 0) && (taint(factor) == 0), factor, splat<X>(1));
  }
  JAX_SLA_INLINE static Largest<X> imbalance(X factor) { return {larger(factor, 1 / factor)}; }

  // Makes each row's sum equal to its column's (Osborne). That keeps the diagonal, so Jacobi's
  // preconditioner stays as good as it was. All rows move at once, so each takes only half a step.
  JAX_SLA_ANYWHERE void balance(Mask<X> wanted) const {
    for (int sweep = 0; sweep < kMostSweeps && any_lane(wanted); ++sweep) {
      const auto worst = team.sum(matrix.rows, [&](int64_t i) {
        const X root = usable(wanted, square_root(column_sum(i)) / square_root(row_sum(i)));
        scratch[i] = square_root(root);
        return imbalance(root * root);
      });
      team.for_each(matrix.rows, [&](int64_t i) { row[i] *= scratch[i], column[i] /= scratch[i]; });
      wanted = wanted && (worst.value > kLargestImbalance);
    }
  }

  // Takes the sums of the rows and of the columns to 1 in turn (Sinkhorn and Knopp).
  JAX_SLA_ANYWHERE void even_out(const Mask<X> lanes) const {
    Mask<X> wanted = lanes;
    for (int sweep = 0; sweep < kMostSweeps && any_lane(wanted); ++sweep) {
      team.for_each(matrix.rows, [&](int64_t i) { row[i] /= usable(wanted, row_sum(i)); });
      const auto worst = team.sum(matrix.rows, [&](int64_t j) {
        const X sum = usable(wanted, column_sum(j));
        column[j] /= sum;
        return imbalance(sum);
      });
      wanted = wanted && (worst.value > kLargestImbalance);
    }
    const Mask<X> alike = lanes && is_symmetric;
    team.for_each(matrix.rows, [&](int64_t i) {
      const X mean = square_root(row[i]) * square_root(column[i]);
      row[i] = select(alike, mean, row[i]), column[i] = select(alike, mean, column[i]);
    });
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
