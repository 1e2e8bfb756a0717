// Starting kernels. Only files that the device compiler sees include this.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/vendor.h"

namespace jax_sla::gpu {

struct Grid {
  unsigned blocks, threads;
  size_t shared_bytes = 0;
};

template <class... Arguments>
void launch(Stream stream, Grid grid, void (*kernel)(Arguments...), Arguments... arguments) {
  const auto [blocks, threads, bytes] = grid;
#if defined(JAX_SLA_CUDA)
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
