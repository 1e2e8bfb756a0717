// A test double of the HIP runtime.
#pragma once

#include <utility>

#include "runtime.h"

using hipError_t = doubles::Error;
using hipStream_t = doubles::Queue*;
inline constexpr auto hipSuccess = doubles::kSuccess;
inline constexpr auto hipMemcpyDeviceToDevice = doubles::kDeviceToDevice;
inline constexpr auto hipGetErrorName = doubles::error_name;
inline constexpr auto hipGetDevice = doubles::get_device;
inline constexpr auto hipMemcpyAsync = doubles::copy_async;
inline constexpr auto hipMemsetAsync = doubles::set_async;
inline constexpr auto hipDeviceGetAttribute = doubles::get_attribute;
inline constexpr auto hipDeviceAttributeMultiprocessorCount = doubles::kProcessors;
inline constexpr auto hipDeviceAttributeWarpSize = doubles::kWarpSize;
inline constexpr auto hipDeviceAttributeMaxThreadsPerBlock = doubles::kThreads;
inline constexpr auto hipDeviceAttributeMaxSharedMemoryPerBlock = doubles::kSharedBytes;
inline constexpr auto __shfl_xor = doubles::exchange;

inline hipError_t hipRuntimeGetVersion(int* version) {
  *version = doubles::has_faults() ? 70253211 : 71460850;  // 7.2 and 7.14
  return hipSuccess;
}

// It starts as some other library might have left it.
inline thread_local hipError_t last_hip_error = doubles::kLaunchFailure;

inline hipError_t hipGetLastError() { return std::exchange(last_hip_error, hipSuccess); }

template <class... Arguments>
void hipLaunchKernelGGL(void (*kernel)(Arguments...), dim3 grid, dim3 block, size_t bytes,
                        hipStream_t stream, Arguments... arguments) {
  const hipError_t status = doubles::launch(kernel, grid, block, bytes, stream, arguments...);
  if (status != hipSuccess) last_hip_error = status;
}
