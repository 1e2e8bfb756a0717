// Computes a determinant again if its error bound is too large, since refinement cannot mend it and
// the bound may be far too high. Single precision is redone in double. Double is redone for nearby
// matrices, which measures the error, and if that is too large, in twice the precision. What is
// still too inaccurate gets kIllConditioned.
#pragma once

#include "cpu/direct/job.h"

namespace jax_sla {

void review_determinants(const DirectJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
