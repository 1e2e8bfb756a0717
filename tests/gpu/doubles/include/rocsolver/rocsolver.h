// A test double of rocSOLVER.
#pragma once

#include "rocblas/rocblas.h"
#include "rocsolver/csrrf.h"

namespace doubles::rocsolver {

using Stride = rocblas_stride;

template <class T>
rocblas_status getrf_strided_batched(AmdHandle* handle, int m, int n, T* a, int lda, Stride stride,
                                     int* pivots, Stride pivot_stride, int* info, int count) {
  return handle->submit(
      "getrf", n, count,
      getrf(m, n, strided(a, lda, stride), vectors(pivots, pivot_stride), info, count));
}

template <class T>
rocblas_status getrs_strided_batched(AmdHandle* handle, rocblas_operation operation, int n,
                                     int width, T* a, int lda, Stride a_stride, const int* pivots,
                                     Stride pivot_stride, T* b, int ldb, Stride b_stride,
                                     int count) {
  return handle->submit("getrs", n, count,
                        getrs(operation, n, width, strided(a, lda, a_stride),
                              vectors(pivots, pivot_stride), strided(b, ldb, b_stride), count));
}

template <class T>
rocblas_status getri_outofplace_strided_batched(AmdHandle* handle, int n, T* a, int lda,
                                                Stride a_stride, int* pivots, Stride pivot_stride,
                                                T* c, int ldc, Stride c_stride, int* info,
                                                int count) {
  return handle->submit("getri", n, count,
                        getri(n, strided(a, lda, a_stride), vectors(pivots, pivot_stride),
                              strided(c, ldc, c_stride), info, count));
}

template <class T>
rocblas_status potrf_strided_batched(AmdHandle* handle, rocblas_fill fill, int n, T* a, int lda,
                                     Stride stride, int* info, int count) {
  return handle->submit("potrf", n, count, potrf(fill, n, strided(a, lda, stride), info, count));
}

template <class T>
rocblas_status potrs_strided_batched(AmdHandle* handle, rocblas_fill fill, int n, int width, T* a,
                                     int lda, Stride a_stride, T* b, int ldb, Stride b_stride,
                                     int count) {
  return handle->submit(
      "potrs", n, count,
      potrs(fill, n, width, strided(a, lda, a_stride), strided(b, ldb, b_stride), count));
}

template <class T>
rocblas_status geqrf_strided_batched(AmdHandle* handle, int m, int n, T* a, int lda, Stride stride,
                                     T* tau, Stride tau_stride, int count) {
  const Batch<T> matrices = strided(a, lda, stride), taus = vectors(tau, tau_stride);
  return handle->submit("geqrf", n, count,
                        factor_by_reflectors("geqrf", m, n, matrices, taus, count));
}

template <class T>
rocblas_status gerqf_strided_batched(AmdHandle* handle, int m, int n, T* a, int lda, Stride stride,
                                     T* tau, Stride tau_stride, int count) {
  const Batch<T> matrices = strided(a, lda, stride), taus = vectors(tau, tau_stride);
  return handle->submit("gerqf", m, count,
                        factor_by_reflectors("gerqf", m, n, matrices, taus, count));
}

template <class T>
rocblas_status orgqr(AmdHandle* handle, int m, int n, int k, T* a, int lda, T* tau) {
  return handle->submit("orgqr", n, 1, doubles::orgqr(m, n, k, strided(a, lda), tau));
}

template <class T>
rocblas_status ormqr(AmdHandle* handle, rocblas_side side, rocblas_operation operation, int m,
                     int n, int k, T* a, int lda, T* tau, T* c, int ldc) {
  return handle->submit(
      "ormqr", n, 1,
      doubles::ormqr(side, operation, m, n, k, strided(a, lda), tau, strided(c, ldc)));
}

}  // namespace doubles::rocsolver

AMD_DOUBLE(rocsolver, getrf_strided_batched, getrf_strided_batched);
AMD_DOUBLE(rocsolver, getrs_strided_batched, getrs_strided_batched);
AMD_DOUBLE(rocsolver, getri_outofplace_strided_batched, getri_outofplace_strided_batched);
AMD_DOUBLE(rocsolver, potrf_strided_batched, potrf_strided_batched);
AMD_DOUBLE(rocsolver, potrs_strided_batched, potrs_strided_batched);
AMD_DOUBLE(rocsolver, geqrf_strided_batched, geqrf_strided_batched);
AMD_DOUBLE(rocsolver, gerqf_strided_batched, gerqf_strided_batched);
AMD_DOUBLE(rocsolver, orgqr, ungqr);
AMD_DOUBLE(rocsolver, ormqr, unmqr);
