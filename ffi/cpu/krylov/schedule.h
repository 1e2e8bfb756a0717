// Finds the quickest way to spread a Krylov job over lanes and threads within `memory` bytes of
// workspace. It throws TooLarge if even one lane on one thread does not fit.
#pragma once

#include "cpu/instruction_sets.h"
#include "cpu/krylov/job.h"
#include "cpu/threads.h"

namespace jax_sla {

Scheduled<KrylovSchedule> choose_schedule(const KrylovJob& job, const Threads& threads,
                                          double memory);

}  // namespace jax_sla
