#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/analysis/pivot_order.h"

namespace jax_sla {

// Which kernels a plan is for. The values are shared with `_matrix/analysis.py`.
enum class Kernels : int32_t { kBest, kLanes, kDense, kBlocked };

// The flat `Plan` for an n x n pattern whose indices lie in [0, n). Throws TooLarge if one
// triangular factor would have more than `max_entries` entries.
std::vector<int32_t> analyse(std::span<const int32_t> row, std::span<const int32_t> column,
                             int32_t n, bool symmetric, int64_t max_entries,
                             Kernels kernels = Kernels::kBest, const Dissect& dissect = nullptr);

// The flat `Plan` for whole n x n matrices.
std::vector<int32_t> dense_plan(int32_t n);

}  // namespace jax_sla
