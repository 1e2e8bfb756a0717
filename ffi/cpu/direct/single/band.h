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
        lower_reach_(is_general_ ? plan.summary[0].lower_bandwidth : width_),
        upper_reach_(is_general_ ? plan.summary[0].upper_bandwidth : width_) {}

  // A row is cleared, and then its entries are set. Different rows can be filled at once.
  JAX_SLA_INLINE void clear_row(int64_t i) const {
    if (!has_gaps_) return;
    for (int64_t j = larger<int64_t>(i - width_, 0); j < i; ++j) sides_[0][start(j) + i - j] = T{};
    if (is_general_) std::fill_n(sides_[1] + start(i) + 1, height(i), T{});
  }
  JAX_SLA_INLINE void set(int64_t i, int64_t j, T value) const {
    if (j <= i) {
      sides_[0][start(j) + i - j] = value;
    } else if (is_general_) {
      sides_[1][start(i) + j - i] = value;
    }
  }

  // Factors in place. It also solves for any probe z, whose right-hand side has the sizes in p, and
  // as `solve` does for any x. Each step waits for a division, so their steps cost no time.
  [[gnu::noinline]] PivotExtremes<X> factorise(T* p, T* z, T* x) const {
    return with_widths([=](const Band& self) JAX_SLA_INLINED { return self.eliminate(p, z, x); });
  }

  // As `SupernodalFactor::solve`, but without the conjugations before and after.
  template <class V>
  [[gnu::noinline]] void solve(V* x, bool transpose) const {
    with_widths([=](const Band& self) JAX_SLA_INLINED {
      V known = x[0];
      for (int64_t j = 0; j < self.n_; ++j) known = self.forward_step(j, x, known, transpose);
      for (int64_t j = self.n_ - 1; j >= 0; --j) known = self.backward_step(j, x, known, transpose);
    });
  }

 private:
  // Calls visit(a copy of this). Constant widths remove the inner loops of a tridiagonal matrix.
  template <class Visit>
  JAX_SLA_INLINE auto with_widths(const Visit& visit) const {
    Band self = *this;
    if constexpr (!kIsComplex<T>) {
      if (width_ == 1) return self.width_ = self.lower_reach_ = self.upper_reach_ = 1, visit(self);
    }
    return visit(self);
  }

  JAX_SLA_INLINE PivotExtremes<X> eliminate(T* p, T* z, T* x) const {
    PivotExtremes<X> pivots;
    T pivot = sides_[0][0], known{}, known_of_x = x ? x[0] : T{};
    if (z) std::fill_n(z, width_, T{});
    for (int64_t j = 0; j < n_; ++j) {
      T *const l = sides_[0] + start(j), *const u = sides_[1] + start(j);
      const T inverse = l[0] = u[0] = reciprocal(pivots.admit(pivot, conjugates_));
      if (z) known = probe_step(j, push_further(p[j], known) * inverse, z);
      if (x) known_of_x = forward_step(j, x, known_of_x, false);
      const int64_t height = this->height(j);
      if (height == 0) break;
      // The next pivot stays in a register, since each step waits for it.
      pivot = minus_product(l[height + 1], l[1] * mirror(u[1]), inverse);
      if (height > 1) update(j, inverse);
    }
    T last_of_z{}, last_of_x{};
    for (int64_t j = n_ - 1; j >= 0; --j) {
      if (z) last_of_z = backward_step(j, z, last_of_z, false);
      if (x) last_of_x = backward_step(j, x, last_of_x, false);
    }
    return pivots;
  }

  JAX_SLA_INLINE int64_t reach(int side) const { return side ? upper_reach_ : lower_reach_; }
  JAX_SLA_INLINE int64_t height(int64_t j) const { return smaller(width_, n_ - 1 - j); }

  // Where column j begins. The last ones are shorter.
  JAX_SLA_INLINE int64_t start(int64_t j) const {
    const int64_t past = j + width_ - n_;
    if (width_ > 1 && past > 0) [[unlikely]] {
      return j * (width_ + 1) - past * (past + 1) / 2;
    }
    return j * (width_ + 1);
  }

  JAX_SLA_INLINE T mirror(T value) const { return conjugates_ ? conjugate(value) : value; }

  // What column j takes from later ones, apart from the next pivot.
  JAX_SLA_INLINE void update(int64_t j, T inverse) const {
    const int64_t room = height(j);
    for (int side = 0; side <= is_general_; ++side) {
      const T *down = sides_[side] + start(j), *across = sides_[1 - side] + start(j);
      const int64_t rows = smaller(reach(side), room), columns = smaller(reach(1 - side), rows);
      for (int64_t c = 1; c <= columns; ++c) {
        const T weight = mirror(across[c]) * inverse;
        T* target = sides_[side] + start(j + c) - c;
        for (int64_t r = c + (side == 1 || c == 1); r <= rows; ++r) {
          target[r] = minus_product(target[r], down[r], weight);
        }
      }
    }
  }

  // The unknown that the next step waits for is passed on in a register.

  // A forward step that clears z just ahead of itself.
  JAX_SLA_INLINE T probe_step(int64_t j, T own, T* z) const {
    const T* l = sides_[0] + start(j);
    const int64_t room = height(j), rows = smaller(reach(0), room);
    z[j] = own;
    if (room == 0) return T{};
    if (room == width_) z[j + room] = T{};
    for (int64_t k = 2; k <= rows; ++k) z[j + k] = minus_product(z[j + k], own, l[k]);
    return minus_product(width_ > 1 ? z[j + 1] : T{}, own, l[1]);
  }

  template <class V>
  JAX_SLA_INLINE V forward_step(int64_t j, V* x, V known, bool transpose) const {
    const T* l = (transpose ? sides_[1] : sides_[0]) + start(j);
    const int64_t height = smaller(reach(transpose), n_ - 1 - j);
    const V own = x[j] = known * l[0];
    for (int64_t k = 2; k <= height; ++k) x[j + k] = minus_product(x[j + k], own, l[k]);
    return height > 0 ? minus_product(x[j + 1], known, l[1] * l[0]) : V{};
  }

  template <class V>
  JAX_SLA_INLINE V backward_step(int64_t j, V* x, V known, bool transpose) const {
    const T* u = (transpose ? sides_[0] : sides_[1]) + start(j);
    const int64_t height = smaller(reach(!transpose), n_ - 1 - j);
    V own = conjugates_ ? conjugate(x[j]) : x[j];
    if (height > 1) {
      V sum{};
      for (int64_t k = height; k > 1; --k) sum = minus_product(sum, x[j + k], u[k]);
      own = own + sum * u[0];
    }
    return x[j] = height > 0 ? minus_product(own, known, u[1] * u[0]) : own;
  }

  int64_t n_, width_;
  bool has_gaps_, is_general_, conjugates_;
  Number* sides_[2];  // L, and U^T
  int64_t lower_reach_, upper_reach_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
