#pragma once

#include "cpu/direct/job.h"
#include "cpu/threads.h"

namespace jax_sla {

// Runs a job to its end within `memory` bytes of workspace: the static pivots, then pivoting for
// the systems that need it, then the policy for those that failed.
void run_direct(const DirectJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
