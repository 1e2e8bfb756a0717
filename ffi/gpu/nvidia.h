// Calling cuBLAS and cuSOLVER: handles, statuses and number types.
#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>

#include "gpu/library_types.h"

namespace jax_sla::gpu {

inline void check(const char* call, cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw VendorError(call, cublasGetStatusName(status), status);
}

// cuSOLVER has no function that names a status.
inline const char* name_of(cusolverStatus_t status) {
#define JAX_SLA_NAMED(name) \
  if (status == name) return #name
  JAX_SLA_NAMED(CUSOLVER_STATUS_NOT_INITIALIZED);
  JAX_SLA_NAMED(CUSOLVER_STATUS_ALLOC_FAILED);
  JAX_SLA_NAMED(CUSOLVER_STATUS_INVALID_VALUE);
  JAX_SLA_NAMED(CUSOLVER_STATUS_ARCH_MISMATCH);
  JAX_SLA_NAMED(CUSOLVER_STATUS_EXECUTION_FAILED);
  JAX_SLA_NAMED(CUSOLVER_STATUS_INTERNAL_ERROR);
  JAX_SLA_NAMED(CUSOLVER_STATUS_NOT_SUPPORTED);
#undef JAX_SLA_NAMED
  return "a cuSOLVER status";
}

inline void check(const char* call, cusolverStatus_t status) {
  if (status != CUSOLVER_STATUS_SUCCESS) throw VendorError(call, name_of(status), status);
}

JAX_SLA_DEFINE_HANDLE(CublasHandle, cublasHandle_t, cublasCreate, cublasSetStream);
JAX_SLA_DEFINE_HANDLE(CusolverHandle, cusolverDnHandle_t, cusolverDnCreate, cusolverDnSetStream);

template <class T>
auto* native(T* values) {
  return with_complex_types<cuComplex, cuDoubleComplex>(values);
}

}  // namespace jax_sla::gpu
