// A scaled matrix in a team's memory, and the checks of `jax_sla/_checks` on it.
//
// Thread i owns row i, and entry i of every vector. Every function here waits for the team.
#pragma once

#include <cmath>
#include <limits>

#include "core/checks/tolerances.h"
#include "core/irregular.h"
#include "gpu/dense/number.h"
#include "gpu/team.h"

namespace jax_sla::gpu {

template <class R>
inline constexpr R kEpsilon = std::numeric_limits<R>::epsilon();

// With scales between 1 / kModerate and kModerate, nothing that the checks compute leaves the
// range.
template <class R>
inline constexpr R kModerate = static_cast<R>(sizeof(R) == 4 ? 0x1p32 : 0x1p256);

// The numbers that a team needs: the matrix, and one vector for its factor.
inline int64_t small_matrix_memory(int64_t n) { return n * (n | 1) + n; }

template <class T>
class SmallMatrix {
 public:
  using R = Real<T>;

  Team<T>& team;
  const int n, lane;
  R row_scale = 1, column_scale = 1;  // of row and column `lane`: powers of two

  __device__ SmallMatrix(Team<T>& own_team, const T* a)
      : team(own_team), n(team.size), lane(team.lane), given_(a + lane * n) {
    for (int i = 0; i < n; ++i) row(i)[lane] = a[i * n + lane];
    team.wait();
  }

  // An odd stride spreads a column over the banks of shared memory. A factor overwrites these.
  __device__ T* row(int i) const { return team.memory() + i * (n | 1); }
  __device__ T* spare_vector() const { return row(n); }

  // Takes the largest entry of each row, and then of each column, into [1, 2).
  __device__ void equilibrate() {
    R peak = 0;
    for (int j = 0; j < n; ++j) peak = larger(one_norm(row(lane)[j]), peak);
    row_scale = normaliser(if_moderate(peak));
    const R* row_scales = team.share(row_scale);
    peak = 0;
    for (int i = 0; i < n; ++i) peak = larger(one_norm(row(i)[lane]) * row_scales[i], peak);
    column_scale = normaliser(if_moderate(peak));
    apply_scales();
  }

  // Takes the diagonal into [1, 4).
  __device__ void scale_symmetrically() {
    row_scale = column_scale = symmetric_scale(if_moderate(real_part(row(lane)[lane])));
    apply_scales();
  }

  // Replaces A by (A + A^H) / 2, and returns whether this thread's entries were close to that.
  __device__ bool keep_hermitian_part() const {
    bool is_close = true;
    for (int j = 0; j <= lane; ++j) {
      const T own = row(lane)[j], mirrored = conjugate(row(j)[lane]);
      is_close = is_close && modulus(own - mirrored) <= kHermitianPartTolerance<R>;
      row(lane)[j] = (own + mirrored) * R{0.5};
      row(j)[lane] = conjugate(row(lane)[j]);
    }
    team.wait();
    return is_close;
  }

  // A x, before a factor has overwritten A.
  __device__ T times(T x) const {
    const T* all = team.share(x);
    T image{};
    for (int j = 0; j < n; ++j) image = image + row(lane)[j] * all[j];
    return image;
  }

  // b - A x, from the caller's copy of A.
  __device__ T residual(T b, T x) const {
    const T* unscaled = team.share(x * column_scale);
    T image{};
    for (int j = 0; j < n; ++j) image = image + given_[j] * unscaled[j];
    return b - image * row_scale;
  }

  // |b| + |A| |x|, from the sizes of these vectors.
  __device__ R terms(R b, R x) const {
    const R* unscaled = team.share(x * column_scale);
    R total = 0;
    for (int j = 0; j < n; ++j) total += modulus(given_[j]) * unscaled[j];
    return b + total * row_scale;
  }

  // The tests of the backward error in `jax_sla/_checks`, from the sizes of these vectors.
  __device__ bool is_backward_stable(R b, R x, R r, R terms) const {
    const R tolerance = kNormwiseTolerance<R>;
    const R balanced = tolerance * (team.peak(x) + team.peak(b / sum_));
    const R product = tolerance * team.peak(given_sum_) * team.peak(x * column_scale);
    const R as_given = product + tolerance * team.peak(b / row_scale);
    return team.all(r / sum_ <= balanced && r / row_scale <= as_given &&
                    r <= kComponentwiseTolerance<R> * terms);
  }

  // The relative error in the largest magnitude, in the worse of the scaled and the given units.
  __device__ R relative_error(R error, R x) const {
    const R largest = team.peak(error), scaled = largest / team.peak(x);
    const R as_given = team.peak(error * column_scale) / team.peak(x * column_scale);
    return largest == 0 ? 0 : larger(as_given, scaled);
  }

  // |r| / |b| in the 2-norm, or 0 if b is.
  __device__ R relative(R r, R b) const {
    const R peak = team.peak(b), unit = peak > 0 ? peak : R{1};
    const R miss = team.sum(r / unit * (r / unit)), size = team.sum(b / unit * (b / unit));
    return std::sqrt(miss / larger(R{1}, size));
  }

  struct Probe {
    R p, r;  // their sizes
    R score;
    bool is_clear;
  };

  // One round of the probe of `core/checks/probe.h`. A score of NaN never clears a matrix.
  template <class Factor>
  __device__ Probe probe(const Factor& factor) const {
    const T null = factor.solve_adjoint(from_real<T>(irregular()));
    const R size = modulus(null);
    const T p = size == 0 ? from_real<T>(sum_) : null / size * sum_;
    const T z = factor.solve(p);
    const R r = modulus(residual(p, z)), growth = modulus(z) * kEpsilon<R>;
    const bool is_clear = is_in_range_ && growth < kClearBelow<R> && r / sum_ < kClearBelow<R>;
    return {sum_, r, team.peak(larger(r / sum_, growth)), team.all(is_clear)};
  }

  // These three are about this thread's own row, and do not wait.

  __device__ R row_sum() const { return sum_; }
  __device__ bool is_in_range() const { return is_in_range_; }

  // A pseudo-random number of either sign, with a size from 1 to 2.
  __device__ R irregular() const {
    const R centred = 2 * jax_sla::irregular<R>(lane) - 1;
    return centred < 0 ? centred - 1 : centred + 1;
  }

 private:
  // Returns `size`, or 1 once any size has been out of range.
  __device__ R if_moderate(R size) {
    is_in_range_ = is_in_range_ && size >= 1 / kModerate<R> && size <= kModerate<R>;
    return is_in_range_ ? size : 1;
  }

  __device__ void apply_scales() {
    const R* column_scales = team.share(column_scale);
    T* own = row(lane);
    for (int j = 0; j < n; ++j) {
      const R size = modulus(own[j]), scale = row_scale * column_scales[j];
      given_sum_ += size;
      sum_ += size * scale;
      own[j] = own[j] * scale;
    }
    team.wait();
  }

  const T* given_;             // the caller's row
  R given_sum_ = 0, sum_ = 0;  // of the sizes in the row, before and after scaling
  bool is_in_range_ = true;
};

}  // namespace jax_sla::gpu
