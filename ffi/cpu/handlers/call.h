// From XLA's thread pool to a handler's body, and from its exceptions to an error for XLA.
#pragma once

#include <new>
#include <string>
#include <utility>

#include "calls/buffers.h"
#include "core/too_large.h"
#include "cpu/threads.h"

namespace jax_sla {

inline auto with_pool() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

template <class Body>
ffi::Error guarded(ffi::ThreadPool& pool, const Body& body) {
  const auto error = [](ffi::ErrorCode code, const char* what) {
    return ffi::Error(code, std::string("jax_sla: ") + what);
  };
  try {
    body(Threads(static_cast<int>(pool.num_threads()),
                 [&](std::function<void()> task) { pool.Schedule(std::move(task)); }));
    return ffi::Error::Success();
  } catch (const TooLarge& refusal) {
    return error(ffi::ErrorCode::kResourceExhausted, refusal.what());
  } catch (const std::bad_alloc&) {
    return error(ffi::ErrorCode::kResourceExhausted, "out of memory for the workspace");
  } catch (const std::exception& problem) {
    return error(ffi::ErrorCode::kInvalidArgument, problem.what());
  }
}

}  // namespace jax_sla
