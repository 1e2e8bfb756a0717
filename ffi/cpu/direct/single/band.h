// The factor of one band matrix. It has the layout of `SupernodalFactor`, whose panels are then
// single columns, so it needs no indices. Each side is visited only as far as its own bandwidth.
#pragma once

#include "core/checks/probe.h"
#include "core/direct/structure.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class Number>
class Band {
  using T = std::remove_const_t<Number>;
  using X = Real<T>;

 public:
  Band(const Plan& plan, Structure structure, Number* numbers)
      : n_(plan.size()),
        width_(plan.bandwidth()),
        has_gaps_(std::ssize(plan.by_rows.index) < 2 * plan.triangle_size() - n_),
        is_general_(structure == Structure::kGeneral),
        conjugates_(kIsComplex<T> && is_self_adjoint(structure)),
        sides_{numbers, FactorParts(plan, structure, numbers).upper},
        reach_{is_general_ ? plan.summary[0].lower_bandwidth : width_,
               is_general_ ? plan.summary[0].upper_bandwidth : width_} {}

  // Sets row i from `entries(put)`, which calls put(j, value). Different rows can be set at once.
  template <class Entries>
  JAX_SLA_INLINE void set_row(int64_t i, const Entries& entries) const {
    Number* const above = sides_[1] + start(i) - i;
    if (has_gaps_) {
      for (int64_t j = larger<int64_t>(i - width_, 0); j < i; ++j)
        sides_[0][start(j) + i - j] = T{};
      if (is_general_) std::fill_n(above + i + 1, height(i), T{});
    }
    entries([&](int64_t j, T value) {
      if (j <= i) {
        sides_[0][start(j) + i - j] = value;
      } else if (is_general_) {
        above[j] = value;
      }
    });
  }

  // Factors in place. It also solves for the probe z, whose right-hand side has the sizes in p.
  [[gnu::noinline]] PivotExtremes<X> factorise(T* p, T* z) const {
    const Band self = *this;
    PivotExtremes<X> pivots;
    T pivot = sides_[0][0], known{};
    std::fill_n(z, width_, T{});
    for (int64_t j = 0; j < self.n_; ++j) {
      T *const l = self.sides_[0] + self.start(j), *const u = self.sides_[1] + self.start(j);
      const T inverse = l[0] = u[0] = reciprocal(pivots.admit(pivot, self.conjugates_));
      const T own = z[j] = push_further(p[j], known) * inverse;
      const int64_t height = self.height(j);
      if (height == 0) break;
      if (height == self.width_) z[j + height] = T{};
      // The next pivot and unknown stay in registers, since each step waits for them.
      pivot = minus_product(l[height + 1], l[1] * self.mirror(u[1]), inverse);
      known = minus_product(self.width_ > 1 ? z[j + 1] : T{}, own, l[1]);
      if (height > 1) self.update(j, inverse, own, z);
    }
    backward(z, false);
    return pivots;
  }

  // As `SupernodalFactor::solve`, but without the conjugations before and after.
  template <class V>
  [[gnu::noinline]] void solve(V* x, bool transpose) const {
    const Band self = *this;
    V known = x[0];
    for (int64_t j = 0; j < self.n_; ++j) {
      const T* l = self.sides_[transpose] + self.start(j);
      const int64_t height = smaller(self.reach_[transpose], self.n_ - 1 - j);
      const V own = x[j] = known * l[0];
      if (height > 0) known = minus_product(x[j + 1], known, l[1] * l[0]);
      for (int64_t k = 2; k <= height; ++k) x[j + k] = minus_product(x[j + k], own, l[k]);
    }
    backward(x, transpose);
  }

 private:
  JAX_SLA_INLINE int64_t height(int64_t j) const { return smaller(width_, n_ - 1 - j); }

  // Where column j begins. The last ones are shorter.
  JAX_SLA_INLINE int64_t start(int64_t j) const {
    const int64_t past = j + width_ - n_;
    if (past > 0) [[unlikely]] {
      return j * (width_ + 1) - past * (past + 1) / 2;
    }
    return j * (width_ + 1);
  }

  JAX_SLA_INLINE T mirror(T value) const { return conjugates_ ? conjugate(value) : value; }

  // What column j takes from later ones, apart from the next pivot and the next unknown.
  JAX_SLA_INLINE void update(int64_t j, T inverse, T own, T* z) const {
    const int64_t room = height(j);
    for (int side = 0; side <= is_general_; ++side) {
      const T *down = sides_[side] + start(j), *across = sides_[1 - side] + start(j);
      const int64_t rows = smaller(reach_[side], room), columns = smaller(reach_[1 - side], rows);
      for (int64_t c = 1; c <= columns; ++c) {
        const T weight = mirror(across[c]) * inverse;
        T* target = sides_[side] + start(j + c) - c;
        for (int64_t r = c + (side == 1 || c == 1); r <= rows; ++r) {
          target[r] = minus_product(target[r], down[r], weight);
        }
      }
      for (int64_t r = 2; side == 0 && r <= rows; ++r)
        z[j + r] = minus_product(z[j + r], own, down[r]);
    }
  }

  template <class V>
  [[gnu::noinline]] void backward(V* x, bool transpose) const {
    const Band self = *this;
    V known{};
    for (int64_t j = self.n_ - 1; j >= 0; --j) {
      const T* u = self.sides_[!transpose] + self.start(j);
      const int64_t height = smaller(self.reach_[!transpose], self.n_ - 1 - j);
      V own = self.conjugates_ ? conjugate(x[j]) : x[j];
      if (height > 1) {
        V sum{};
        for (int64_t k = height; k > 1; --k) sum = minus_product(sum, x[j + k], u[k]);
        own = own + sum * u[0];
      }
      x[j] = known = height > 0 ? minus_product(own, known, u[1] * u[0]) : own;
    }
  }

  int64_t n_, width_;
  bool has_gaps_, is_general_, conjugates_;
  Number* sides_[2];  // L, and U^T
  int64_t reach_[2];
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
