#pragma once

#include "cpu/krylov/job.h"
#include "cpu/threads.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// Leaves each system's last iterate and status, or each matrix's preconditioner.
void run_krylov_groups(const KrylovJob& job, const KrylovSchedule& schedule,
                       const Threads& threads);

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
