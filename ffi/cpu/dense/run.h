#pragma once

#include "cpu/dense/job.h"
#include "cpu/threads.h"

namespace jax_sla {

// Runs a whole job in at most `memory` bytes of workspace.
void run_dense(const DenseJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
