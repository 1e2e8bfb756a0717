// Runs a dense job to its end, in at most `memory` bytes of workspace.
#pragma once

#include "cpu/dense/job.h"
#include "cpu/threads.h"

namespace jax_sla {

void run_dense(const DenseJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
