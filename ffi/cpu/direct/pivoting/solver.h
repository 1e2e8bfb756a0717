// The solves and determinants for which the plan's static pivots were not good enough.
#pragma once

#include "cpu/direct/job.h"

namespace jax_sla {

// Gives a final status to each system marked Status::kNeedsPivoting, by factoring its matrix
// again with threshold pivoting in at most `memory` bytes.
void run_with_pivoting(const DirectJob& job, const Threads& threads, double memory);
void find_determinants_with_pivoting(const DirectJob& job, const Threads& threads, double memory);

// Computes a determinant again if its error bound is too large, since refinement cannot mend it and
// the bound may be far too high. Single precision is redone in double. Double is redone for nearby
// matrices, which measures the error, and if that is too large, in twice the precision. What is
// still too inaccurate gets kIllConditioned.
void review_determinants(const DirectJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
