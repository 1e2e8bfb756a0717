// From XLA's thread pool to a handler's body, and from its exceptions to an error for XLA.
#pragma once

#include <new>
#include <utility>

#include "calls/buffers.h"
#include "core/too_large.h"
#include "cpu/interpreter.h"
#include "cpu/memory.h"
#include "cpu/threads.h"

namespace jax_sla {

// Decodes XLA's thread pool, and notes which run of a program the call is part of.
struct PoolAndRun {
  static inline thread_local int64_t run = 0;
};

}  // namespace jax_sla

template <>
struct xla::ffi::CtxDecoding<jax_sla::PoolAndRun> {
  using Type = ThreadPool;

  static std::optional<Type> Decode(const XLA_FFI_Api* api, auto* call, DiagnosticEngine& errors) {
    jax_sla::PoolAndRun::run =
        CtxDecoding<RunId>::Decode(api, call, errors).value_or(RunId{}).run_id;
    return CtxDecoding<ThreadPool>::Decode(api, call, errors);
  }
};

namespace jax_sla {

// Runs `kBody(call, threads)`.
template <auto kBody>
ffi::Error guarded(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   ffi::Dictionary attributes) {
  try {
    const Interruptible call = interruptible_call(PoolAndRun::run);
    if (results.size() > 0) {
      const Input first = *required(results.get<Input>(0));
      advise_large_pages(first.untyped_data(), first.size_bytes());
    }
    kBody(Call{operands, results, attributes},
          Threads(static_cast<int>(pool.num_threads()),
                  [&](std::function<void()> task) { pool.Schedule(std::move(task)); }));
    return ffi::Error::Success();
  } catch (const Interrupted& interrupt) {
    return error_for_xla(ffi::ErrorCode::kCancelled, interrupt.what());
  } catch (const TooLarge& refusal) {
    return error_for_xla(ffi::ErrorCode::kResourceExhausted, refusal.what());
  } catch (const std::bad_alloc&) {
    return error_for_xla(ffi::ErrorCode::kResourceExhausted, "out of memory for the workspace");
  } catch (const std::exception& problem) {
    return error_for_xla(ffi::ErrorCode::kInvalidArgument, problem.what());
  }
}

template <auto kBody>
XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  static const auto* const bound = ffi::Ffi::Bind()
                                       .Ctx<PoolAndRun>()
                                       .RemainingArgs()
                                       .RemainingRets()
                                       .Attrs()
                                       .To(guarded<kBody>)
                                       .release();
  return bound->Call(frame);
}

}  // namespace jax_sla
