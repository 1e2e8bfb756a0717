// The entry points of the dense and Krylov kernels, which exist once for each instruction set.
#pragma once

#include "cpu/dense/job.h"
#include "cpu/direct/job.h"
#include "cpu/krylov/job.h"

namespace jax_sla::inline JAX_SLA_TARGET {

void run_dense_groups(const DenseJob& job, const DenseSchedule& schedule, const Threads& threads);

// The fast path of a direct solve whose plan is dense.
void run_dense_solves(const DirectJob& job, const DirectSchedule& schedule, const Threads& threads);

// The same for sparse matrices that are taken one at a time.
void run_single_solves(const DirectJob& job, const DirectSchedule& schedule,
                       const Threads& threads);
void solve_one(const OneSolve& solve, const Threads& threads, int workers);
// Each worker takes whole members, and has so many helpers, itself included.
void run_filter(const FilterJob& job, const Threads& threads, int workers, int helpers);
void run_measure(const MeasureJob& job, const Threads& threads, int workers, int helpers);

// Leaves each system's last iterate and status, or each matrix's preconditioner.
void run_krylov_groups(const KrylovJob& job, const KrylovSchedule& schedule,
                       const Threads& threads);

}  // namespace jax_sla::inline JAX_SLA_TARGET
