// A test double of the CUDA runtime.
#pragma once

#include "runtime.h"

#define CUDART_VERSION 13000
using cudaError_t = doubles::Error;
using cudaStream_t = doubles::Queue*;
inline constexpr auto cudaSuccess = doubles::kSuccess;
inline constexpr auto cudaMemcpyDeviceToDevice = doubles::kDeviceToDevice;
inline constexpr auto cudaGetErrorName = doubles::error_name;
inline constexpr auto cudaGetDevice = doubles::get_device;
inline constexpr auto cudaMemcpyAsync = doubles::copy_async;
inline constexpr auto cudaMemsetAsync = doubles::set_async;

template <class... Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments...), dim3 grid, dim3 block, void** addresses,
                             size_t bytes, cudaStream_t stream) {
  return [&]<size_t... k>(std::index_sequence<k...>) {
    return doubles::launch(kernel, grid, block, bytes, stream,
                           *static_cast<Arguments*>(addresses[k])...);
  }(std::index_sequence_for<Arguments...>());
}
