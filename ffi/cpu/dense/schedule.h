// Finds the quickest way to run a dense job within `memory` bytes of workspace. It throws TooLarge
// if even one matrix on one thread does not fit.
#pragma once

#include "cpu/dense/job.h"
#include "cpu/instruction_sets.h"
#include "cpu/threads.h"

namespace jax_sla {

Scheduled<DenseSchedule> choose_schedule(const DenseJob& job, const Threads& threads,
                                         double memory);

}  // namespace jax_sla
