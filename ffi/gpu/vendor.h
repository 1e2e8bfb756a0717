// One set of names for the CUDA and HIP runtimes. The build defines JAX_SLA_CUDA or JAX_SLA_ROCM.
#pragma once

#if defined(JAX_SLA_CUDA)
#include <cuda_runtime.h>
#define JAX_SLA_RUNTIME(name) cuda##name
#elif defined(JAX_SLA_ROCM)
#include <hip/hip_runtime.h>
#define JAX_SLA_RUNTIME(name) hip##name
#else
#error "Define JAX_SLA_CUDA or JAX_SLA_ROCM."
#endif

#include <climits>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace jax_sla::gpu {

using Stream = JAX_SLA_RUNTIME(Stream_t);

// A call into the vendor's runtime or libraries has failed.
class VendorError : public std::runtime_error {
 public:
  VendorError(const std::string& call, const std::string& status, int code)
      : std::runtime_error(call + " failed with " + status + " (" + std::to_string(code) + ")") {}
};

inline void check(const char* call, JAX_SLA_RUNTIME(Error_t) status) {
  if (status != JAX_SLA_RUNTIME(Success)) {
    throw VendorError(call, JAX_SLA_RUNTIME(GetErrorName)(status), status);
  }
}

// A size as the 32-bit integer that the vendors' libraries take.
inline int narrow(int64_t size, const char* what) {
  if (size < 0 || size > INT_MAX) {
    throw std::invalid_argument(std::string(what) + " is " + std::to_string(size) +
                                ", and the GPU's libraries take at most " +
                                std::to_string(INT_MAX));
  }
  return static_cast<int>(size);
}

inline int current_device() {
  int ordinal = 0;
  check("finding the device", JAX_SLA_RUNTIME(GetDevice)(&ordinal));
  return ordinal;
}

#if defined(JAX_SLA_CUDA)
inline constexpr auto kProcessors = cudaDevAttrMultiProcessorCount, kWarpSize = cudaDevAttrWarpSize,
                      kBlockThreads = cudaDevAttrMaxThreadsPerBlock,
                      kBlockSharedBytes = cudaDevAttrMaxSharedMemoryPerBlockOptin;
#else
inline constexpr auto kProcessors = hipDeviceAttributeMultiprocessorCount,
                      kWarpSize = hipDeviceAttributeWarpSize,
                      kBlockThreads = hipDeviceAttributeMaxThreadsPerBlock,
                      kBlockSharedBytes = hipDeviceAttributeMaxSharedMemoryPerBlock;
#endif

inline int device_attribute(decltype(kProcessors) attribute) {
  int value = 0;
  check("asking about the device",
        JAX_SLA_RUNTIME(DeviceGetAttribute)(&value, attribute, current_device()));
  return value;
}

// These two only queue their work.

template <class T>
void copy(Stream stream, const T* from, size_t count, T* to) {
  if (count == 0 || from == to) return;
  check("a copy on the device",
        JAX_SLA_RUNTIME(MemcpyAsync)(to, from, count * sizeof(T),
                                     JAX_SLA_RUNTIME(MemcpyDeviceToDevice), stream));
}

template <class T>
void set_to_zero(Stream stream, T* values, size_t count) {
  if (count == 0) return;
  check("clearing memory", JAX_SLA_RUNTIME(MemsetAsync)(values, 0, count * sizeof(T), stream));
}

}  // namespace jax_sla::gpu
