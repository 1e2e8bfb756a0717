// Substitution in the working precision, for many columns of one triangle T.
//
// Unless something overflows or underflows, a substitution is exact for a triangle that differs
// from T by a few roundings of each entry (Higham, Accuracy and Stability of Numerical Algorithms,
// chapter 8). So the relative error of every column is at most a few eps times Skeel's condition
// number, the largest row sum of |T^-1| |T|. One pack of probes estimates that for all columns.
#pragma once

#include <span>

#include "core/irregular.h"
#include "cpu/dense/moderate_scale.h"
#include "cpu/dense/vector_products.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// T is one number, and V packs columns.
template <class T, class V>
class BlockedSubstitution {
  using X = Real<V>;

 public:
  // `t` is stored by rows.
  BlockedSubstitution(const View<T>& t, bool is_lower, Arena& arena)
      : t_(t),
        n_(t.rows),
        is_lower_(is_lower),
        inverse_(arena.take<T>(n_)),
        row_sum_(arena.take<Real<T>>(n_)),
        shares_(arena.take<X>(n_)) {
    for (int64_t i = 0; i < n_; ++i) {
      Float<T> share[kLanes<V>];
      for (int l = 0; l < kLanes<V>; ++l) share[l] = 1 - irregular<T>(i * kLanes<V> + l) / 2;
      std::memcpy(static_cast<void*>(shares_ + i), share, sizeof share);
    }
  }

  // Examines the triangle that `t` now holds. Returns whether `solve` meets the target for every
  // moderate b. `z` is workspace.
  [[gnu::noinline]] bool prepare(V* z) {
    bool is_in_range = true;
    for (int64_t i = 0; i < n_; ++i) {
      Wide<Real<T>> sum{};
      sweep<T>(is_lower_ ? 0 : i, is_lower_ ? i + 1 : n_,
               [&](auto at) { sum += one_norm(at(&t_(i, 0))); });
      row_sum_[i] = total<Real<T>>(sum), inverse_[i] = reciprocal(t_(i, i)), z[i] = V{};
      is_in_range &= is_moderate(row_sum_[i]) && is_moderate(magnitude(t_(i, i)));
    }
    if (!is_in_range) return false;
    norm_of_sums_ = norm_of(Alone{}, n_, row_sum_);
    Peak<V> of_z;
    substitute({&z, 1}, &of_z, true);
    const X peaks = of_z.value();
    Real<T> condition = 1;
    for (int l = 0; l < kLanes<V>; ++l) condition = larger(peaks[l], condition) + taint(peaks[l]);
    // The roundings of a sum grow about as the square root of its length.
    const auto terms = static_cast<Real<T>>(smaller(n_, kBlock) + n_ / kBlock);
    error_ = condition * (1 + std::sqrt(terms) / 2) * Limits<T>::epsilon();
    return error_ <= kTargetError<T>;
  }

  Real<T> error() const { return error_; }

  // The rounding level of |b - T x|, for an x whose largest magnitude is `peak`.
  X miss(X peak) const { return peak * (norm_of_sums_ * Limits<T>::epsilon()); }

  // x <- T^-1 x for each pack. `peaks` gain the entries of each x.
  void solve(std::span<V* const> packs, Peak<V>* peaks) const { substitute(packs, peaks, false); }

 private:
  // A square block of T stays in the L2 cache for all packs, and its part of a pack in L1.
  static constexpr int64_t kBlock = 128;
  // The sums of so many rows fill eight registers.
  static constexpr int kRows = 8 * kVectorBytes / sizeof(V);

  // The lowest index of the `count` unknowns that are found after `done` others.
  int64_t lowest(int64_t done, int64_t count) const { return is_lower_ ? done : n_ - done - count; }

  void substitute(std::span<V* const> packs, Peak<V>* peaks, bool is_probe) const {
    for (int64_t done = 0; done < n_; done += kBlock) {
      const int64_t rows = smaller(kBlock, n_ - done);
      for (int64_t known = 0; known < done; known += kBlock) {
        for (V* x : packs) subtract_block(lowest(done, rows), rows, lowest(known, kBlock), x);
      }
      for (size_t k = 0; k < packs.size(); ++k) {
        peaks[k] = peaks[k] + solve_block(done, rows, packs[k], is_probe);
      }
    }
  }

  [[gnu::noinline, gnu::flatten]] void subtract_block(int64_t i, int64_t rows, int64_t j,
                                                      V* x) const {
    const View<T> t = t_;
    in_pieces<kRows>(rows, [&](int64_t r, auto height) {
      subtract_row_products<height>(t.from(i + r, 0), x, j, j + kBlock, x + i + r);
    });
  }

  // Solves with a block on the diagonal. A probe picks its right-hand side as it goes: up to the
  // sum of each row, with the sign that enlarges the unknown.
  [[gnu::noinline, gnu::flatten]] Peak<V> solve_block(int64_t done, int64_t rows, V* x,
                                                      bool is_probe) const {
    const int64_t step = is_lower_ ? 1 : -1;
    const View<T> t = t_;
    const T* const inverse = inverse_;
    Lookahead& lookahead = Lookahead::of_this_thread();
    Peak<V> peak;
    in_pieces<kRows>(rows, [&](int64_t within, auto height) {
      lookahead.advance();
      const int64_t i = lowest(done + within, 1), j = lowest(done, within);
      const View<T> strip{&t(i, 0), height, n_, step * t.down, 1};
      V own[height];
      for (int r = 0; r < height; ++r) own[r] = x[i + r * step];
      subtract_row_products<height>(strip, x, j, j + within, own);
#pragma GCC unroll 8
      for (int r = 0; r < height.value; ++r) {
        const int64_t row = i + r * step;
        V rest = own[r];
        for (int k = 0; k < r; ++k) rest = minus_product(rest, own[k], strip(r, i + k * step));
        if (is_probe) rest = rest + signed_like(rest, shares_[row] * row_sum_[row]);
        x[row] = own[r] = rest * inverse[row];
        peak.add(own[r]);
      }
    });
    return peak;
  }

  View<T> t_;
  int64_t n_;
  bool is_lower_;
  T* inverse_;        // of the diagonal
  Real<T>* row_sum_;  // of |T|
  X* shares_;         // of each row's sum that the probes take, between a half and 1
  Real<T> error_{}, norm_of_sums_{};
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
