// A test double of the CUDA runtime.
#pragma once

#include <algorithm>
#include <utility>

#include "runtime.h"

using cudaError_t = doubles::Error;
using cudaStream_t = doubles::Queue*;
inline constexpr auto cudaSuccess = doubles::kSuccess;
inline constexpr auto cudaMemcpyDeviceToDevice = doubles::kDeviceToDevice;
inline constexpr auto cudaGetErrorName = doubles::error_name;
inline constexpr auto cudaGetDevice = doubles::get_device;
inline constexpr auto cudaMemcpyAsync = doubles::copy_async;
inline constexpr auto cudaMemsetAsync = doubles::set_async;
inline constexpr auto cudaDeviceGetAttribute = doubles::get_attribute;
inline constexpr auto cudaDevAttrMultiProcessorCount = doubles::kProcessors;
inline constexpr auto cudaDevAttrWarpSize = doubles::kWarpSize;
inline constexpr auto cudaDevAttrMaxThreadsPerBlock = doubles::kThreads;
inline constexpr auto cudaDevAttrMaxSharedMemoryPerBlockOptin = doubles::kSharedBytes;
inline constexpr auto cudaFuncAttributeMaxDynamicSharedMemorySize = doubles::kSharedBytes;

inline uint32_t __shfl_xor_sync(uint32_t, uint32_t word, int bits) {
  return doubles::exchange(word, bits);
}

// What the next launch of this thread may have.
inline thread_local size_t allowed_shared_bytes = 0;

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, doubles::Attribute, int bytes) {
  if (doubles::is_sabotaged("allow")) return doubles::kLaunchFailure;
  allowed_shared_bytes = bytes;
  return cudaSuccess;
}

template <class... Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments...), dim3 grid, dim3 block, void** addresses,
                             size_t bytes, cudaStream_t stream) {
  doubles::expect(bytes <= std::max<size_t>(std::exchange(allowed_shared_bytes, 0), 48 * 1024),
                  "a kernel has not been allowed so much shared memory");
  return [&]<size_t... k>(std::index_sequence<k...>) {
    return doubles::launch(kernel, grid, block, bytes, stream,
                           *static_cast<Arguments*>(addresses[k])...);
  }(std::index_sequence_for<Arguments...>());
}
