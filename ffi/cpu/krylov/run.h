// Runs a Krylov job to its end within `memory` bytes of workspace, or throws TooLarge.
#pragma once

#include "cpu/krylov/job.h"
#include "cpu/threads.h"

namespace jax_sla {

void run_krylov(const KrylovJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
