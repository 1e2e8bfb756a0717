// CG for a group of Hermitian matrices on one thread, with half the traffic of `Cg`.
//
// Jacobi's preconditioner is folded into the matrix: with S = D^-1/2, S A S = I + L + L^H,
// and plain CG on that takes the same steps. Only L is kept. Row i of L needs the direction
// only up to row i, so one pass makes the new direction, its product, and the update of d.
#pragma once

#include <vector>

#include "core/interrupt.h"
#include "core/krylov/cycle.h"
#include "cpu/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class FoldedCg {
  using X = Real<P>;

 public:
  FoldedCg(const RowPlan& plan, Arena& arena) : mirror_(plan.mirror.data()) {
    const CompressedRows<TableView>& rows = plan.plain;
    const auto has_neighbour = [&](int64_t i) {
      return rows.diagonal[i] > rows.start[i] && rows.column[rows.diagonal[i] - 1] == i - 1;
    };
    int64_t neighbours = 0;
    for (int64_t i = 0; i < rows.size(); ++i) neighbours += has_neighbour(i);
    if (2 * neighbours > rows.size()) subdiagonal_ = arena.take<P>(rows.size());
    for (int64_t i = 0; i < rows.size(); ++i) {
      const auto first = rows.column.begin();
      column_.insert(column_.end(), first + rows.start[i],
                     first + rows.diagonal[i] - (subdiagonal_ && has_neighbour(i)));
      start_.push_back(static_cast<int32_t>(column_.size()));
    }
    lower_ = arena.take<P>(std::ssize(column_));
    for (P** vector : {&r_, &d_, &p_, &q_}) *vector = arena.take<P>(rows.size());
    root_ = arena.take<X>(rows.size());
  }

  // Returns the lanes that it suits: Hermitian to rounding, with a positive diagonal that M
  // inverts.
  [[gnu::noinline]] Mask<X> load(const System<P>& system) {
    constexpr Float<X> kRounding = 16 * Limits<X>::epsilon();
    const RowMatrix<P> a = system.matrix;
    const P* inverse = system.preconditioner.pointwise().diagonal;
    X* const scale = reinterpret_cast<X*>(q_);
    X misfit{};
    P* lower = lower_;
    for (int64_t i = 0; i < a.rows; ++i) {
      const P diagonal = a.values[a.diagonal[i]];
      root_[i] = square_root(real_part(diagonal)), scale[i] = reciprocal(root_[i]);
      X gap = magnitude(inverse[i] * real_part(diagonal) - from_real<P>(splat<X>(1)));
      if (subdiagonal_) subdiagonal_[i] = P{};
      for (int64_t k = a.start[i]; k < a.diagonal[i]; ++k) {
        const X both = scale[i] * scale[a.column[k]];
        (subdiagonal_ && a.column[k] == i - 1 ? subdiagonal_[i] : *lower++) = a.values[k] * both;
        gap = larger(gap, magnitude(a.values[k] - conjugate(a.values[mirror_[k]])) * both);
      }
      misfit = larger(gap, misfit) + taint(scale[i]);
    }
    needs_confirming_ = system.facts.has_scaled_rows;
    return misfit <= kRounding;
  }

  // As `Cg::run`. The lanes that are not active keep their r.
  template <class Confirm>
  [[gnu::noinline]] void run(P* given_r, P* given_d, Cycle<X>& cycle,
                             const Confirm& confirm) const {
    const int64_t n = std::ssize(start_) - 1;
    const Mask<X> own = cycle.active;
    X rho{}, alpha{}, beta{};
    for (int64_t i = 0; i < n; ++i) {
      r_[i] = given_r[i] * reciprocal(root_[i]), d_[i] = p_[i] = P{};
      rho += squared_modulus(r_[i]);
    }
    Mask<X> stepping{};
    while (cycle.is_running()) {
      Interruptible::check();
      alpha = rho / (subdiagonal_ ? turn_and_multiply<true>(stepping, alpha, beta)
                                  : turn_and_multiply<false>(stepping, alpha, beta));
      stepping = cycle.admit(alpha);
      const auto [next_rho, square] = update_residual(alpha);
      cycle.count(square_root(square));
      if (any_lane(stepping & cycle.reached_goal & needs_confirming_)) {
        for (int64_t i = 0; i < n; ++i) given_r[i] = select(own, r_[i] * root_[i], given_r[i]);
        confirm(given_r);
      }
      cycle.stop_unless(cycle.estimate * kRootEpsilon<P> < 64 * cycle.residual_norm);
      beta = next_rho / rho, rho = next_rho;
    }
    for (int64_t i = 0; i < n; ++i) {
      const P step = select(stepping, d_[i] + p_[i] * alpha, d_[i]);
      given_d[i] = select(own, given_d[i] + step * reciprocal(root_[i]), given_d[i]);
    }
  }

 private:
  // Takes the last step, turns to the next direction p, and sets q = A p. Returns p^H A p.
  template <bool kHasSubdiagonal>
  [[gnu::noinline]] X turn_and_multiply(Mask<X> stepping, X alpha, X beta) const {
    const int32_t *start = start_.data(), *column = column_.data();
    const P *lower = lower_, *subdiagonal = subdiagonal_, *r = r_;
    P *d = d_, *p = p_, *q = q_;
    X product{};
    P last_direction{}, last_row{};
    const int64_t n = std::ssize(start_) - 1;
    for (int64_t i = 0, k = 0; i < n; ++i) {
      d[i] = select(stepping, d[i] + p[i] * alpha, d[i]);
      const P direction = p[i] = r[i] + p[i] * beta;
      P sum{};
      if (kHasSubdiagonal && i > 0) {
        sum = subdiagonal[i] * last_direction;
        q[i - 1] = plus_product(last_row, conjugate(subdiagonal[i]), direction);
      }
      for (const int64_t end = start[i + 1]; k < end; ++k) {
        const P entry = lower[k];
        const int64_t j = column[k];
        sum = plus_product(sum, entry, p[j]);
        q[j] = plus_product(q[j], conjugate(entry), direction);
      }
      last_direction = direction, last_row = direction + sum;
      if (!kHasSubdiagonal) q[i] = last_row;
      product += real_inner(direction, last_row + sum);
    }
    if (n > 0) q[n - 1] = last_row;
    return product;
  }

  // Returns the square of the residual's norm, as folded and as given. It runs backwards, to start
  // on what the other pass has left in the cache.
  [[gnu::noinline]] Both<X, X> update_residual(X alpha) const {
    const P* q = q_;
    const X* root = root_;
    P* r = r_;
    X folded[2] = {}, given[2] = {};  // two sums of each, so that no row waits for the last
    const auto update = [&](int64_t i, int k) {
      const P residual = r[i] = r[i] - q[i] * alpha;
      folded[k] += squared_modulus(residual), given[k] += squared_modulus(residual * root[i]);
    };
    int64_t i = std::ssize(start_) - 2;
    for (; i > 0; i -= 2) update(i, 0), update(i - 1, 1);
    if (i == 0) update(0, 0);
    return {folded[0] + folded[1], given[0] + given[1]};
  }

  const int32_t* mirror_;
  std::vector<int32_t> start_{0}, column_;  // of L
  // If most rows have an entry there, it is kept apart. The row before then stays in registers,
  // where adding to it need not wait for memory.
  P* subdiagonal_ = nullptr;
  P *lower_, *r_, *d_, *p_, *q_;
  X* root_;  // of the diagonal
  Mask<X> needs_confirming_{};
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
