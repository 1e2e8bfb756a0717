// Groups the nodes of a graph into the aggregates of a multigrid level.
#pragma once

#include "core/analysis/lists.h"

namespace jax_sla {

// Returns each node's aggregate in a symmetric graph, or kNone if it has no neighbour. An aggregate
// starts as a node with its neighbours (Vanek, Mandel and Brezina). A node that is left over joins
// the aggregate of its first neighbour that has one.
Indices aggregate(std::span<const int32_t> start, std::span<const int32_t> neighbours);

}  // namespace jax_sla
