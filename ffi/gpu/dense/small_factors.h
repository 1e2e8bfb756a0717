// Factors that overwrite a `SmallMatrix`. A bad pivot spreads NaN or infinity, for the probe to
// find.
#pragma once

#include "gpu/dense/small_matrix.h"

namespace jax_sla::gpu {

// Gauss-Jordan elimination with partial pivoting. Unlike LU it keeps every thread busy, and a solve
// is one product. Rows stay where they are: the pivot row of step k ends as row k of the inverse,
// and column k ends as the column that has the number of that row.
template <class T>
class SmallInverse {
 public:
  using R = Real<T>;

  __device__ explicit SmallInverse(const SmallMatrix<T>& a)
      : a_(a), pivots_(reinterpret_cast<int*>(a.spare_vector())) {
    T* own = a.row(a.lane);
    T own_pivot{};
    bool was_pivot = false;
    for (int k = 0; k < a.n; ++k) {
      const T* candidates = a.team.share(was_pivot ? T{} : own[k]);
      const int best = position_of_largest(candidates);
      if (a.lane == k) pivots_[k] = best;
      if (a.lane == best) {
        was_pivot = true;
        own_step_ = k;
        own_pivot = candidates[best];
        own[k] = from_real<T>(1);
      } else {
        const T multiple = own[k] / candidates[best];
        subtract(multiple, a.row(best), own, 0, k);
        subtract(multiple, a.row(best), own, k + 1, a.n);
        own[k] = T{} - multiple;
      }
    }
    a.team.wait();
    const T reciprocal = from_real<T>(1) / own_pivot;
    for (int k = 0; k < a.n; ++k) own[k] = own[k] * reciprocal;
    a.team.wait();
  }

  // Entry i of this thread's column.
  __device__ T in_column(int i) const { return a_.row(pivots_[i])[own_step_]; }

  __device__ T solve(T b) const {
    const T *all = a_.team.share(b), *row = a_.row(pivots_[a_.lane]);
    T x{};
    for (int k = 0; k < a_.n; ++k) x = x + row[k] * all[pivots_[k]];
    return x;
  }

  __device__ T solve_adjoint(T b) const {
    const T* all = a_.team.share(b);
    T x{};
    for (int i = 0; i < a_.n; ++i) x = x + conjugate(in_column(i)) * all[i];
    return x;
  }

  // |A^-1| b
  __device__ R bound(R b) const {
    const R* all = a_.team.share(b);
    const T* row = a_.row(pivots_[a_.lane]);
    R x = 0;
    for (int k = 0; k < a_.n; ++k) x += modulus(row[k]) * all[pivots_[k]];
    return x;
  }

 private:
  __device__ int position_of_largest(const T* values) const {
    int best = 0;
    R largest = 0;
    for (int i = 0; i < a_.n; ++i) {
      if (const R size = one_norm(values[i]); size > largest) {
        largest = size;
        best = i;
      }
    }
    return best;
  }

  __device__ static void subtract(T multiple, const T* __restrict__ from, T* __restrict__ to,
                                  int first, int end) {
    for (int j = first; j < end; ++j) to[j] = to[j] - multiple * from[j];
  }

  const SmallMatrix<T>& a_;
  int* pivots_;  // the row of each step
  int own_step_ = 0;
};

// L L^H, from the lower triangle and into it.
template <class T>
class SmallCholesky {
 public:
  using R = Real<T>;

  __device__ explicit SmallCholesky(const SmallMatrix<T>& a) : a_(a) {
    T* own = a.row(a.lane);
    for (int k = 0; k < a.n; ++k) {
      T entry = own[k];
      if (a.lane >= k) {
        for (int j = 0; j < k; ++j) entry = entry - own[j] * conjugate(a.row(k)[j]);
      }
      const R root = std::sqrt(a.team.share(real_part(entry))[k]);
      own[k] = a.lane > k ? entry / root : from_real<T>(a.lane == k ? root : 0);
      a.team.wait();
    }
  }

  // L L^H x
  __device__ T times(T x) const {
    const T* all = a_.team.share(x);
    T y{}, image{};
    for (int i = a_.lane; i < a_.n; ++i) y = y + conjugate(a_.row(i)[a_.lane]) * all[i];
    all = a_.team.share(y);
    for (int j = 0; j <= a_.lane; ++j) image = image + a_.row(a_.lane)[j] * all[j];
    return image;
  }

 private:
  const SmallMatrix<T>& a_;
};

}  // namespace jax_sla::gpu
