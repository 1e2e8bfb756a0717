// The two steps from a square pattern, whose indices lie in [0, n), to a flat `Plan`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/analysis/pivot_order.h"

namespace jax_sla {

// The first step tells the fill and the work of a factor, on which the choice of kernel rests.
PivotOrder analyse(std::span<const int32_t> row, std::span<const int32_t> column, int32_t n,
                   Freedom freedom, const Dissect& dissect = nullptr);

// These throw TooLarge if one triangular factor would have more than `max_entries` entries.
std::vector<int32_t> sparse_plan(std::span<const int32_t> row, std::span<const int32_t> column,
                                 PivotOrder pivots, bool is_blocked, int64_t max_entries);
std::vector<int32_t> scattered_plan(std::span<const int32_t> row, std::span<const int32_t> column,
                                    int32_t n, int64_t max_entries);

// The plan for whole n x n matrices.
std::vector<int32_t> dense_plan(int32_t n);

}  // namespace jax_sla
