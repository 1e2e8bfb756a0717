// From XLA's thread pool to a handler's body, and from its exceptions to an error for XLA.
#pragma once

#include <new>
#include <string>
#include <utility>

#include "calls/buffers.h"
#include "core/too_large.h"
#include "cpu/interpreter.h"
#include "cpu/threads.h"

namespace jax_sla {

// A handler gets XLA's thread pool, and `guarded` learns which run of a program the call is part
// of.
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

inline auto with_pool() { return ffi::Ffi::Bind().Ctx<PoolAndRun>(); }

template <class Body>
ffi::Error guarded(ffi::ThreadPool& pool, const Body& body) {
  const auto error = [](ffi::ErrorCode code, const char* what) {
    return ffi::Error(code, std::string("jax_sla: ") + what);
  };
  try {
    const Interruptible call = interruptible_call(PoolAndRun::run);
    body(Threads(static_cast<int>(pool.num_threads()),
                 [&](std::function<void()> task) { pool.Schedule(std::move(task)); }));
    return ffi::Error::Success();
  } catch (const Interrupted& interrupt) {
    return error(ffi::ErrorCode::kCancelled, interrupt.what());
  } catch (const TooLarge& refusal) {
    return error(ffi::ErrorCode::kResourceExhausted, refusal.what());
  } catch (const std::bad_alloc&) {
    return error(ffi::ErrorCode::kResourceExhausted, "out of memory for the workspace");
  } catch (const std::exception& problem) {
    return error(ffi::ErrorCode::kInvalidArgument, problem.what());
  }
}

}  // namespace jax_sla
