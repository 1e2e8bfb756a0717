// The entry point of the attention kernels, which exists once for each instruction set.
#pragma once

#include "core/number.h"
#include "cpu/instruction_sets.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

void run_tasks(const Job& job, const Schedule& schedule, const Threads& threads);

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
