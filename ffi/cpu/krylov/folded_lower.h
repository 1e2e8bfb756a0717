// The two ways to keep the L of `FoldedCg`, each with the passes of an iteration.
//
//   turn_and_multiply   takes the last step, turns to the next direction p, and sets q = A p.
//                       It returns p^H A p.
//   update_residual     returns the square of the residual's norm, as folded and as given.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "core/analysis/row_plan.h"
#include "core/totals.h"
#include "cpu/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
struct FoldedVectors {
  P *r, *d, *p, *q;
  Real<P>* root;  // of the diagonal

  // Returns the new direction.
  JAX_SLA_INLINE P turn(int64_t i, Mask<P> stepping, Real<P> alpha, Real<P> beta) const {
    d[i] = select(stepping, d[i] + p[i] * alpha, d[i]);
    return p[i] = r[i] + p[i] * beta;
  }
  JAX_SLA_INLINE Both<Real<P>, Real<P>> update_residual(int64_t i, Real<P> alpha) const {
    const P residual = r[i] = r[i] - q[i] * alpha;
    return {squared_modulus(residual), squared_modulus(residual * root[i])};
  }
};

template <class P>
P* take_zeros(Arena& arena, int64_t count) {
  P* const array = arena.take<P>(count);
  std::fill_n(array, count, P{});
  return array;
}

// For a system in each lane, on one thread. Row i of L needs the direction only up to row i, so one
// pass makes the new direction, its product, and the update of d.
template <class P>
class LowerByRows {
  using X = Real<P>;

 public:
  LowerByRows(const CompressedRows<TableView>& rows, Arena& arena) : n_(rows.size()) {
    const auto has_neighbour = [&](int64_t i) {
      return rows.diagonal[i] > rows.start[i] && rows.column[rows.diagonal[i] - 1] == i - 1;
    };
    int64_t neighbours = 0;
    for (int64_t i = 0; i < n_; ++i) neighbours += has_neighbour(i);
    if (2 * neighbours > n_) subdiagonal_ = take_zeros<P>(arena, n_);
    for (int64_t i = 0; i < n_; ++i) {
      const auto first = rows.column.begin();
      column_.insert(column_.end(), first + rows.start[i],
                     first + rows.diagonal[i] - (subdiagonal_ && has_neighbour(i)));
      start_.push_back(static_cast<int32_t>(column_.size()));
    }
    lower_ = arena.take<P>(std::ssize(column_));
  }

  int64_t margin() const { return 0; }  // the packs that are read before and after p

  // A function that takes the entries, row by row.
  auto writer() const {
    return [next = lower_, subdiagonal = subdiagonal_](int64_t i, int64_t j, P entry) mutable {
      (subdiagonal && j == i - 1 ? subdiagonal[i] : *next++) = entry;
    };
  }

  X turn_and_multiply(const auto&, FoldedVectors<P> v, Mask<X> stepping, X alpha, X beta) const {
    return subdiagonal_ ? in_one_pass<true>(v, stepping, alpha, beta)
                        : in_one_pass<false>(v, stepping, alpha, beta);
  }

  // It runs backwards, to start on what the other pass has left in the cache.
  [[gnu::noinline]] Both<X, X> update_residual(const auto&, const FoldedVectors<P> v,
                                               X alpha) const {
    Both<X, X> odd{}, even{};  // two sums, so that no row waits for the last
    int64_t i = n_ - 1;
    for (; i > 0; i -= 2) {
      odd = odd + v.update_residual(i, alpha), even = even + v.update_residual(i - 1, alpha);
    }
    return (i == 0 ? odd + v.update_residual(0, alpha) : odd) + even;
  }

 private:
  template <bool kHasSubdiagonal>
  [[gnu::noinline]] X in_one_pass(const FoldedVectors<P> v, Mask<X> stepping, X alpha,
                                  X beta) const {
    const int32_t *start = start_.data(), *column = column_.data();
    const P *lower = lower_, *subdiagonal = subdiagonal_, *p = v.p;
    P* q = v.q;
    X product{};
    P last_direction{}, last_row{};
    const int64_t n = n_;
    for (int64_t i = 0, k = 0; i < n; ++i) {
      const P direction = v.turn(i, stepping, alpha, beta);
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

  int64_t n_;
  std::vector<int32_t> start_{0}, column_;
  // If most rows have an entry there, it is kept apart. The row before then stays in registers,
  // where adding to it need not wait for memory.
  P* subdiagonal_ = nullptr;
  P* lower_;
};

// For one real system with neighbouring rows in the lanes, if its entries lie on a few diagonals as
// a stencil's do. Those need no indices, and each also serves as its mirror image.
template <class X>
class LowerByDiagonals {
  using F = Float<X>;

 public:
  // Nothing, if the diagonals would be less than two thirds full.
  static std::optional<LowerByDiagonals> of(const CompressedRows<TableView>& rows, Arena& arena) {
    const int64_t n = rows.size();
    std::vector<bool> is_used(n);
    int64_t entries = 0;
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t k = rows.start[i]; k < rows.diagonal[i]; ++k, ++entries)
        is_used[i - rows.column[k]] = true;
    }
    if (2 * n * std::count(is_used.begin(), is_used.end(), true) > 3 * entries) return {};
    LowerByDiagonals lower;
    lower.packs_ = packs_for(n);
    for (int64_t offset = n - 1; offset > 0; --offset) {
      if (!is_used[offset]) continue;
      X* const entries = take_zeros<X>(arena, lower.packs_ + packs_for(offset));
      lower.diagonals_.push_back({offset, reinterpret_cast<F*>(entries)});
    }
    return lower;
  }

  int64_t margin() const { return diagonals_.empty() ? 0 : packs_for(diagonals_[0].offset); }

  auto writer() const {
    return
        [first = diagonals_.data(), at = diagonals_.data()](int64_t i, int64_t j, F entry) mutable {
          if (at->offset < i - j) at = first;
          while (at->offset > i - j) ++at;
          at->entries[i] = entry;
        };
  }

  X turn_and_multiply(const auto& team, FoldedVectors<X> v, Mask<X> stepping, X alpha,
                      X beta) const {
    team.for_each(packs_, [=](int64_t i) { v.turn(i, stepping, alpha, beta); });
    return team.sum(packs_, [v, diagonals = std::span(diagonals_)](int64_t i) {
      const int64_t row = i * kLanes<X>;
      const F* p = reinterpret_cast<const F*>(v.p) + row;
      X before = v.p[i], after{};
      for (const auto [offset, entries] : diagonals) {
        before += load(entries + row) * load(p - offset);
        after += load(entries + row + offset) * load(p + offset);
      }
      const X product = before + after, direction = v.p[i];
      v.q[i] = product;
      return direction * product;
    });
  }

  Both<X, X> update_residual(const auto& team, FoldedVectors<X> v, X alpha) const {
    return team.sum(packs_, [=](int64_t i) { return v.update_residual(i, alpha); });
  }

 private:
  // Entry i lies in row i and column i - offset. Zeros follow the last row.
  struct Subdiagonal {
    int64_t offset;
    F* entries;
  };

  static int64_t packs_for(int64_t rows) { return (rows + kLanes<X> - 1) / kLanes<X>; }
  JAX_SLA_INLINE static X load(const F* from) {
    X pack;
    std::memcpy(&pack, from, sizeof pack);
    return pack;
  }

  int64_t packs_;
  std::vector<Subdiagonal> diagonals_;  // the farthest first
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
