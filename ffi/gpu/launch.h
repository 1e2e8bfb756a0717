// Starting kernels. Only files that the device compiler sees include this.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/vendor.h"

#define JAX_SLA_IN_KERNEL [[gnu::always_inline]] __device__ inline

// For a kernel's argument whose address is taken, which would otherwise be copied to the stack.
#if defined(__CUDACC__)
#define JAX_SLA_IN_PLACE const __grid_constant__
#else
#define JAX_SLA_IN_PLACE const
#endif

namespace jax_sla::gpu {

extern __shared__ __attribute__((aligned(16))) char shared_memory[];

// The shared memory that every device gives a thread block without being asked.
inline constexpr int64_t kMostSharedBytes = 48 * 1024;

// NVIDIA's compiler does not take its own `warpSize` for a constant.
__device__ inline int warp_size() {
#if defined(__CUDACC__)
  return 32;
#else
  return warpSize;
#endif
}

// The word of the thread whose number differs in these bits. The whole warp must call it.
__device__ inline uint32_t exchange_in_warp(uint32_t word, int bits) {
#if defined(JAX_SLA_CUDA)
  return __shfl_xor_sync(~0u, word, bits);
#else
  return __shfl_xor(word, bits);
#endif
}

struct Grid {
  unsigned blocks, threads;
  size_t shared_bytes = 0;
};

template <class... Arguments>
void launch(Stream stream, Grid grid, void (*kernel)(Arguments...), Arguments... arguments) {
  const auto [blocks, threads, bytes] = grid;
#if defined(JAX_SLA_CUDA)
  if (bytes > kMostSharedBytes) {  // always the device's limit, since other threads launch it too
    check("allowing a kernel more shared memory",
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               device_attribute(kBlockSharedBytes)));
  }
  void* addresses[] = {&arguments...};
  check("a kernel launch", cudaLaunchKernel(kernel, blocks, threads, addresses, bytes, stream));
#else
  static_cast<void>(hipGetLastError());  // forgets any error of an earlier caller on this thread
  hipLaunchKernelGGL(kernel, blocks, threads, bytes, stream, arguments...);
  check("a kernel launch", hipGetLastError());
#endif
}

template <class Body>
__global__ void for_each_kernel(int64_t count, Body body) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) body(i);
}

// Queues body(i) for each i below `count`, in any order. Neighbouring threads get neighbouring i.
template <class Body>
void for_each(Stream stream, int64_t count, Body body) {
  constexpr int64_t kThreads = 128, kMostBlocks = 4096;
  if (count == 0) return;
  const int64_t blocks = std::min((count + kThreads - 1) / kThreads, kMostBlocks);
  launch(stream, {static_cast<unsigned>(blocks), kThreads}, for_each_kernel<Body>, count, body);
}

}  // namespace jax_sla::gpu
