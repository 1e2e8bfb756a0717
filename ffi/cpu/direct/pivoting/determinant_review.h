#pragma once

#include "cpu/direct/job.h"
#include "cpu/threads.h"

namespace jax_sla {

// Refinement cannot mend a determinant, and the bound on its error may be far too high. So those
// whose bound is too large are found again: from single precision in double, and in double for
// nearby matrices, which measures the error. Where that is too large, elimination in twice the
// precision has a last try. What is still too inaccurate gets kIllConditioned.
void review_determinants(const DirectJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
