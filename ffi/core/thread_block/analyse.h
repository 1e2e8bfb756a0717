// From the analyses that a CPU uses to a `ThreadBlockPlan`.
#pragma once

#include "core/thread_block/plan.h"

namespace jax_sla {

FlatThreadBlockPlan krylov_thread_block_plan(const RowPlan& rows);

// The tables for our own kernel, for a library that analyses by itself, or for one that takes the
// pattern of our factors: of both, or of the lower one.
enum class FactorTables : int32_t { kLevels, kOwnAnalysis, kFilledPattern, kFilledTriangle };

// `plan` is the analysis of this pattern, and is not dense. Throws TooLarge.
FlatThreadBlockPlan direct_thread_block_plan(const Plan& plan, std::span<const int32_t> row,
                                             std::span<const int32_t> column, FactorTables tables);

}  // namespace jax_sla
