// One V-cycle of smoothed aggregation. `_preconditioners/multigrid.py` has the same state
// and the reasons for the constants.
#pragma once

#include <algorithm>

#include "core/analysis/multigrid_plan.h"
#include "core/irregular.h"
#include "core/preconditioners/block_jacobi.h"
#include "core/sparse_product.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class Multigrid {
  using X = Real<P>;
  using F = Float<P>;
  using Steps = std::span<const int32_t>;

 public:
  Multigrid() = default;

  template <class Memory>
  Multigrid(const RowPlan& plan, Memory& memory) : steps_(plan.further) {
    int64_t n = plan.plain.size(), vectors = 0, longest = 2 * n, widest = 0;
    for (Steps steps = steps_; !steps.empty();) {
      const Coarsening step(steps);
      vectors += n + 2 * step.coarse.size(), n = step.coarse.size(), steps = step.next;
      longest = std::max<int64_t>(longest, std::ssize(step.product.column));
      widest = std::max(widest, n);
    }
    // The set-up and the cycles never run together, so they share this scratch.
    scratch_ = memory.template take<P>(std::max({vectors, longest, coarsest_state_size(n)}));
    dense_rows_ = memory.template take<P>(kPieces * widest);
  }

  template <class Team>
  void set_up(const Team& team, RowMatrix<P> a, P* state) const {
    team.for_each(a.entry_count(), [=](int64_t k) { state[k] = a.values[k]; });
    a = a.with_values(state), state += a.entry_count();
    team.for_each(a.rows, [=, raised = 1 + std::pow(Limits<P>::epsilon(), F{0.75})](int64_t i) {
      a.values[a.diagonal[i]] = a.values[a.diagonal[i]] * splat<X>(raised);
    });
    for (Steps steps = steps_; !steps.empty();) {
      const Coarsening step(steps);
      const Level level(step, state);
      find_weights(team, a, level.weights);
      smooth_prolongation(team, step, a, level);
      team.for_each(level.restriction.entry_count(), [&](int64_t k) {
        level.restriction.values[k] = level.prolongation.values[step.restriction_source[k]];
      });
      const RowMatrix<P> product(step.product, scratch_);
      multiply(team, a, level.prolongation, product, level.coarse.rows);
      multiply(team, level.restriction, product, level.coarse, level.coarse.rows);
      a = level.coarse, state += step.state_size(), steps = step.next;
    }
    invert_blocks(team, a, coarsest_block(a.rows), scratch_, state);
  }

  // P is real, so the cycle for A^T differs only in the matrices.
  void transpose(const RowPlan& plan, P* state) const {
    const auto swap_mirrored = [](TableView<int32_t> mirror, P* values) {
      for (int32_t k = 0; k < std::ssize(mirror); ++k) {
        if (k < mirror[k]) std::swap(values[k], values[mirror[k]]);
      }
    };
    swap_mirrored(plan.mirror, state);
    state += plan.entry_count();
    int64_t n = plan.plain.size();
    for (Steps steps = steps_; !steps.empty();) {
      const Coarsening step(steps);
      swap_mirrored(step.coarse_mirror, Level(step, state).coarse.values);
      n = step.coarse.size(), state += step.state_size(), steps = step.next;
    }
    for (int64_t k = 0; k < coarsest_state_size(n); ++k) {
      const int64_t across = mirror_in_block(k, coarsest_block(n));
      if (k < across) std::swap(state[k], state[across]);
    }
  }

  template <class Team>
  void apply(const Team& team, const RowMatrix<P>& a, P* state, const P* b, P* x) const {
    cycle(team, steps_, a.with_values(state), state + a.entry_count(), b, x, scratch_);
  }

 private:
  static constexpr int kPieces = 16;  // of a product's rows, each with its own dense row
  static constexpr int kPowerSteps = 8;
  static constexpr F kFirstWeight = 1.025, kSecondWeight = 2.67, kSafeUpTo = 1.3;

  struct Level {
    P* weights;
    RowMatrix<P> prolongation, restriction, coarse;

    Level(const Coarsening& step, P* state)
        : weights(state),
          prolongation(step.prolongation, weights + step.prolongation.size()),
          restriction(step.restriction, prolongation.values + step.prolongation.column.size()),
          coarse(step.coarse, restriction.values + step.restriction.column.size()) {}
  };

  // The smoother's weights: D^-1 over the spectral radius of D^-1 A, and less in the rows whose
  // Gershgorin bound is far larger than that radius.
  template <class Team>
  void find_weights(const Team& team, const RowMatrix<P> a, P* weights) const {
    P *v = scratch_, *next = v + a.rows;
    X radius = square_root(team.sum(a.rows, [=](int64_t i) {
      weights[i] = reciprocal(a.safe_diagonal(i));
      return squared_modulus(v[i] = from_real<P>(splat<X>(irregular<P>(i) - F{0.5})));
    }));
    for (int step = 0; step < kPowerSteps; ++step, std::swap(v, next)) {
      radius = square_root(team.sum(a.rows, [=, unit = reciprocal(radius)](int64_t i) {
        return squared_modulus(next[i] = a.row_times(i, v) * weights[i] * unit);
      }));
    }
    team.for_each(a.rows, [=, least = larger(radius, splat<X>(1))](int64_t i) {
      X bound{};
      for (int64_t k = a.start[i]; k < a.start[i + 1]; ++k)
        bound += magnitude(a.values[k] * weights[i]);
      weights[i] = weights[i] * reciprocal(larger(bound / kSafeUpTo, least));
    });
  }

  // Calls fill(i, dense) for each row of c. `dense` is so many zeros, and must be left so.
  template <class Team, class Fill>
  void by_rows(const Team& team, const RowMatrix<P>& c, int64_t columns, const Fill& fill) const {
    team.for_each(kPieces, [&](int64_t piece) {
      P* dense = dense_rows_ + piece * columns;
      for (int64_t j = 0; j < columns; ++j) dense[j] = P{};
      for (int64_t i = c.rows * piece / kPieces; i < c.rows * (piece + 1) / kPieces; ++i) {
        fill(i, dense);
      }
    });
  }

  template <class Team>
  void smooth_prolongation(const Team& team, const Coarsening& step, const RowMatrix<P> a,
                           const Level& level) const {
    const int32_t* source = step.spreads_to.empty() ? a.column : step.spreads_to.data();
    by_rows(team, level.prolongation, level.coarse.rows, [&](int64_t i, P* dense) {
      const auto add = [&](int64_t row, X factor) {
        for (int32_t k = step.tentative.start[row]; k < step.tentative.start[row + 1]; ++k) {
          P& entry = dense[step.tentative.column[k]];
          entry = entry + from_real<P>(factor * static_cast<F>(step.tentative_values[k]));
        }
      };
      add(i, splat<X>(1));
      for (int64_t k = a.start[i]; k < a.start[i + 1]; ++k) {
        add(source[k], real_part(level.weights[i] * a.values[k]) * (F{-4} / 3));
      }
      gather_row(level.prolongation, i, dense);
    });
  }

  // c = a b
  template <class Team>
  [[gnu::noinline]] void multiply(const Team& team, const RowMatrix<P> a, const RowMatrix<P> b,
                                  const RowMatrix<P> c, int64_t columns) const {
    by_rows(team, c, columns,
            [=](int64_t i, P* dense) { multiply_row<ProductPart::kResult>(i, a, b, c, dense); });
  }

  template <class Team>
  [[gnu::noinline]] static void cycle(const Team& team, Steps steps, const RowMatrix<P> a, P* state,
                                      const P* b, P* x, P* t) {
    if (steps.empty()) return apply_blocks(team, a.rows, coarsest_block(a.rows), state, b, x);
    const Coarsening step(steps);
    const Level level(step, state);
    P *coarse_b = t + a.rows, *coarse_x = coarse_b + level.coarse.rows;
    const auto smooth = [&](const P* from, P* to, F weight) {
      team.for_each(a.rows, [=, weights = level.weights](int64_t i) {
        to[i] = plus_product(from[i], weights[i] * weight, b[i] - a.row_times(i, from));
      });
    };
    team.for_each(a.rows, [=, weights = level.weights](int64_t i) {
      t[i] = weights[i] * b[i] * kFirstWeight;
    });
    smooth(t, x, kSecondWeight);
    team.for_each(a.rows, [=](int64_t i) { t[i] = b[i] - a.row_times(i, x); });
    team.for_each(level.coarse.rows,
                  [=, r = level.restriction](int64_t i) { coarse_b[i] = r.row_times(i, t); });
    cycle(team, step.next, level.coarse, state + step.state_size(), coarse_b, coarse_x,
          coarse_x + level.coarse.rows);
    team.for_each(
        a.rows, [=, p = level.prolongation](int64_t i) { x[i] = x[i] + p.row_times(i, coarse_x); });
    smooth(x, t, kSecondWeight);
    smooth(t, x, kFirstWeight);
  }

  Steps steps_;
  P* scratch_;
  P* dense_rows_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
