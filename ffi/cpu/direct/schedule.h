// Finds the quickest way to spread a direct job over lanes and threads within `memory` bytes of
// workspace. It throws TooLarge if even one lane on one thread does not fit.
#pragma once

#include "cpu/direct/job.h"
#include "cpu/instruction_sets.h"
#include "cpu/threads.h"

namespace jax_sla {

Scheduled<DirectSchedule> choose_schedule(const DirectJob& job, const Threads& threads,
                                          double memory);

}  // namespace jax_sla
