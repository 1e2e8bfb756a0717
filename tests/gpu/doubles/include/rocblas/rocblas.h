// A test double of rocBLAS. The values of its options are LAPACK's letters.
#pragma once

#include <optional>

#include "hip/hip_runtime.h"
#include "routines.h"

using rocblas_float_complex = std::complex<float>;
using rocblas_double_complex = std::complex<double>;
using rocblas_stride = int64_t;
enum rocblas_status {
  rocblas_status_success = 0,
  rocblas_status_not_implemented = 2,
  rocblas_status_internal_error = 6,
  rocblas_status_perf_degraded,
  rocblas_status_size_increased = 9,
  rocblas_status_size_unchanged,
};
enum rocblas_operation {
  rocblas_operation_none = 'N',
  rocblas_operation_transpose = 'T',
  rocblas_operation_conjugate_transpose = 'C',
};
enum rocblas_fill { rocblas_fill_lower = 'L', rocblas_fill_upper = 'U' };
enum rocblas_diagonal { rocblas_diagonal_non_unit = 'N', rocblas_diagonal_unit = 'U' };
enum rocblas_side { rocblas_side_left = 'L' };

// Gives a template the four names that a library has for it.
#define AMD_DOUBLE(library, real, complex)                                                    \
  inline constexpr auto library##_s##real = doubles::library::real<float>;                    \
  inline constexpr auto library##_d##real = doubles::library::real<double>;                   \
  inline constexpr auto library##_c##complex = doubles::library::real<rocblas_float_complex>; \
  inline constexpr auto library##_z##complex = doubles::library::real<rocblas_double_complex>

namespace doubles {

inline rocblas_status outcome_of(const std::string& call) {
  return is_sabotaged(call) ? rocblas_status_internal_error : rocblas_status_success;
}

struct AmdHandle : Handle {
  std::optional<size_t> query;  // during a query, the most workspace that any call wants
  char* workspace = nullptr;
  size_t workspace_bytes = 0;

  rocblas_status submit(const std::string& name, int size, int count, Work work) {
    if (const auto status = outcome_of((query ? "query" : name) + " " + std::to_string(count))) {
      return status;
    }
    const size_t needed = workspace_for(size, count);
    if (query) {
      query = std::max(*query, needed);
      return rocblas_status_size_increased;
    }
    enqueue(using_workspace(workspace, workspace_bytes, needed, std::move(work)));
    return rocblas_status_success;
  }
};

namespace rocblas {

template <class T>
rocblas_status trsm_strided_batched(AmdHandle* handle, rocblas_side side, rocblas_fill fill,
                                    rocblas_operation operation, rocblas_diagonal diagonal, int m,
                                    int n, const T* alpha, const T* a, int lda,
                                    rocblas_stride a_stride, T* b, int ldb, rocblas_stride b_stride,
                                    int count) {
  return handle->submit("trsm", m, count,
                        trsm(side, fill, operation, diagonal, m, n, alpha,
                             strided(a, lda, a_stride), strided(b, ldb, b_stride), count));
}

}  // namespace rocblas
}  // namespace doubles

using rocblas_handle = doubles::AmdHandle*;
AMD_DOUBLE(rocblas, trsm_strided_batched, trsm_strided_batched);

inline const char* rocblas_status_to_string(rocblas_status) {
  return "rocblas_status_internal_error";
}

inline rocblas_status rocblas_create_handle(rocblas_handle* handle) {
  if (const auto status = doubles::outcome_of("create")) return status;
  *handle = new doubles::AmdHandle;
  doubles::count_new_handle();
  return rocblas_status_success;
}

inline rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream) {
  handle->stream = stream;
  return doubles::outcome_of("set_stream");
}

inline rocblas_status rocblas_set_workspace(rocblas_handle handle, void* data, size_t bytes) {
  handle->workspace = static_cast<char*>(data);
  handle->workspace_bytes = bytes;
  return doubles::outcome_of("set_workspace");
}

inline rocblas_status rocblas_start_device_memory_size_query(rocblas_handle handle) {
  doubles::expect(!handle->query, "an earlier workspace query was never ended");
  if (const auto status = doubles::outcome_of("start_query")) return status;
  handle->query = 0;
  return rocblas_status_success;
}

inline rocblas_status rocblas_stop_device_memory_size_query(rocblas_handle handle, size_t* bytes) {
  doubles::expect(handle->query.has_value(), "no workspace query was started");
  *bytes = std::exchange(handle->query, std::nullopt).value_or(0);
  return doubles::outcome_of("stop_query");
}
