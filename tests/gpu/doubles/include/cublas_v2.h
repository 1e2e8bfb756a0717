// A test double of cuBLAS. The values of its options are LAPACK's letters.
#pragma once

#include "cuda_runtime.h"
#include "routines.h"

using cuComplex = std::complex<float>;
using cuDoubleComplex = std::complex<double>;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_EXECUTION_FAILED = 13 };
enum cublasOperation_t { CUBLAS_OP_N = 'N', CUBLAS_OP_T = 'T', CUBLAS_OP_C = 'C' };
enum cublasFillMode_t { CUBLAS_FILL_MODE_LOWER = 'L', CUBLAS_FILL_MODE_UPPER = 'U' };
enum cublasDiagType_t { CUBLAS_DIAG_NON_UNIT = 'N', CUBLAS_DIAG_UNIT = 'U' };
enum cublasSideMode_t { CUBLAS_SIDE_LEFT = 'L' };

// Gives a template the four names that a library has for it.
#define NVIDIA_DOUBLE(library, real, complex)                                    \
  inline constexpr auto library##S##real = doubles::library::real<float>;        \
  inline constexpr auto library##D##real = doubles::library::real<double>;       \
  inline constexpr auto library##C##complex = doubles::library::real<cuComplex>; \
  inline constexpr auto library##Z##complex = doubles::library::real<cuDoubleComplex>

namespace doubles {

// The management of a library whose calls return `kFailure` when sabotaged, and otherwise 0.
template <auto kFailure>
struct NvidiaHandle : Handle {
  using Status = decltype(kFailure);

  static Status create(NvidiaHandle** handle) {
    if (is_sabotaged("create")) return kFailure;
    *handle = new NvidiaHandle;
    count_new_handle();
    return {};
  }
  static Status set_stream(NvidiaHandle* handle, Queue* stream) {
    if (is_sabotaged("set_stream")) return kFailure;
    handle->stream = stream;
    return {};
  }
  Status submit(const std::string& name, int count, Work work) const {
    if (is_sabotaged(name + " " + std::to_string(count))) return kFailure;
    enqueue(std::move(work));
    return {};
  }
};

namespace cublas {

using Context = NvidiaHandle<CUBLAS_STATUS_EXECUTION_FAILED>;

inline void set_host_info(int* info) {
  if (expect(info && !is_on_device(info, 1, Access::kRead), "info must be on the host")) *info = 0;
}

template <class T>
cublasStatus_t getrfBatched(Context* handle, int n, T* const a[], int lda, int* pivots, int* info,
                            int count) {
  return handle->submit("getrfBatched", count,
                        getrf(n, n, listed(a, lda), vectors(pivots, n), info, count));
}

template <class T>
cublasStatus_t getrsBatched(Context* handle, cublasOperation_t operation, int n, int width,
                            const T* const a[], int lda, const int* pivots, T* const b[], int ldb,
                            int* info, int count) {
  set_host_info(info);
  return handle->submit(
      "getrsBatched", count,
      getrs(operation, n, width, listed(a, lda), vectors(pivots, n), listed(b, ldb), count));
}

template <class T>
cublasStatus_t getriBatched(Context* handle, int n, const T* const a[], int lda, const int* pivots,
                            T* const c[], int ldc, int* info, int count) {
  return handle->submit("getriBatched", count,
                        getri(n, listed(a, lda), vectors(pivots, n), listed(c, ldc), info, count));
}

template <class T>
cublasStatus_t geqrfBatched(Context* handle, int m, int n, T* const a[], int lda, T* const tau[],
                            int* info, int count) {
  set_host_info(info);
  return handle->submit("geqrfBatched", count,
                        factor_by_reflectors("geqrf", m, n, listed(a, lda), listed(tau), count));
}

template <class T>
cublasStatus_t trsmBatched(Context* handle, cublasSideMode_t side, cublasFillMode_t fill,
                           cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n,
                           const T* alpha, const T* const a[], int lda, T* const b[], int ldb,
                           int count) {
  return handle->submit("trsmBatched", count,
                        doubles::trsm(side, fill, operation, diagonal, m, n, alpha, listed(a, lda),
                                      listed(b, ldb), count));
}

template <class T>
cublasStatus_t trsm(Context* handle, cublasSideMode_t side, cublasFillMode_t fill,
                    cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n,
                    const T* alpha, const T* a, int lda, T* b, int ldb) {
  return handle->submit("trsm", 1,
                        doubles::trsm(side, fill, operation, diagonal, m, n, alpha, strided(a, lda),
                                      strided(b, ldb), 1));
}

}  // namespace cublas
}  // namespace doubles

using cublasHandle_t = doubles::cublas::Context*;
inline constexpr auto cublasCreate = doubles::cublas::Context::create;
inline constexpr auto cublasSetStream = doubles::cublas::Context::set_stream;
inline const char* cublasGetStatusName(cublasStatus_t) { return "CUBLAS_STATUS_EXECUTION_FAILED"; }
NVIDIA_DOUBLE(cublas, getrfBatched, getrfBatched);
NVIDIA_DOUBLE(cublas, getrsBatched, getrsBatched);
NVIDIA_DOUBLE(cublas, getriBatched, getriBatched);
NVIDIA_DOUBLE(cublas, geqrfBatched, geqrfBatched);
NVIDIA_DOUBLE(cublas, trsmBatched, trsmBatched);
NVIDIA_DOUBLE(cublas, trsm, trsm);
