// From the analyses that a CPU uses to a `BlockPlan`.
#pragma once

#include "core/block/plan.h"

namespace jax_sla {

FlatBlockPlan krylov_block_plan(const RowPlan& rows);

// Who factors. The values are shared with `_sparse/block_kernels.py`.
enum class Factorer : int32_t { kLevels, kOwnAnalysis, kFilledPattern, kFilledTriangle };

// `plan` is the analysis of this pattern, and is not dense. Throws TooLarge.
FlatBlockPlan direct_block_plan(const Plan& plan, std::span<const int32_t> row,
                                std::span<const int32_t> column, Factorer factorer);

}  // namespace jax_sla
