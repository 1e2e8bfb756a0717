// From XLA's call frame to a handler's body, and from its exceptions to an error for XLA.
#pragma once

#include <optional>
#include <string>

#include "calls/buffers.h"
#include "gpu/dense/number.h"
#include "gpu/device.h"
#include "gpu/handlers/handlers.h"

namespace jax_sla::gpu {

struct DeviceCall : Call {
  Device device;
};

class OutOfScratch : public std::runtime_error {
 public:
  explicit OutOfScratch(size_t bytes)
      : std::runtime_error("the GPU has no room for a workspace of " + std::to_string(bytes) +
                           " bytes; split the batch with `jax.lax.map`") {}
};

template <class Work>
ffi::Error guarded(const Work& work) {
  try {
    work();
    return ffi::Error::Success();
  } catch (const OutOfScratch& problem) {
    return error_for_xla(ffi::ErrorCode::kResourceExhausted, problem.what());
  } catch (const std::invalid_argument& problem) {
    return error_for_xla(ffi::ErrorCode::kInvalidArgument, problem.what());
  } catch (const std::exception& problem) {
    return error_for_xla(ffi::ErrorCode::kInternal, problem.what());
  }
}

// Calls `Body{}.operator()<T>(call)` for the dtype of the first operand.
template <class Body>
ffi::Error run(Stream stream, ffi::ScratchAllocator scratch, ffi::RemainingArgs operands,
               ffi::RemainingRets results, ffi::Dictionary attributes) {
  const auto allocate = [&](size_t bytes) {
    constexpr size_t kAlignment = 16;  // of our widest type; XLA aligns to 256 bytes anyway
    const std::optional<void*> block = scratch.Allocate(bytes, kAlignment);
    if (!block || !*block) throw OutOfScratch(bytes);
    return *block;
  };
  return guarded([&] {
    DeviceCall call{{operands, results, attributes}, Device(stream, allocate)};
    with_dtype(dtype_of(call.operand(0)),
               [&]<class T>() { Body{}.template operator()<Aligned<T>>(call); });
  });
}

// `Body` is a lambda without captures: `[]<class T>(DeviceCall&) { ... }`.
template <class Body>
NamedHandler handler(const char* name, Body) {
  // clang-format off
  XLA_FFI_DEFINE_HANDLER(kHandler, run<Body>,
      ffi::Ffi::Bind().Ctx<ffi::PlatformStream<Stream>>().Ctx<ffi::ScratchAllocator>()
          .RemainingArgs().RemainingRets().Attrs());
  // clang-format on
  return {name, kHandler};
}

template <class Body>
ffi::Error run_without_scratch(Stream stream, ffi::RemainingArgs operands,
                               ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded(
      [&] { Body{}(DeviceCall{{operands, results, attributes}, Device(stream, nullptr)}); });
}

// For a `Body` that only launches kernels, which XLA may capture in a graph. It gets no dtype.
template <class Body>
NamedHandler capturable(const char* name, Body) {
  // clang-format off
  XLA_FFI_DEFINE_HANDLER(kHandler, run_without_scratch<Body>,
      ffi::Ffi::Bind().Ctx<ffi::PlatformStream<Stream>>().RemainingArgs().RemainingRets().Attrs(),
      {ffi::Traits::kCmdBufferCompatible});
  // clang-format on
  return {name, kHandler};
}

}  // namespace jax_sla::gpu
