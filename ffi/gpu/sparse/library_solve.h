// Queues a checked direct solve by the vendor's library. `pattern` is a hash of the job's plan, and
// `factor_size` estimates the numbers in one member's factor.
#pragma once

#include "core/thread_block/job.h"
#include "gpu/device.h"

namespace jax_sla::gpu {

void solve_by_library(Device& device, const ThreadBlockJob& job, uint64_t pattern,
                      int64_t factor_size);

}  // namespace jax_sla::gpu
