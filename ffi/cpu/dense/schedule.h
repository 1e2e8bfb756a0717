#pragma once

#include "cpu/dense/job.h"
#include "cpu/instruction_sets.h"
#include "cpu/threads.h"

namespace jax_sla {

// The quickest way to run a job within `memory` bytes of workspace. Throws TooLarge if even one
// matrix on one thread does not fit.
Scheduled<DenseSchedule> choose_schedule(const DenseJob& job, const Threads& threads,
                                         double memory);

}  // namespace jax_sla
