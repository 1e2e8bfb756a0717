// A test double of what the CUDA and HIP runtimes share. Kernels run thread by thread.
#pragma once

#include <climits>

#include "machine.h"

#define __host__
#define __device__
#define __global__
#define __shared__
#define __launch_bounds__(...)

struct dim3 {
  unsigned x;
  dim3(unsigned size = 1) : x(size) {}
};
inline thread_local dim3 gridDim, blockDim, blockIdx, threadIdx;

namespace doubles {

struct Properties {
  int processors, warp, threads;
};
// The real device is an H100 or an MI300X. On the small one, few systems reach every case.
#if defined(JAX_SLA_CUDA)
inline constexpr Properties kSmallDevice{1, 4, 8}, kRealDevice{132, 32, 1024};
inline constexpr int kDeviceSharedBytes = 227 * 1024;
#else
inline constexpr Properties kSmallDevice{2, 2, 6}, kRealDevice{304, 64, 1024};
inline constexpr int kDeviceSharedBytes = 64 * 1024;
#endif
const Properties& properties();
enum Attribute { kProcessors, kWarpSize, kThreads, kSharedBytes };

enum Error { kSuccess = 0, kLaunchFailure = 719 };
enum CopyKind { kDeviceToDevice = 3 };

inline const char* error_name(Error) { return "doubleErrorLaunchFailure"; }

inline Error get_device(int* ordinal) {
  *ordinal = current_device();
  return is_sabotaged("get_device") ? kLaunchFailure : kSuccess;
}

inline Error get_attribute(int* value, Attribute attribute, int device) {
  const auto [processors, warp, threads] = properties();
  const int all[] = {processors, warp, threads, kDeviceSharedBytes};
  *value = all[attribute];
  expect(device == current_device(), "it asks about another device");
  return is_sabotaged("attribute") ? kLaunchFailure : kSuccess;
}

inline Error copy_async(void* to, const void* from, size_t bytes, CopyKind, Queue* stream) {
  if (is_sabotaged("copy")) return kLaunchFailure;
  expect(is_on_device(from, bytes, Access::kRead) && is_on_device(to, bytes, Access::kWrite),
         "a copy leaves device memory");
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return kSuccess;
}

inline Error set_async(void* to, int value, size_t bytes, Queue* stream) {
  if (is_sabotaged("clear")) return kLaunchFailure;
  expect(is_on_device(to, bytes, Access::kWrite), "clearing leaves device memory");
  enqueue(stream, [=] { std::memset(to, value, bytes); });
  return kSuccess;
}

inline constexpr size_t kSharedGuardBytes = 4096;

// In `block.cc`. All threads of the block must make the same calls of the last three.
void run_block(size_t shared_bytes, const std::function<void()>& kernel);
void wait_for_block();
bool vote_in_block(bool vote);
uint32_t exchange(uint32_t word, int bits);

// Without shared memory, threads run last to first, which exposes those that rely on another.
template <class... Arguments>
Error launch(void (*kernel)(Arguments...), dim3 grid, dim3 block, size_t shared_bytes,
             Queue* stream, Arguments... arguments) {
  if (is_sabotaged("kernel")) return kLaunchFailure;
  note_launch(grid.x);
  expect(grid.x >= 1 && block.x >= 1 && block.x <= 1024 && uint64_t{grid.x} * block.x <= UINT_MAX,
         "a launch has an invalid configuration");
  expect(shared_bytes <= kDeviceSharedBytes, "a launch asks for too much shared memory");
  enqueue(stream, [=] {
    gridDim = grid;
    blockDim = block;
    for (blockIdx = grid; blockIdx.x-- > 0;) {
      if (shared_bytes > 0) {
        run_block(shared_bytes, [&] { kernel(arguments...); });
      } else {
        for (threadIdx = block; threadIdx.x-- > 0;) kernel(arguments...);
      }
    }
  });
  return kSuccess;
}

}  // namespace doubles

inline const int& warpSize = doubles::properties().warp;
inline void __syncthreads() { doubles::wait_for_block(); }
inline int __syncthreads_or(int vote) { return doubles::vote_in_block(vote); }
