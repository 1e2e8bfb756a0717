#pragma once

#include "core/analysis/elimination_tree.h"

namespace jax_sla {

// Pivot k is the entry (rows[k], tree.order[k]).
struct PivotOrder {
  Indices rows;
  EliminationTree tree;
};

// Static pivots for a square pattern, chosen without its values. With `symmetric` they all lie
// on the diagonal.
PivotOrder choose_pivots(const Lists& columns, bool symmetric);

}  // namespace jax_sla
