// Runs a direct job to its end within `memory` bytes of workspace: first on static pivots, then
// with pivoting for the systems that need it, and last the `FailureFill` of those that failed.
#pragma once

#include "cpu/direct/job.h"
#include "cpu/threads.h"

namespace jax_sla {

void run_direct(const DirectJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
