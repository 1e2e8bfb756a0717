// Greedy orderings that keep the fill of a sparse factor low.
#pragma once

#include "core/analysis/lists.h"

namespace jax_sla {

// What the greedy ordering minimises at each step.
enum class PivotScore {
  kDegree,    // approximate external degree (Amestoy, Davis and Duff)
  kMeanFill,  // approximate new fill per eliminated node (Rothberg and Eisenstat)
};

// An elimination order with little fill for an undirected graph without loops.
Indices minimum_degree_order(const Lists& graph, PivotScore score);

// The same for the graph of A^T A, without forming it. That bounds the fill of a square A under any
// exchange of rows (George and Ng).
Indices column_order(const Lists& columns);

}  // namespace jax_sla
