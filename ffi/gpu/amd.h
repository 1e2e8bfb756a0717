// Calling rocBLAS and rocSOLVER, which share a handle: statuses, workspace and number types.
#pragma once

#include <rocblas/rocblas.h>
#include <rocsolver/rocsolver.h>

#include "gpu/device.h"
#include "gpu/library_types.h"

namespace jax_sla::gpu {

inline void check(const char* call, rocblas_status status) {
  if (status != rocblas_status_success && status != rocblas_status_perf_degraded) {
    throw VendorError(call, rocblas_status_to_string(status), status);
  }
}

JAX_SLA_DEFINE_HANDLE(RocblasHandle, rocblas_handle, rocblas_create_handle, rocblas_set_stream);

// Calls a routine twice: to learn how much workspace it wants, and then with that much scratch.
template <class Routine, class... Arguments>
void call_with_workspace(Device& device, const char* name, Routine routine,
                         Arguments... arguments) {
  const RocblasHandle handle(device.stream());
  size_t bytes = 0;
  check("starting a workspace query", rocblas_start_device_memory_size_query(handle));
  const rocblas_status asked = routine(handle, arguments...);
  check("ending a workspace query", rocblas_stop_device_memory_size_query(handle, &bytes));
  if (asked != rocblas_status_size_increased && asked != rocblas_status_size_unchanged) {
    check(name, asked);
  }
  check("rocblas_set_workspace", rocblas_set_workspace(handle, device.scratch<char>(bytes), bytes));
  check(name, routine(handle, arguments...));
}

template <class T>
auto* native(T* values) {
  return with_complex_types<rocblas_float_complex, rocblas_double_complex>(values);
}

}  // namespace jax_sla::gpu
