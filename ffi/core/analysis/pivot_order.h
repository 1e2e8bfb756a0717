// The order in which a direct method eliminates, chosen to keep the fill small.
#pragma once

#include <functional>

#include "core/analysis/elimination_tree.h"

namespace jax_sla {

// Pivot k is the entry (rows[k], tree.order[k]).
struct PivotOrder {
  Indices rows;
  EliminationTree tree;
  const char* ordering;  // the name of the algorithm that found it
};

// A nested dissection order of a graph, from a library.
using Dissect = std::function<Indices(const Lists& graph)>;

// Static pivots for a square pattern, chosen without its values. With `symmetric` they all lie
// on the diagonal.
PivotOrder choose_pivots(const Lists& columns, bool symmetric, const Dissect& dissect = nullptr);

}  // namespace jax_sla
