// From XLA's call frame to a handler's body, and from its exceptions to an error for XLA.
#pragma once

#include <optional>
#include <string>

#include "calls/buffers.h"
#include "gpu/dense/number.h"
#include "gpu/device.h"
#include "gpu/handlers/handlers.h"

namespace jax_sla::gpu {

struct Call {
  Device device;
  ffi::RemainingArgs operands;
  ffi::RemainingRets results;
  ffi::Dictionary attributes;

  Input operand(size_t k) const { return required(operands.get<Input>(k)); }
  Input result(size_t k) const { return *required(results.get<Input>(k)); }
  bool flag(const char* name) const { return jax_sla::flag(attributes, name); }
  int64_t size(const char* name) const { return ranged<int64_t>(attributes, name, 0, INT64_MAX); }
};

class OutOfScratch : public std::runtime_error {
 public:
  explicit OutOfScratch(size_t bytes)
      : std::runtime_error("the GPU has no room for a workspace of " + std::to_string(bytes) +
                           " bytes; split the batch with `jax.lax.map`") {}
};

template <class Work>
ffi::Error guarded(const Work& work) {
  const auto error = [](ffi::ErrorCode code, const std::exception& problem) {
    return ffi::Error(code, std::string("jax_sla: ") + problem.what());
  };
  try {
    work();
    return ffi::Error::Success();
  } catch (const OutOfScratch& problem) {
    return error(ffi::ErrorCode::kResourceExhausted, problem);
  } catch (const std::invalid_argument& problem) {
    return error(ffi::ErrorCode::kInvalidArgument, problem);
  } catch (const std::exception& problem) {
    return error(ffi::ErrorCode::kInternal, problem);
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
    Call call{Device(stream, allocate), operands, results, attributes};
    with_dtype(dtype_of(call.operand(0)),
               [&]<class T>() { Body{}.template operator()<Aligned<T>>(call); });
  });
}

// `Body` is a lambda without captures: `[]<class T>(Call&) { ... }`.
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
  return guarded([&] { Body{}(Call{Device(stream, nullptr), operands, results, attributes}); });
}

// For a `[](const Call&) { ... }` that only launches kernels, which XLA may capture in a graph.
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
