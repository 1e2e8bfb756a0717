#pragma once

#include "core/analysis/lists.h"

namespace jax_sla {

// The aggregate of each node of a symmetric graph, or kNone if it has no neighbour. An aggregate is
// a node with its neighbours, and some of theirs (Vanek, Mandel and Brezina). A node that is left
// over joins the aggregate of the first in its list that has one.
Indices aggregate(std::span<const int32_t> start, std::span<const int32_t> neighbours);

}  // namespace jax_sla
