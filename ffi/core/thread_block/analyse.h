// From the analyses that a CPU uses to a `ThreadBlockPlan`.
#pragma once

#include "core/thread_block/plan.h"

namespace jax_sla {

FlatThreadBlockPlan krylov_block_plan(const RowPlan& rows);

// Who factors. The values are shared with `_matrix/thread_blocks.py`.
enum class FactorTables : int32_t { kLevels, kOwnAnalysis, kFilledPattern, kFilledTriangle };

// `plan` is the analysis of this pattern, and is not dense. Throws TooLarge.
FlatThreadBlockPlan direct_block_plan(const Plan& plan, std::span<const int32_t> row,
                                      std::span<const int32_t> column, FactorTables factorer);

}  // namespace jax_sla
