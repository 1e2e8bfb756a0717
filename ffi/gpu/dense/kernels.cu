// The dense kernels that the vendors' libraries lack or get wrong. No thread waits for another:
// each owns an entry, a column or a member, and the launches put the steps in order.
#include <utility>

#include "gpu/dense/kernels.h"
#include "gpu/launch.h"

namespace jax_sla::gpu {
namespace {

struct ToLibraryPivots {
  Piece<const int> ours;
  int* theirs;

  __device__ void operator()(int64_t i) const {
    const int step = static_cast<int>(i % ours.rows), pivot = ours[i / ours.rows][step];
    theirs[i] = 1 + (pivot >= 0 && pivot < ours.rows ? pivot : step);
  }
};

struct FromLibraryPivots {
  int rows;
  Piece<int> pivots;

  __device__ void operator()(int64_t i) const {
    const int step = static_cast<int>(i % pivots.rows);
    int& pivot = pivots[i / pivots.rows][step];
    pivot = pivot >= 1 && pivot <= rows ? pivot - 1 : step;
  }
};

struct Addresses {
  const char* first;
  int64_t stride;
  void** addresses;

  __device__ void operator()(int64_t i) const {
    addresses[i] = const_cast<char*>(first + i * stride);
  }
};

template <class T>
struct SetToIdentity {
  Piece<T> a;

  __device__ void operator()(int64_t i) const {
    const int size = a.rows * a.columns, entry = static_cast<int>(i % size);
    a[i / size][entry] = from_real<T>(entry % a.rows == entry / a.rows);
  }
};

// For each member: picks the pivot of column `step`, and turns that column into multipliers.
template <class T>
struct ChoosePivot {
  Piece<T> a;
  int *pivots, *info, step;

  __device__ void operator()(int64_t member) const {
    T* column = a[member] + step * a.rows;
    int best = step;
    auto largest = one_norm(column[step]);
    for (int row = step + 1; row < a.rows; ++row) {
      if (const auto size = one_norm(column[row]); size > largest) {
        largest = size;
        best = row;
      }
    }
    pivots[member * a.diagonal() + step] = best + 1;
    if (largest == 0) {
      if (info[member] == 0) info[member] = step + 1;
      return;
    }
    std::swap(column[step], column[best]);
    const T pivot = column[step];
    for (int row = step + 1; row < a.rows; ++row) column[row] = column[row] / pivot;
  }
};

// For each other column: swaps the same rows and, to the right of the pivot, eliminates.
template <class T>
struct Eliminate {
  Piece<T> a;
  const int* pivots;
  int step;

  __device__ void operator()(int64_t i) const {
    const int64_t member = i / a.columns;
    const int index = static_cast<int>(i % a.columns);
    if (index == step) return;
    T* __restrict__ column = a[member] + index * a.rows;
    const T* __restrict__ multipliers = a[member] + step * a.rows;
    std::swap(column[step], column[pivots[member * a.diagonal() + step] - 1]);
    if (index < step) return;
    const T top = column[step];
    for (int row = step + 1; row < a.rows; ++row) {
      column[row] = column[row] - multipliers[row] * top;
    }
  }
};

// A(i, j) less the products of the columns of L before j.
template <class T>
__device__ T cholesky_remainder(const T* a, int n, int i, int j) {
  T rest = a[i + j * n];
  for (int k = 0; k < j; ++k) rest = rest - a[i + k * n] * conjugate(a[j + k * n]);
  return rest;
}

// For each entry below the diagonal in column j of L. Every thread finds the pivot for itself.
template <class T>
struct CholeskyColumn {
  Piece<T> a;
  int j;

  __device__ void operator()(int64_t index) const {
    const int n = a.rows, below = n - 1 - j, i = j + 1 + static_cast<int>(index % below);
    T* const l = a[index / below];
    const auto pivot = std::sqrt(real_part(cholesky_remainder(l, n, j, j)));
    l[i + j * n] = cholesky_remainder(l, n, i, j) / pivot;
  }
};

// The diagonal of L comes last, since the columns read that of A.
template <class T>
struct CholeskyDiagonal {
  Piece<T> a;

  __device__ void operator()(int64_t index) const {
    const int n = a.rows, j = static_cast<int>(index % n);
    T* const l = a[index / n];
    l[j + j * n] = from_real<T>(std::sqrt(real_part(cholesky_remainder(l, n, j, j))));
  }
};

// Columns are worked on in scratch memory, interleaved in groups as wide as any warp. A warp then
// reads consecutive numbers, and its threads mostly read the same entry of a reflector.
constexpr int64_t kGroup = 64;

// For each column x of c: applies H_k = I - tau_k v_k v_k^H in turn, where Q = H_0 H_1 ...
template <class T>
struct ApplyReflectors {
  Product product;
  Piece<const T> v, tau;
  Piece<T> c;
  T* interleaved;

  __device__ void operator()(int64_t i) const {
    const int64_t member = i / c.columns;
    const int index = static_cast<int>(i % c.columns);
    const bool from_identity = product == Product::kColumnsOfQ;
    const bool adjoint = product == Product::kAdjointTimes;
    T* column = c[member] + index * c.rows;
    T* x = interleaved + i / kGroup * kGroup * c.rows + i % kGroup;

    for (int row = 0; row < c.rows; ++row) {
      x[row * kGroup] = from_identity ? from_real<T>(row == index) : column[row];
    }
    for (int step = 0; step < v.columns; ++step) {
      const int k = adjoint ? step : v.columns - 1 - step;
      const T weight = adjoint ? conjugate(tau[member][k]) : tau[member][k];
      const bool changes_nothing = one_norm(weight) == 0 || (from_identity && k > index);
      if (!changes_nothing) reflect(v[member] + k * v.rows, k, weight, x);
    }
    for (int row = 0; row < c.rows; ++row) column[row] = x[row * kGroup];
  }

  // The reflector is 0 above row k and 1 in it, whatever is stored there.
  __device__ void reflect(const T* __restrict__ reflector, int k, T weight,
                          T* __restrict__ x) const {
    T sum = x[k * kGroup];
    for (int row = k + 1; row < c.rows; ++row) {
      sum = sum + conjugate(reflector[row]) * x[row * kGroup];
    }
    sum = weight * sum;
    x[k * kGroup] = x[k * kGroup] - sum;
    for (int row = k + 1; row < c.rows; ++row) {
      x[row * kGroup] = x[row * kGroup] - reflector[row] * sum;
    }
  }
};

}  // namespace

int* to_library_pivots(Device& device, Piece<const int> ours) {
  const int64_t count = int64_t{ours.count} * ours.rows;
  int* theirs = device.scratch<int>(count);
  for_each(device.stream(), count, ToLibraryPivots{ours, theirs});
  return theirs;
}

void from_library_pivots(Device& device, int rows, Piece<int> pivots) {
  for_each(device.stream(), int64_t{pivots.count} * pivots.rows, FromLibraryPivots{rows, pivots});
}

void** addresses(Device& device, const void* first, int64_t stride_in_bytes, int count) {
  void** all = device.scratch<void*>(count);
  for_each(device.stream(), count,
           Addresses{static_cast<const char*>(first), stride_in_bytes, all});
  return all;
}

template <class T>
void Kernels<T>::set_to_identity(Device& device, Piece<T> a) {
  for_each(device.stream(), int64_t{a.count} * a.rows * a.columns, SetToIdentity<T>{a});
}

template <class T>
void Kernels<T>::getrf(Device& device, Piece<T> a, int* pivots, int* info) {
  set_to_zero(device.stream(), info, a.count);
  for (int step = 0; step < a.diagonal(); ++step) {
    for_each(device.stream(), a.count, ChoosePivot<T>{a, pivots, info, step});
    for_each(device.stream(), int64_t{a.count} * a.columns, Eliminate<T>{a, pivots, step});
  }
}

template <class T>
void Kernels<T>::potrf(Device& device, Piece<T> a, int* info) {
  set_to_zero(device.stream(), info, a.count);
  for (int j = 0; j < a.rows; ++j) {
    for_each(device.stream(), int64_t{a.count} * (a.rows - 1 - j), CholeskyColumn<T>{a, j});
  }
  for_each(device.stream(), int64_t{a.count} * a.rows, CholeskyDiagonal<T>{a});
}

template <class T>
void Kernels<T>::apply_reflectors(Device& device, Product product, Piece<const T> v,
                                  Piece<const T> tau, Piece<T> c) {
  const int64_t columns = int64_t{c.count} * c.columns;
  T* interleaved = device.scratch<T>((columns + kGroup - 1) / kGroup * kGroup * c.rows);
  for_each(device.stream(), columns, ApplyReflectors<T>{product, v, tau, c, interleaved});
}

#define JAX_SLA_INSTANTIATE(T) template struct Kernels<Aligned<T>>;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)

}  // namespace jax_sla::gpu
