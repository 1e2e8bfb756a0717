// A test double of cuSOLVER's dense routines.
#pragma once

#include "cublas_v2.h"

enum cusolverStatus_t {
  CUSOLVER_STATUS_SUCCESS,
  CUSOLVER_STATUS_NOT_INITIALIZED,
  CUSOLVER_STATUS_ALLOC_FAILED,
  CUSOLVER_STATUS_INVALID_VALUE,
  CUSOLVER_STATUS_ARCH_MISMATCH,
  CUSOLVER_STATUS_EXECUTION_FAILED = 6,
  CUSOLVER_STATUS_INTERNAL_ERROR,
  CUSOLVER_STATUS_NOT_SUPPORTED = 9,
};

namespace doubles::cusolverDn {

using Context = NvidiaHandle<CUSOLVER_STATUS_INTERNAL_ERROR>;

inline cusolverStatus_t answer_query(int m, int n, int* size) {
  *size = workspace_for(m, n);
  return is_sabotaged("bufferSize") ? CUSOLVER_STATUS_INTERNAL_ERROR : CUSOLVER_STATUS_SUCCESS;
}

// `work`, which also clears an `info` on the device.
inline Work with_info(int* info, Work work) {
  expect_on_device(info, 1, Access::kWrite, "info");
  return [=] {
    *info = 0;
    work();
  };
}

template <class T>
cusolverStatus_t getrf_bufferSize(Context*, int m, int n, T*, int, int* size) {
  return answer_query(m, n, size);
}
template <class T>
cusolverStatus_t getrf(Context* handle, int m, int n, T* a, int lda, T* work, int* pivots,
                       int* info) {
  const int size = workspace_for(m, n);
  const Work body = doubles::getrf(m, n, strided(a, lda), vectors(pivots), info, 1);
  return handle->submit("getrf", 1, using_workspace(work, size, size, body));
}

template <class T>
cusolverStatus_t getrs(Context* handle, cublasOperation_t operation, int n, int width, const T* a,
                       int lda, const int* pivots, T* b, int ldb, int* info) {
  const Work body =
      doubles::getrs(operation, n, width, strided(a, lda), vectors(pivots), strided(b, ldb), 1);
  return handle->submit("getrs", 1, with_info(info, body));
}

template <class T>
cusolverStatus_t potrf_bufferSize(Context*, cublasFillMode_t, int n, T*, int, int* size) {
  return answer_query(n, n, size);
}
template <class T>
cusolverStatus_t potrf(Context* handle, cublasFillMode_t fill, int n, T* a, int lda, T* work,
                       int size, int* info) {
  const Work body = doubles::potrf(fill, n, strided(a, lda), info, 1);
  return handle->submit("potrf", 1, using_workspace(work, size, workspace_for(n, n), body));
}

template <class T>
cusolverStatus_t potrfBatched(Context* handle, cublasFillMode_t fill, int n, T* a[], int lda,
                              int* info, int count) {
  return handle->submit("potrfBatched", count,
                        doubles::potrf(fill, n, listed(a, lda), info, count));
}

template <class T>
cusolverStatus_t geqrf_bufferSize(Context*, int m, int n, T*, int, int* size) {
  return answer_query(m, n, size);
}
template <class T>
cusolverStatus_t geqrf(Context* handle, int m, int n, T* a, int lda, T* tau, T* work, int size,
                       int* info) {
  const Work body =
      with_info(info, factor_by_reflectors("geqrf", m, n, strided(a, lda), vectors(tau), 1));
  return handle->submit("geqrf", 1, using_workspace(work, size, workspace_for(m, n), body));
}

template <class T>
cusolverStatus_t orgqr_bufferSize(Context*, int m, int n, int, const T*, int, const T*, int* size) {
  return answer_query(m, n, size);
}
template <class T>
cusolverStatus_t orgqr(Context* handle, int m, int n, int k, T* a, int lda, const T* tau, T* work,
                       int size, int* info) {
  const Work body = with_info(info, doubles::orgqr(m, n, k, strided(a, lda), tau));
  return handle->submit("orgqr", 1, using_workspace(work, size, workspace_for(m, n), body));
}

template <class T>
cusolverStatus_t ormqr_bufferSize(Context*, cublasSideMode_t, cublasOperation_t, int m, int n, int,
                                  const T*, int, const T*, const T*, int, int* size) {
  return answer_query(m, n, size);
}
template <class T>
cusolverStatus_t ormqr(Context* handle, cublasSideMode_t side, cublasOperation_t operation, int m,
                       int n, int k, const T* a, int lda, const T* tau, T* c, int ldc, T* work,
                       int size, int* info) {
  const Work body = with_info(
      info, doubles::ormqr(side, operation, m, n, k, strided(a, lda), tau, strided(c, ldc)));
  return handle->submit("ormqr", 1, using_workspace(work, size, workspace_for(m, n), body));
}

}  // namespace doubles::cusolverDn

using cusolverDnHandle_t = doubles::cusolverDn::Context*;
inline constexpr auto cusolverDnCreate = doubles::cusolverDn::Context::create;
inline constexpr auto cusolverDnSetStream = doubles::cusolverDn::Context::set_stream;
NVIDIA_DOUBLE(cusolverDn, getrf_bufferSize, getrf_bufferSize);
NVIDIA_DOUBLE(cusolverDn, getrf, getrf);
NVIDIA_DOUBLE(cusolverDn, getrs, getrs);
NVIDIA_DOUBLE(cusolverDn, potrf_bufferSize, potrf_bufferSize);
NVIDIA_DOUBLE(cusolverDn, potrf, potrf);
NVIDIA_DOUBLE(cusolverDn, potrfBatched, potrfBatched);
NVIDIA_DOUBLE(cusolverDn, geqrf_bufferSize, geqrf_bufferSize);
NVIDIA_DOUBLE(cusolverDn, geqrf, geqrf);
NVIDIA_DOUBLE(cusolverDn, orgqr_bufferSize, ungqr_bufferSize);
NVIDIA_DOUBLE(cusolverDn, orgqr, ungqr);
NVIDIA_DOUBLE(cusolverDn, ormqr_bufferSize, unmqr_bufferSize);
NVIDIA_DOUBLE(cusolverDn, ormqr, unmqr);
